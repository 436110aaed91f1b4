// What a capture keeps of a command line and of paths.
#include "capture/privacy.h"

#include <gtest/gtest.h>

#include <sstream>

namespace einloom::capture {
namespace {

std::vector<std::string> split_at_spaces(const std::string& line) {
  std::vector<std::string> words;
  std::istringstream stream(line);
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

TEST(Privacy, ACommandKeepsItsProgramItsOptionsAndShortNumbers) {
  const std::pair<const char*, const char*> cases[] = {
      {"/home/ann/bin/llama -m /home/ann/a.gguf -n 3 -no-cnv", "llama -m ... -n 3 -no-cnv"},
      {"x --temp 0.8 --top-k=40 -ngl -1 --eps 1e-5", "x --temp 0.8 --top-k=40 -ngl -1 --eps 1e-5"},
      {"x --hf-token hf_abc --hf-token=hf_abc -phunter2", "x --hf-token ... --hf-token=... ..."},
      {"x --api-key 1234 --password=42 -n 2", "x --api-key ... --password=... -n 2"},
      {"x -p --a-prompt --tokens 15 9 -t 4", "x -p ... --tokens ... ... -t 4"},
      {"x -r --stop --in-prefix 123456 -c 8", "x -r ... --in-prefix ... -c 8"},
      {"x --account 4915112345678 diary.wav", "x --account ... ..."},
      {"env HF_TOKEN=hf_abc ./x", "env ... ..."}};
  for (const auto& [given, kept] : cases) {
    EXPECT_EQ(public_command(split_at_spaces(given)), split_at_spaces(kept));
    EXPECT_EQ(public_command(split_at_spaces(kept)), split_at_spaces(kept));
  }
}

TEST(Privacy, APathInATextLosesItsFolders) {
  const std::pair<const char*, const char*> cases[] = {
      {"/home/Ann Lee/ggml/ops.cpp:12: GGML_ASSERT(a / b)", "ops.cpp:12: GGML_ASSERT(a / b)"},
      {"run<(lambda at ../ann/model.cpp:3:7)>", "run<(lambda at model.cpp:3:7)>"},
      {"GGML_BACKEND_PATH=~/lib/a.so", "GGML_BACKEND_PATH=a.so"},
      {"Tensor::operator/", "Tensor::operator/"}};
  for (const auto& [given, kept] : cases) EXPECT_EQ(without_folders(given), kept);
}

}  // namespace
}  // namespace einloom::capture
