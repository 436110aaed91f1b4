// `einloom finetune --precision`, and what a resumed run makes of it.
#include "models/finetune_fixture.h"

namespace einloom::testing {
namespace {

using Precision = Finetune;

TEST_F(Precision, IsNativeForAQuantizedBaseAndTrainsAsF32Does) {
  const Json rounded = report({"--steps", "20"});
  const Json exact = report({"--steps", "20", "--precision", "f32"});
  EXPECT_EQ(rounded["precision"], "native");
  EXPECT_EQ(exact["precision"], "f32");
  EXPECT_NEAR(rounded["perplexity"].get<double>() / exact["perplexity"].get<double>(), 1, 0.005);

  EXPECT_TRUE(is_refused(run({"--precision", "bf16"}), "need the device cuda"));
  EXPECT_TRUE(is_refused(run({"--precision", "half"}), "--precision"));
  model_ =
      TinyModel{.type = GGML_TYPE_F16, .chat_template = chatml_template}.write(folder_ / "f16");
  EXPECT_EQ(report({"--dry-run"})["precision"], "f32");
}

TEST_F(Precision, ARunThatNotedNoneResumesInF32) {
  const Words options = {"--steps", "100", "--length", "96", "--batch", "1"};
  const Words in_f32 = options + Words{"--precision", "f32"};
  report(in_f32);
  const std::string adapter = read_file(output_);

  const Finished stopped = run_until("INT", in_f32);
  ASSERT_EQ(stopped.status, 130) << stopped.err;
  EXPECT_EQ(report(options + Words{"--dry-run"})["precision"], "f32");
  const std::string path = Json::parse(stopped.out)["checkpoint"].get<std::string>() + "/run.txt";
  std::string notes = read_file(path);
  for (const std::string line : {"--precision = f32\n", "--device = cpu\n"})
    notes.erase(notes.find(line), line.size());
  write_file(path, notes);
  const Finished resumed = run(options);
  EXPECT_GT(Json::parse(resumed.out)["resumed_at"], 0);
  EXPECT_NE(resumed.err.find("precision f32"), std::string::npos) << resumed.err;
  EXPECT_TRUE(read_file(output_) == adapter);
}

}  // namespace
}  // namespace einloom::testing
