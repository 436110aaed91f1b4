// `einloom finetune --device cuda`, with the stand-in as its card.
#include <filesystem>

#include "models/finetune_fixture.h"

namespace einloom::testing {
namespace {

class FinetuneOnCuda : public Finetune {
 protected:
  void SetUp() override {
    namespace fs = std::filesystem;
    const fs::path stand_in = EINLOOM_BINARY_DIR "/tests/cuda/stand-in/lib/libeinloom-cuda.so";
    if (!fs::exists(stand_in)) GTEST_SKIP() << "built without the cuda device";
    for (const char* name : {"bin", "libexec", "lib"}) fs::create_directory(folder_ / name);
    fs::copy(built_program("einloom"), folder_ / "bin");
    fs::copy(EINLOOM_BINARY_DIR "/libexec/einloom-verbs", folder_ / "libexec");
    fs::copy(stand_in, folder_ / "lib");
    std::string lines;
    for (int i = 0; i < 40; ++i)
      lines += Json{{"text", std::to_string(i) + sentences(1, i)}}.dump() + "\n";
    data_ = write_file(folder_ / "texts.jsonl", lines);
  }

  Finished on_card(const Words& options, std::size_t memory = std::size_t{80} << 30) const {
    Words words = command(Words{"--device", "cuda"} + options);
    words[0] = folder_ / "bin/einloom";
    return run_command(Words{"env", fmt::format("EINLOOM_STAND_IN_MEMORY={}", memory)} + words);
  }
};

TEST_F(FinetuneOnCuda, TrainsPackedRowsInBf16AsTheCpuDoesInF32) {
  const Words options = {"--steps", "2",         "--batch",
                         "3",       "--length",  "64",
                         "--rate",  "1e-2",      "--validation-split",
                         "0.1",     "--samples", "0"};
  const Json exact = report(options + Words{"--precision", "f32"});
  const Finished finished = on_card(options);
  ASSERT_EQ(finished.status, 0) << finished.err;
  const Json ours = Json::parse(finished.out);
  EXPECT_EQ(ours["precision"], "bf16");
  EXPECT_EQ(ours["packed"], true);
  const double after = exact["validation_loss"];
  const double fall = exact["validation_loss_before"].get<double>() - after;
  EXPECT_NEAR(ours["validation_loss"].get<double>(), after, fall / 20);
}

TEST_F(FinetuneOnCuda, RunsAsManyRowsAtOnceAsFitTheCard) {
  const Words options = {"--dry-run", "--batch", "16", "--length", "64", "--samples", "0"};
  const auto tokens_at_once = [](const Finished& run) {
    EXPECT_EQ(run.status, 0) << run.err;
    const std::size_t end = run.err.find(" tokens at once");
    return end == std::string::npos ? 0 : std::stoi(run.err.substr(run.err.rfind(' ', end - 1)));
  };
  const Finished ample = on_card(options);
  ASSERT_GE(tokens_at_once(ample), 16 * 64) << ample.err;
  const Finished tight = on_card(options, Json::parse(ample.out)["memory"].get<std::size_t>());
  EXPECT_GT(tokens_at_once(tight), 0) << tight.err;
  EXPECT_LT(tokens_at_once(tight), tokens_at_once(ample)) << tight.err;
  EXPECT_EQ(tokens_at_once(run(options)), 0);
}

}  // namespace
}  // namespace einloom::testing
