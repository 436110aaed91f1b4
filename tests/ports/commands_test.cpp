// The programs of examples/ports/, from a published folder to an export.
#include <filesystem>
#include <sndfile.hh>

#include "small_models.h"
#include "support/command.h"
#include "whisper_folder.h"

namespace einloom::testing {
namespace {

class PortCommand : public ::testing::Test {
 protected:
  void publish(const SmallModel& model) {
    program = built_program(model.name);
    model.weights(Device::open("ggml:CPU")).save(folder / "model.safetensors");
  }

  std::string npy(const std::string& name, const Array& values) const {
    save_npy(folder / name, values);
    return folder / name;
  }

  Finished start(const std::string& verb, std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), {program, verb, folder.path(), "--device", "ggml:CPU"});
    return run_command(arguments);
  }

  std::string call(const std::string& verb, const std::vector<std::string>& arguments) const {
    const Finished run = start(verb, arguments);
    EXPECT_EQ(run.status, 0) << run.err;
    EXPECT_EQ(run.err, "");
    return run.out;
  }

  /// An export compiles its C, and fails unless that computes what the model does.
  void expect_export(const SmallModel& model, const std::string& example) const {
    call("export", {example, "--type", "q8_0", "-o", folder / "shipped"});
    EXPECT_TRUE(std::filesystem::exists(folder / ("shipped/" + model.name + ".gguf")));
  }

  TemporaryFolder folder;
  std::string program;
  std::string result = folder / "result.npy";
};

TEST_F(PortCommand, ResnetRunsLearnsANewHeadAndExports) {
  const SmallModel model = small_resnet();
  publish(model);
  write_file(folder / "config.json", R"({"num_features": 32})");
  const std::string images = npy("images.npy", model.inputs[0]);
  call("run", {images, "-o", result});
  EXPECT_TRUE(model.matches(load_npy(result).values(), "before"));

  const std::string labels = npy("labels.npy", Array::of(DType::i64, {3}, {6, 6, 6}));
  const std::string tuned = folder / "tuned.gguf";
  EXPECT_EQ(call("train", {images, labels, "--new-head", "7", "-o", tuned}),
            "step 1: loss 1.945910\n");  // log(7)
  EXPECT_TRUE(call("run", {images, "--weights", tuned}).starts_with("     6: "));
  expect_export(model, npy("example.npy", bench::uniform({2, 3, 64, 32}, 3)));
}

TEST_F(PortCommand, MiniLmRunsExportsAndNamesBadInput) {
  const SmallModel model = small_minilm();
  publish(model);
  write_file(folder / "config.json", R"({
    "vocab_size": 40, "max_position_embeddings": 16, "hidden_size": 32, "num_attention_heads": 2,
    "intermediate_size": 64, "num_hidden_layers": 2, "hidden_dropout_prob": 0.1,
    "attention_probs_dropout_prob": 0.1})");
  const std::string tokens = npy("tokens.npy", model.inputs[0]);
  call("run", {tokens, "-o", result});
  EXPECT_TRUE(model.matches(load_npy(result).values(), "before"));
  expect_export(model, tokens);

  const auto expect_refusal = [](const Finished& run, const std::string& cause) {
    EXPECT_EQ(run.status, 2);
    EXPECT_EQ(run.out, "");
    EXPECT_NE(run.err.find(cause), std::string::npos) << run.err;
  };
  expect_refusal(start("train", {tokens, "-o", folder / "tuned.gguf"}), "anchors, positives");
  expect_refusal(start("train", {tokens, tokens}), "--output is required");
  expect_refusal(start("train", {tokens, tokens, "-o", folder / "a/b.gguf"}), "no such folder");
  write_file(folder / "config.json", "{}");
  expect_refusal(start("run", {tokens}), "vocab_size");
}

TEST_F(PortCommand, WhisperRunsTranscribesAndExports) {
  const SmallModel model = small_whisper();
  publish(model);
  write_whisper_files(folder);
  call("run", {npy("a.npy", model.inputs[0]), npy("b.npy", model.inputs[1]), "-o", result});
  EXPECT_TRUE(model.matches(load_npy(result).values(), "before"));

  const std::vector<Array> first = Dataset(model.inputs).batch(0, 1);
  const std::string recording = folder / "noise.wav";
  SndfileHandle(recording, SFM_WRITE, SF_FORMAT_WAV | SF_FORMAT_FLOAT, 1, 16000)
      .writef(first[0].data<float>().data(), first[0].size());
  const std::string labels =
      npy("labels.npy", Array::of(DType::i32, {1, 7}, {19, 20, 21, 0, 1, 2, 16}));
  const std::string tuned = folder / "tuned.gguf";
  call("train", {npy("a.npy", first[0]), labels, "--epochs", "40", "--rate", "1e-2", "-o", tuned});
  EXPECT_EQ(call("transcribe", {recording, "--weights", tuned}), "café\n");

  call("export", {recording, "--weights", tuned, "-o", folder / "shipped"});
  const std::string source = EINLOOM_SOURCE_DIR "/examples/ports/transcribe";
  const std::string settings = EINLOOM_BINARY_DIR "/tests/ports/settings.cmake";
  const std::string build = folder / "build";
  Finished run = run_command({EINLOOM_CMAKE, "-C", settings, "-S", source, "-B", build,
                              "-DWHISPER=" + folder / "shipped"});
  ASSERT_EQ(run.status, 0) << run.err;
  run = run_command({EINLOOM_CMAKE, "--build", build});
  ASSERT_EQ(run.status, 0) << run.out << run.err;
  run = run_command(
      {build + "/transcribe", folder / "shipped/whisper.gguf", folder.path(), recording, "CPU"});
  EXPECT_EQ(run.out, "café\n") << run.err;
}

}  // namespace
}  // namespace einloom::testing
