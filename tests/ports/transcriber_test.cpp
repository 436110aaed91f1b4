// Decoding and windows, with a scripted model.
#include "../../examples/ports/transcribe/transcriber.h"

#include <gtest/gtest.h>

#include "whisper_folder.h"

namespace einloom::testing {
namespace {

class Transcribing : public ::testing::Test {
 protected:
  /// At each position the model likes the tokens of `script` best, in their order.
  std::string transcribe(const std::vector<float>& samples, const std::string& language = "") {
    write_whisper_files(folder);
    const ports::Transcriber transcriber(
        folder.path(), language, [&](const std::vector<float>& heard) { windows.push_back(heard); },
        [&](const std::vector<std::int32_t>& tokens, std::int32_t start) {
          fed.resize(start);
          fed.insert(fed.end(), tokens.begin(), tokens.end());
          std::vector<float> logits(24);
          float score = 10;
          for (const int token : script.at(fed.size())) logits[token] = score--;
          return logits;
        });
    return transcriber.transcribe(samples);
  }

  TemporaryFolder folder;
  std::map<std::size_t, std::vector<int>> script = {
      {1, {3, 19, 18}}, {4, {16, 0}}, {5, {15, 23, 1}}, {6, {2}}, {7, {16}}};
  std::vector<std::vector<float>> windows;
  std::vector<std::int32_t> fed;
};

TEST_F(Transcribing, DetectsTheLanguageSkipsSuppressedTokensAndJoinsBytes) {
  EXPECT_EQ(transcribe({1}), "café");
  EXPECT_EQ(fed, (std::vector{17, 19, 20, 21, 0, 1, 2}));
  transcribe({1}, "en");
  EXPECT_EQ(fed[1], 18);
  EXPECT_THROW(transcribe({1}, "english"), std::runtime_error);
}

TEST_F(Transcribing, CutsALongRecordingInAPauseAndLosesNoSample) {
  std::vector<float> samples(5000, 1);
  std::fill(samples.begin() + 3500, samples.begin() + 3530, 0);
  EXPECT_EQ(transcribe(samples), "café café");
  ASSERT_EQ(windows.size(), 2);
  EXPECT_EQ(std::ranges::count(windows[0], 1), 3500);
  EXPECT_EQ(std::ranges::count(windows[1], 1), 1470);
}

}  // namespace
}  // namespace einloom::testing
