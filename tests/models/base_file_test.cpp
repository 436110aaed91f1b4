// Finding and reading the model that a run starts from: in parts, or on Hugging Face.
#include "models/finetune/base_file.h"

#include <gtest/gtest.h>

#include <filesystem>

#include "models/llama_cpp.h"
#include "models/tiny_model.h"
#include "support/command.h"
#include "support/errors.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

class BaseModel : public ::testing::Test {
 protected:
  BaseModel() { std::filesystem::create_directory(repo_); }

  /// Into four parts, of which the first has only keys. Returns its path.
  std::string split(const std::string& stem) const {
    const Finished run = run_command({llama_cpp_program("llama-gguf-split"), "--split-max-tensors",
                                      "8", "--no-tensor-first-split", whole_, stem});
    EXPECT_EQ(run.status, 0) << run.err;
    return stem + "-00001-of-00004.gguf";
  }

  Finished train(const std::string& model, const std::string& option = "--rank=2",
                 const std::string& variable = "HF_HUB_OFFLINE=0") const {
    std::filesystem::remove(output_);
    const std::string hub = EINLOOM_SOURCE_DIR "/tests/models/mock_hub.py";
    return run_command({EINLOOM_PYTHON, hub, repo_, folder_ / "cache", "env", variable,
                        built_program("einloom"), "finetune", "-m", model, "--data", data_, "-o",
                        output_, "--steps=2", "--length=16", "--threads=1", option});
  }

  std::vector<double> logits_after(const Finished& run, bool is_model = false) const {
    EXPECT_EQ(run.status, 0) << run.err;
    return llama_cpp_logits(is_model ? output_ : whole_, {1, 50, 60}, is_model ? "" : output_);
  }

  TemporaryFolder folder_;
  std::string whole_ = TinyModel{}.write(folder_ / "whole.gguf");
  std::string repo_ = folder_ / "repo", output_ = folder_ / "out.gguf";
  std::string data_ = write_file(folder_ / "data.txt", "The warp meets the weft in the shed.");
};

TEST_F(BaseModel, PartsTrainAsTheWholeDoes) {
  const std::string first = split(folder_ / "m");
  EXPECT_EQ(logits_after(train(first)), logits_after(train(whole_)));
  EXPECT_EQ(logits_after(train(first, "--full"), true),
            logits_after(train(whole_, "--full"), true));
}

TEST_F(BaseModel, EveryPartIsWatchedAndAWrongOneIsNamed) {
  const std::string first = split(folder_ / "m");
  const std::string second = folder_ / "m-00002-of-00004.gguf";
  const std::string last = folder_ / "m-00004-of-00004.gguf";
  {
    const models::BaseFile base(first);
    const std::string fingerprint = base.fingerprint();
    std::filesystem::remove(last);
    base.require_same(fingerprint);
    EXPECT_TRUE(fails_with([&] { models::GgufModel{first}; }, {last, "is missing"}));
    std::filesystem::copy(second, last);
    EXPECT_TRUE(fails_with([&] { base.require_same(fingerprint); }, {"overwritten"}));
  }
  EXPECT_TRUE(fails_with([&] { models::GgufModel{first}; }, {last, "not part 4 of 4"}));
  EXPECT_TRUE(fails_with([&] { models::GgufModel{second}; }, {"Give the first"}));
}

TEST_F(BaseModel, IsDownloadedOnceWithAllItsPartsAndThenNeedsNoHub) {
  split(repo_ + "/m-Q4_K_M");
  for (const char* other : {"/m-BF16.gguf", "/m-Q8_0.gguf", "/a-mmproj-Q4_K_M.gguf"})
    write_file(repo_ + other, other);
  const std::vector<double> expected = logits_after(train(whole_));
  EXPECT_EQ(logits_after(train("hf:owner/repo")), expected);

  const Finished again = train("hf.co/owner/repo:q4_k_m");
  EXPECT_EQ(logits_after(again), expected);
  EXPECT_EQ(again.err.find("GET /owner"), std::string::npos) << again.err;
  EXPECT_EQ(logits_after(train("hf:owner/repo", "--rank=2", "HF_HUB_OFFLINE=1")), expected);
}

TEST_F(BaseModel, AWrongNameSaysWhyAndAPathNeverReachesTheHub) {
  write_file(repo_ + "/m-BF16.gguf", "junk");
  for (const auto& [name, cause] : {
           std::pair{"hf:owner/repo:F16", "it has no F16. Its models are m-BF16.gguf"},
           {"hf:owner/repo:m-BF16.gguf", "it is not a GGUF file"},
           {"hf:owner/other", "no such repository"},
           {"owner/repo", "write hf:owner/repo"},
           {"models/base.gguf", "No such file"},
       }) {
    const Finished run = train(name);
    EXPECT_EQ(run.status, 2);
    EXPECT_NE(run.err.find(cause), std::string::npos) << run.err;
    EXPECT_EQ(run.err.find("HTTP/") != std::string::npos, std::string(name).starts_with("hf:"));
  }
}

}  // namespace
}  // namespace einloom::testing
