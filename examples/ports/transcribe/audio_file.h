// Reading a recording as Whisper wants it.
#pragma once

#include <soxr.h>

#include <cmath>
#include <numeric>
#include <sndfile.hh>
#include <stdexcept>
#include <string>
#include <vector>

namespace ports {

inline constexpr int sample_rate = 16000;

/// The samples of a WAV, FLAC, Ogg or MP3 file, mixed to mono at `sample_rate`.
inline std::vector<float> read_audio(const std::string& path) {
  const auto refusal = [&](const std::string& why) {
    return std::runtime_error(path + ": " + why);
  };
  SndfileHandle file(path);
  if (file.error() != 0) throw refusal(std::string("cannot read it as audio: ") + file.strError());
  if (file.samplerate() < 4000)
    throw refusal(std::to_string(file.samplerate()) + " samples a second are too few for speech");

  // A file that was streamed has no true length in its header, so read until it ends.
  constexpr std::size_t frames = 4096;
  const int channels = file.channels();
  std::vector<float> mono, block(frames * channels);
  while (const sf_count_t count = file.readf(block.data(), frames)) {
    for (auto at = block.begin(); at < block.begin() + count * channels; at += channels) {
      mono.push_back(std::accumulate(at, at + channels, 0.0F) / static_cast<float>(channels));
      if (!std::isfinite(mono.back())) throw refusal("a sample is not a finite number");
    }
    if (file.error() != 0) break;
  }
  if (file.error() != 0) throw refusal(std::string("it is damaged: ") + file.strError());
  if (mono.empty()) throw refusal("it holds no samples");
  if (file.samplerate() == sample_rate) return mono;

  std::vector<float> resampled(mono.size() * sample_rate / file.samplerate() + 1);
  std::size_t count = 0;
  if (const soxr_error_t error =
          soxr_oneshot(file.samplerate(), sample_rate, 1, mono.data(), mono.size(), nullptr,
                       resampled.data(), resampled.size(), &count, nullptr, nullptr, nullptr)) {
    throw refusal(error);
  }
  resampled.resize(count);
  return resampled;
}

}  // namespace ports
