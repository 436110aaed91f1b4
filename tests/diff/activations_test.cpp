// Pairing a capture's nodes with activations in other shapes and orders.
#include "../inspect/scene.h"
#include "diff_command.h"
#include "saved_activations.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

using nlohmann::json;

class Activations : public ::testing::Test, protected SavedActivations {
 protected:
  void SetUp() override {
    first =
        ggml_set_name(ggml_mul_mat(scene, scene.reals({16, 24}), scene.reals({16, 5})), "first");
    second = ggml_set_name(ggml_sin(scene, first), "second");
    third = ggml_set_name(ggml_mul_mat(scene, scene.reals({24, 24}), second), "third");
    scene.add(third);
    scene.capture(capture);
  }

  std::vector<std::string> arguments(const std::string& map = "") {
    std::vector<std::string> words = {capture, write(folder / "torch.safetensors")};
    if (!map.empty()) words.insert(words.end(), {"--map", write_file(folder / "map.txt", map)});
    return words;
  }

  TemporaryFolder folder;
  std::string capture = folder / "port.einloom";
  Scene scene;
  ggml_tensor *first = nullptr, *second = nullptr, *third = nullptr;
};

TEST_F(Activations, PairThroughReshapesAndPermutations) {
  save("reshaped", first, {1, 5, 3, 8});
  save("heads first", first, {3, 5, 8}, 1,
       [](int i) { return i / 8 % 5 * 24 + i / 40 * 8 + i % 8; });
  save("flat transpose", second, {120}, 1, [](int i) { return i % 5 * 24 + i / 5; });
  save("rotary halves", third, {5, 24}, 1, [](int i) { return i / 8 * 8 + i % 4 * 2 + i / 4 % 2; });
  save("all rows", third, {2, 120}, 1, [](int i) { return i < 120 ? 0 : i - 120; });
  const json report = diff_report(arguments(), 0);
  EXPECT_EQ(report["identical"], 5);
  EXPECT_EQ(report["last_agreeing"]["activation"]["layout"], "only the last row");
}

TEST_F(Activations, NeedAWholeRecording) {
  save("second", second);
  Forgery forgery(capture, folder / "partial.einloom");
  capture::NodeRecord& node = forgery.graph.nodes[1];
  node = {node.tensor, node.device, capture::NodeState::left_out, {capture::no_value}};
  const Finished finished = run_diff({forgery.save(), write(folder / "torch.safetensors")});
  EXPECT_EQ(finished.status, 2);
  EXPECT_TRUE(mentions(finished.err, "without --layers and --ops"));
}

TEST_F(Activations, ThoseThatThePortLacksAreHarmlessIfLaterOnesAgree) {
  save("first", first, {5, 24});
  save("absent", third, {5, 24}, -1);
  save("alike", second, {5, 24}, 1.1F);
  save("third", third, {5, 24});
  EXPECT_EQ(diff_report(arguments(), 0)["unpaired"][1], 2);
}

TEST_F(Activations, OneThatNothingResemblesIsBlamedOnTheNextNodeOfItsSize) {
  save("first", first, {5, 24});
  save("second", second, {5, 24}, -1);
  save("first again", first, {120});
  save("third", third, {5, 24}, -1);
  const json report = diff_report(arguments(), 1);
  EXPECT_EQ(report["last_agreeing"]["activation"]["name"], "9:first");
  EXPECT_EQ(report["first_different"]["activation"]["name"], "10:second");
  EXPECT_EQ(report["first_different"]["node"]["name"], "second");
}

TEST_F(Activations, AnOutputThatThePortLacksLeavesItUnjudged) {
  save("third", third, {5, 24});
  save("head", third, {7});
  EXPECT_TRUE(mentions(diff_report(arguments(), 3)["notes"][0], "10:head"));
}

TEST_F(Activations, AMapOverridesThePairing) {
  save("first", first, {5, 24});
  save("mlp.out", third, {5, 24}, 1.01F);
  diff_report(arguments(), 1);
  diff_report(arguments("\xef\xbb\xbf# not ported yet\r\n\r\n\tmlp.* = -  # later\r\n"), 0);
  for (const char* map : {"first = second", "9:first=1\n", "first = 0:1"}) {
    const json found = diff_report(arguments(map), 1)["first_different"];
    EXPECT_EQ(found["activation"]["name"], "9:first");
    EXPECT_EQ(found["node"]["name"], "second");
  }
}

TEST_F(Activations, ABadMapIsRefusedByItsLine) {
  save("first", first, {5, 24});
  const std::pair<const char*, const char*> cases[] = {
      {"\nfirst second", "map.txt:2: expected ACTIVATION = NODE"},
      {"frist = 0", "map.txt:1: no activation is called \"frist\""},
      {"first = 0\nfirst = 1", "map.txt:2: earlier lines already cover"},
      {"first = 17", "map.txt:1: \"17\" is no op"}};
  for (const auto& [map, message] : cases) {
    const Finished finished = run_diff(arguments(map));
    EXPECT_EQ(finished.status, 2);
    EXPECT_TRUE(mentions(finished.err, message));
  }
}

}  // namespace
}  // namespace einloom::testing
