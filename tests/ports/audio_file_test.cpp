// Audio files as recorders and editors save them.
#include "../../examples/ports/transcribe/audio_file.h"

#include <gtest/gtest.h>

#include <numbers>

#include "support/files.h"

namespace einloom::testing {
namespace {

float tone(std::size_t sample, int rate) {
  return static_cast<float>(0.4 * std::sin(2 * std::numbers::pi * 440 * sample / rate));
}

/// Half a second of `tone`, once its channels are mixed.
std::string write_tone(const std::string& path, int format, int rate, int channels) {
  SndfileHandle file(path, SFM_WRITE, format, channels, rate);
  file.setString(SF_STR_TITLE, "a chunk before the samples");
  for (int i = 0; i < rate / 2; ++i) {
    std::vector<float> frame(channels);
    frame.back() = tone(i, rate) * static_cast<float>(channels);
    file.writef(frame.data(), 1);
  }
  return path;
}

void expect_tone(const std::string& path) {
  const std::vector<float> samples = ports::read_audio(path);
  ASSERT_EQ(samples.size(), 8000);
  // A resampler rings at the abrupt ends.
  for (std::size_t i = 400; i < 7600; ++i) ASSERT_NEAR(samples[i], tone(i, 16000), 1e-3) << i;
}

TEST(AudioFile, IsTheSameAtEveryRateAndInEveryFormat) {
  const TemporaryFolder folder;
  for (const auto& [format, rate, channels] :
       {std::array{SF_FORMAT_WAV | SF_FORMAT_PCM_16, 16000, 1},
        {SF_FORMAT_WAV | SF_FORMAT_PCM_16, 8000, 1},
        {SF_FORMAT_WAV | SF_FORMAT_FLOAT, 44100, 2},
        {SF_FORMAT_WAVEX | SF_FORMAT_PCM_24, 48000, 2},
        {SF_FORMAT_FLAC | SF_FORMAT_PCM_16, 22050, 1}}) {
    SCOPED_TRACE(rate);
    expect_tone(write_tone(folder / "tone", format, rate, channels));
  }
}

TEST(AudioFile, ThatWasStreamedIsReadToItsEnd) {
  const TemporaryFolder folder;
  std::string bytes =
      read_file(write_tone(folder / "tone", SF_FORMAT_WAV | SF_FORMAT_PCM_16, 16000, 1));
  for (const char* chunk : {"RIFF", "data"}) bytes.replace(bytes.find(chunk) + 4, 4, 4, '\xff');
  expect_tone(write_file(folder / "streamed.wav", bytes));
}

TEST(AudioFile, ThatCannotBeUsedIsNamedWithTheCause) {
  const TemporaryFolder folder;
  constexpr int format = SF_FORMAT_WAV | SF_FORMAT_FLOAT;
  const float not_a_number = NAN;
  SndfileHandle(folder / "nan.wav", SFM_WRITE, format, 1, 16000).writef(&not_a_number, 1);
  SndfileHandle(folder / "empty.wav", SFM_WRITE, format, 1, 16000).writeSync();
  for (const auto& [path, cause] : {std::pair(folder / "missing.wav", "No such file"),
                                    {write_file(folder / "text.wav", "no audio at all"), "Format"},
                                    {folder / "nan.wav", "not a finite number"},
                                    {folder / "empty.wav", "no samples"},
                                    {write_tone(folder / "slow.wav", format, 10, 1), "too few"}}) {
    try {
      ports::read_audio(path);
      ADD_FAILURE() << path;
    } catch (const std::runtime_error& error) {
      const std::string message = error.what();
      EXPECT_TRUE(message.starts_with(path) && message.find(cause) != std::string::npos) << message;
    }
  }
}

}  // namespace
}  // namespace einloom::testing
