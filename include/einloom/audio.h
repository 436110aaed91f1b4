// The front end of audio models: from samples to spectrograms. Options have the names and defaults
// of torchaudio's `Spectrogram` and `MelSpectrogram`. Results are f32.
#pragma once

#include <einloom/layers.h>

#pragma GCC visibility push(default)
namespace einloom {

/// How a signal is cut into frames.
struct StftOptions {
  /// The samples in a frame, up to 8192. They give `n_fft / 2 + 1` frequency bins.
  std::int64_t n_fft = 400;
  /// The length of the window, which is centred in its frame. By default, `window`'s, or `n_fft`.
  OptionalWholeNumber win_length;
  /// The distance between frames. By default, half the window.
  OptionalWholeNumber hop_length;
  /// `[win_length]`: the factor on each sample. By default, the periodic Hann window.
  Tensor window;
  /// Whether half a frame is added at both ends, which centres frame i on sample `i * hop_length`.
  bool center = true;
  /// What `center` adds.
  PadMode pad_mode = PadMode::reflect;
  /// Whether the result is divided by the window's Euclidean norm.
  bool normalized = false;
};

/// Complex numbers `[... bins frames]`.
struct Spectrum {
  /// The two parts.
  ///@{
  Tensor real;
  Tensor imaginary;
  ///@}
};

/// The one-sided short-time Fourier transform of `x[... samples]`.
Spectrum stft(Tensor x, const StftOptions& options = {}, Here here = Here::current());
/// The magnitudes of `stft` to a positive `power`, `[... bins frames]`.
Tensor spectrogram(Tensor x, const StftOptions& options = {}, double power = 2,
                   Here here = Here::current());

/// The mel scales. Slaney's is linear below 1 kHz, and is librosa's and Whisper's.
enum class MelScale { htk, slaney };

/// Options of `mel_spectrogram`.
struct MelOptions {
  /// How the signal is cut into frames.
  StftOptions stft;
  /// As for `spectrogram`.
  double power = 2;
  /// Samples per second.
  std::int64_t sample_rate = 16000;
  /// The number of triangular filters.
  std::int64_t n_mels = 128;
  /// Where the first filter starts, in Hz.
  double f_min = 0;
  /// Where the last one ends. By default, at half the sample rate.
  std::optional<double> f_max;
  /// The scale on which the filters are evenly spaced.
  MelScale mel_scale = MelScale::htk;
  /// Whether each filter has an area of 1, not a peak of 1.
  bool slaney_norm = false;
};

/// The `spectrogram` of `x[... samples]` through mel filters, `[... n_mels frames]`.
Tensor mel_spectrogram(Tensor x, const MelOptions& options = {}, Here here = Here::current());

/// `10 log10(x)` of powers `x[... bins frames]`, and at least -100. With `top_db`, also at least
/// that far below the largest value of the same spectrogram.
Tensor power_to_db(Tensor x, std::optional<double> top_db = {}, Here here = Here::current());

}  // namespace einloom
#pragma GCC visibility pop
