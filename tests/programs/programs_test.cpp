// The command, the examples and the benchmark, run as a user runs them.
#include <einloom/einloom.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/command.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

using nlohmann::json;

bool contains(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

TEST(Command, ListsTheDevices) {
  const Finished listed = run_command({built_program("einloom"), "devices", "--json"});
  ASSERT_EQ(listed.status, 0) << listed.err;
  EXPECT_EQ(listed.err, "");
  const json reply = json::parse(listed.out);
  std::vector<std::string> names;
  for (const json& device : reply["devices"]) {
    names.push_back(device["name"]);
    EXPECT_NE(device["description"], "");
    EXPECT_GT(device["memory"], 0);
  }
  EXPECT_EQ(names, Device::names());
  EXPECT_EQ(std::ranges::count(run_command({built_program("einloom"), "devices"}).out, '\n'),
            names.size() + reply["missing"].size());
}

TEST(Command, BadUsageExitsWith2) {
  EXPECT_EQ(run_command({built_program("einloom"), "--version"}).status, 0);
  const Finished unknown = run_command({built_program("einloom"), "divices"});
  EXPECT_EQ(unknown.status, 2);
  EXPECT_TRUE(contains(unknown.err, "devices")) << unknown.err;
}

class OnCpu : public ::testing::Test {
 protected:
  void SetUp() override {
    if (std::ranges::count(Device::names(), "cpu") == 0) GTEST_SKIP() << "this build has no cpu";
  }

  TemporaryFolder folder;
};

// The losses are those that bench/torch_bench.py prints with PyTorch 2.13.
TEST_F(OnCpu, TheBenchmarksLossesArePyTorchs) {
  const std::map<std::string, std::vector<double>> expected = {
      {"mlp-tiny",
       {2.325769, 2.302793, 2.29367, 2.352336, 2.301968, 2.338104, 2.355586, 2.302601, 2.317741,
        2.290744}},
      {"mlp",
       {2.305861, 2.299035, 2.305735, 2.31404, 2.32332, 2.321217, 2.289613, 2.295942, 2.325077,
        2.296128}},
      {"cnn",
       {2.323343, 2.279733, 2.408496, 2.36593, 2.341594, 2.327396, 2.307353, 2.318031, 2.307992,
        2.297461}},
      {"gpt",
       {5.678743, 5.70811, 5.710073, 5.733158, 5.714557, 5.74479, 5.68566, 5.70016, 5.73284,
        5.714384}},
      {"vit",
       {2.473247, 3.833235, 3.111249, 2.603278, 2.304942, 2.473927, 2.39458, 2.503551, 2.41836,
        2.374189}},
      {"autoencoder",
       {0.340351, 0.341565, 0.340073, 0.339513, 0.337906, 0.33757, 0.337606, 0.336894, 0.337108,
        0.33792}}};
  for (const auto& [workload, losses] : expected) {
    const Finished run = run_command({built_program("einloom-bench"), workload, "--seconds", "0"});
    ASSERT_EQ(run.status, 0) << run.err;
    const std::vector<double> actual = json::parse(run.out)["loss"];
    ASSERT_EQ(actual.size(), losses.size());
    for (std::size_t i = 0; i < losses.size(); ++i)
      EXPECT_NEAR(actual[i], losses[i], 1e-3) << workload;
  }
}

TEST_F(OnCpu, TheBenchmarksProfileTimesEachKernelAtItsSite) {
  const Finished run =
      run_command({built_program("einloom-bench"), "mlp-tiny", "--seconds", "0", "--profile"});
  ASSERT_EQ(run.status, 0) << run.err;
  for (const char* part : {"%  matmul [32 64] [10 64]", "# workloads.cpp:", "(dense.2, backward)",
                           "%  products and convolutions\n", "%  dense.1\n", "%  (optimizer)\n"})
    EXPECT_NE(run.out.find(part), std::string::npos) << part << " in\n" << run.out;
}

std::string repeated(std::string_view line, int times) {
  std::string text;
  for (int i = 0; i < times; ++i) text += line;
  return text;
}

TEST_F(OnCpu, TheDemoLearnsATextAndRecitesIt) {
  const std::string line = "the quick brown fox jumps over the lazy dog\n";
  const std::string text = write_file(folder / "my text.txt", repeated(line, 50));
  const Finished run = run_command({built_program("byte-transformer"), text, "--steps", "80", "-o",
                                    folder / "out.gguf", "--record", folder / "run.einloom"});
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_TRUE(contains(run.out, repeated(line, 3))) << run.out;
  const Finished check = run_command({built_program("einloom"), "check", folder / "run.einloom"});
  EXPECT_EQ(check.status, 0) << check.out << check.err;
  Weights weights(Device::open("cpu"));
  weights.load(folder / "out.gguf");
  EXPECT_EQ(weights.get("block.2.attention.query").shape(), (Shape{128, 128}));
}

using Demo = DeviceTest;
ON_EVERY_DEVICE(Demo);

TEST_P(Demo, TrainsAndDecodesWithNoHelpFromTheHost) {
  if (GetParam() == "reference") GTEST_SKIP() << "a step takes it too long";
  const TemporaryFolder folder;
  const std::string text = write_file(folder / "text", repeated("abc\n", 100));
  const Finished run = run_command({built_program("byte-transformer"), text, "--device", GetParam(),
                                    "--strict", "--steps", "8", "-o", folder / "out.gguf"});
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_TRUE(contains(run.out, repeated("abc\n", 3))) << run.out;
}

TEST_F(OnCpu, TheExamplesNameABadInputAndOverwriteNothing) {
  const std::string output = write_file(folder / "out.gguf", "earlier");
  const std::vector<std::array<std::string, 3>> cases = {
      {"byte-transformer", folder / "missing.txt", "No such file"},
      {"byte-transformer", write_file(folder / "short.txt", "hello"), "5 bytes are too few"},
      {"fashion-mnist", folder / "missing", "train-images-idx3-ubyte.gz"}};
  for (const auto& [program, input, cause] : cases) {
    const Finished run = run_command({built_program(program), input, "-o", output});
    EXPECT_EQ(run.status, 2);
    EXPECT_TRUE(contains(run.err, input) && contains(run.err, cause)) << run.err;
    EXPECT_EQ(read_file(output), "earlier");
  }
}

/// An IDX file of bytes, with sizes below 256.
std::string idx_file(const std::vector<char>& shape, const std::string& values) {
  std::string file = {0, 0, 8, static_cast<char>(shape.size())};
  for (char size : shape) file += {0, 0, 0, size};
  return file + values;
}

TEST_F(OnCpu, TheImageExampleLearnsWhichRowIsLit) {
  std::string images, labels;
  for (int i = 0; i < 120; ++i) {
    labels += static_cast<char>(i % 8);
    for (int row = 0; row < 8; ++row) images += std::string(8, row == i % 8 ? '\xff' : '\0');
  }
  for (const std::string part : {"train", "t10k"}) {
    write_file(folder / (part + "-images-idx3-ubyte.gz"), idx_file({120, 8, 8}, images));
    write_file(folder / (part + "-labels-idx1-ubyte.gz"), idx_file({120}, labels));
  }
  const Finished run = run_command(
      {built_program("fashion-mnist"), folder.path(), "--epochs", "30", "-o", folder / "out.gguf"});
  EXPECT_TRUE(contains(run.out, "test accuracy 100.00%")) << run.out << run.err;
}

TEST(Text, IsTheSameHoweverItsLinesEnd) {
  const TemporaryFolder folder;
  const Array clean = load_bytes(write_file(folder / "clean", "café\n\nau lait\n"));
  for (const char* saved : {"café\n\nau lait\n",
                            "\xEF\xBB\xBF"
                            "café\r\n\r\nau lait\r\n",
                            "café\r\rau lait\r"}) {
    EXPECT_EQ(load_text(write_file(folder / "saved", saved)), clean) << saved;
  }
}

TEST(Text, InAnotherEncodingIsRefused) {
  const TemporaryFolder folder;
  const auto loading = [&](std::string_view saved) {
    return [path = write_file(folder / "saved", saved)] { load_text(path); };
  };
  EXPECT_TRUE(
      fails_with(loading("one\ncaf\xE9 noir\n"), {"saved", "line 2", "0xE9", "save it as UTF-8"}));
  EXPECT_TRUE(fails_with(loading({"h\0i\0", 4}), {"line 1", "0x00", "UTF-16"}));
}

}  // namespace
}  // namespace einloom::testing
