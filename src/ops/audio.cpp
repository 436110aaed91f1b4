// The Fourier transform of each frame is a convolution with sines and cosines, which every device
// can run and differentiate.
#include <einloom/audio.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/primitives.h"

namespace einloom {
namespace {

/// The table of sines and cosines has the square of this many elements.
constexpr std::int64_t longest_frame = 1 << 13;

/// The angle of `steps` out of `period` in a full turn.
double angle_of_turn(std::int64_t steps, std::int64_t period) {
  return 2 * std::numbers::pi * static_cast<double>(steps % period) / static_cast<double>(period);
}

Tensor hann_window(Builder& builder, std::int64_t length) {
  std::vector<double> values(length, 1);
  for (std::int64_t i = 0; length > 1 && i < length; ++i)
    values[i] = 0.5 - 0.5 * std::cos(angle_of_turn(i, length));
  return constant_of(builder, {DType::f32, {length}}, values);
}

/// `[2*bins 1 frame]`: the factors that give the real part of each bin, then the imaginary parts.
Tensor fourier_basis(Builder& builder, std::int64_t frame) {
  const std::int64_t bins = frame / 2 + 1;
  std::vector<double> values(2 * bins * frame);
  for (std::int64_t bin = 0; bin < bins; ++bin) {
    for (std::int64_t i = 0; i < frame; ++i) {
      const double angle = angle_of_turn(bin * i, frame);
      values[bin * frame + i] = std::cos(angle);
      // Exactly 0 at half a turn, or noise would decide the sign of the last bin's phase.
      values[(bins + bin) * frame + i] = 2 * bin * i % frame == 0 ? 0 : -std::sin(angle);
    }
  }
  return constant_of(builder, {DType::f32, {2 * bins, 1, frame}}, values);
}

/// `[win_length]`.
Tensor frame_window(const Call& call, const StftOptions& options) {
  const Tensor& given = options.window;
  if (given.defined()) call.check(given);
  const std::int64_t length =
      options.win_length.value_or(given.defined() ? type_of(given).elements() : options.n_fft);
  if (length < 1 || length > options.n_fft)
    call.fail("the window's length is {}; it must be from 1 to n_fft, {}", length, options.n_fft);
  if (given.defined() && given.shape() != Shape{length})
    call.fail("the window must be [{}], not {}", length, to_text(given));
  Tensor window = given.defined() ? given.as(DType::f32) : hann_window(call.builder(), length);
  return options.normalized ? window * rsqrt(sum(window * window)) : window;
}

Fingerprint fingerprint_of(const StftOptions& options) {
  return Fingerprint(options.n_fft, options.win_length, options.hop_length, options.window,
                     options.center, options.pad_mode, options.normalized);
}

// Slaney's scale has 15 mels up to 1 kHz, and then 27 for each factor of 6.4.
double mels_of(double hertz, MelScale scale) {
  if (scale == MelScale::htk) return 2595 * std::log10(1 + hertz / 700);
  return hertz < 1000 ? hertz * 15 / 1000 : 15 + 27 * std::log(hertz / 1000) / std::log(6.4);
}

double hertz_of(double mels, MelScale scale) {
  if (scale == MelScale::htk) return 700 * (std::pow(10, mels / 2595) - 1);
  return mels < 15 ? mels * 1000 / 15 : 1000 * std::pow(6.4, (mels - 15) / 27);
}

/// `[n_mels bins]`. Each triangle peaks where its neighbours start and end.
Tensor mel_filters(const Call& call, const MelOptions& options) {
  if (options.sample_rate < 1)
    call.fail("the sample rate is {}; it must be positive", options.sample_rate);
  if (options.n_mels < 1 || options.n_mels > longest_frame)
    call.fail("n_mels is {}; it must be from 1 to {}", options.n_mels, longest_frame);
  const auto rate = static_cast<double>(options.sample_rate);
  const double f_max = options.f_max.value_or(std::floor(rate / 2));
  if (!(options.f_min >= 0 && options.f_min < f_max && std::isfinite(f_max)))
    call.fail("the filters cannot reach from f_min, {} Hz, to f_max, {} Hz", options.f_min, f_max);
  const double lowest = mels_of(options.f_min, options.mel_scale);
  const double spacing =
      (mels_of(f_max, options.mel_scale) - lowest) / static_cast<double>(options.n_mels + 1);
  const auto corner = [&](std::int64_t index) {
    return hertz_of(lowest + spacing * static_cast<double>(index), options.mel_scale);
  };

  const std::int64_t bins = options.stft.n_fft / 2 + 1;
  std::vector<double> values(options.n_mels * bins);
  for (std::int64_t mel = 0; mel < options.n_mels; ++mel) {
    const double start = corner(mel), peak = corner(mel + 1), end = corner(mel + 2);
    const double height = options.slaney_norm ? 2 / (end - start) : 1;
    for (std::int64_t bin = 0; bin < bins; ++bin) {
      const double hertz =
          rate * static_cast<double>(bin) / static_cast<double>(options.stft.n_fft);
      const double share = std::min((hertz - start) / (peak - start), (end - hertz) / (end - peak));
      values[mel * bins + bin] = height * std::max(share, 0.0);
    }
  }
  return constant_of(call.builder(), {DType::f32, {options.n_mels, bins}}, values);
}

}  // namespace

Spectrum stft(Tensor x, const StftOptions& options, Here here) {
  const Call call(x, "stft", here, fingerprint_of(options));
  const std::int64_t frame = options.n_fft;
  if (frame < 1 || frame > longest_frame)
    call.fail("n_fft is {}; it must be from 1 to {}", frame, longest_frame);
  const Tensor window = frame_window(call, options);
  const std::int64_t spare = frame - window.size(0);
  const std::int64_t hop =
      options.hop_length.value_or(std::max<std::int64_t>(window.size(0) / 2, 1));
  if (hop < 1) call.fail("hop_length is {}; it must be 1 or more", hop);

  const std::int64_t margin = options.center ? frame / 2 : 0;
  const Tensor padded = pad(x.as(DType::f32), {{margin, margin}}, options.pad_mode);
  if (padded.size(-1) < frame) call.fail("{} is shorter than a frame of {}", to_text(x), frame);
  Shape shape(x.shape().begin(), x.shape().end() - 1);
  const Tensor kernels =
      fourier_basis(call.builder(), frame) * pad(window, {{spare / 2, spare - spare / 2}});
  const Tensor both = convolution(reshape(padded, {element_count(shape), 1, padded.size(-1)}),
                                  kernels, {}, {.stride = hop});
  const std::int64_t bins = frame / 2 + 1;
  shape.insert(shape.end(), {2 * bins, both.size(2)});
  const std::vector parts = call.numbered(split(reshape(both, shape), {bins, bins}, -2));
  return {parts[0], parts[1]};
}

Tensor spectrogram(Tensor x, const StftOptions& options, double power, Here here) {
  const Call call(x, "spectrogram", here, fingerprint_of(options), power);
  if (!(power > 0)) call.fail("the power is {}; it must be positive", power);
  const auto [real, imaginary] = stft(x, options);
  Tensor square = real * real + imaginary * imaginary;
  if (power == 2) return square;
  // A root has no finite slope at 0, which would make the gradient of silence NaN.
  Tensor is_silent = square == 0;
  square = where(is_silent, 1, square);
  return where(is_silent, 0, power == 1 ? sqrt(square) : exp(log(square) * (power / 2)));
}

Tensor mel_spectrogram(Tensor x, const MelOptions& options, Here here) {
  const Call call(x, "mel_spectrogram", here, fingerprint_of(options.stft), options.power,
                  options.sample_rate, options.n_mels, options.f_min, options.f_max,
                  options.mel_scale, options.slaney_norm);
  const Tensor frames = transposed(spectrogram(x, options.stft, options.power));
  return transposed(linear(frames, mel_filters(call, options)));
}

Tensor power_to_db(Tensor x, std::optional<double> top_db, Here here) {
  const Call call(x, "power_to_db", here, top_db);
  if (top_db && !(*top_db >= 0)) call.fail("top_db is {}; it must be 0 or more", *top_db);
  Tensor decibels = log(maximum(x.as(DType::f32), 1e-10)) * (10 * std::numbers::log10e);
  if (!top_db || type_of(x).elements() == 0) return decibels;
  return maximum(decibels, max(decibels, {-2, -1}, {.keepdims = true}) - *top_db);
}

}  // namespace einloom
