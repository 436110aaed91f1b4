// The page in headless Chromium. scenarios.js acts as the user, and makes the checks.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>

#include "inspect/scene.h"
#include "sketch.h"

namespace einloom::testing {
namespace {

/// Empty if there is none.
std::string find_browser() {
  const std::string found =
      run_command({"sh", "-c", "command -v chromium || command -v google-chrome"}).out;
  return found.substr(0, found.find('\n'));
}

class Browser : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!browser_.empty()) return;
    ASSERT_EQ(std::getenv("EINLOOM_REQUIRE_BROWSER"), nullptr) << "chromium is not installed";
    GTEST_SKIP() << "chromium is not installed";
  }

  /// Plays a function of scenarios.js on the page of a capture.
  void play(const std::string& scenario, const std::string& capture, const std::string& hash = "") {
    const std::string page = folder_ / "page.html";
    const Finished viewed = run_einloom({"view", capture, "-o", page});
    ASSERT_EQ(viewed.status, 0) << viewed.err;
    write_file(page, read_file(page) + "<script>" +
                         read_file(EINLOOM_SOURCE_DIR "/tests/page/scenarios.js") + "play(" +
                         scenario + ");</script>");
    // The sandbox cannot start as root, and the page is our own.
    const Finished shown = run_command(
        {browser_, "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking",
         "--host-resolver-rules=MAP * ~NOTFOUND", "--user-data-dir=" + folder_ / "profile",
         "--window-size=1400,900", "--dump-dom", "file://" + page + hash});
    const std::size_t start = shown.out.find("<output>");
    ASSERT_NE(start, std::string::npos) << shown.err;
    EXPECT_EQ(shown.out.substr(start, shown.out.find("</output>") - start), "<output>passed");
  }

  Sketch sketch;

 private:
  TemporaryFolder folder_;
  std::string browser_ = find_browser();
};

TEST_F(Browser, OpensOnTheFirstWrongOpAndIsDrivenByKeysAndClicks) {
  sketch.layers(6);
  sketch.graph.stacks = {{{.file = "model.cpp", .line = 41}}};
  sketch.graph.tensors[sketch.graph.nodes[8].tensor].stack = 0;
  sketch.spoil(8, 19, 100);
  sketch.spoil(15, 0, NAN);
  play("wrongOps", sketch.save());
}

TEST_F(Browser, AHealthyCaptureOpensFolded) {
  sketch.layers(6);
  play("healthy", sketch.save());
}

TEST_F(Browser, LeftOutNodesAreNotCountedAndAHugeErrorKeepsTheToleranceOnTheAxis) {
  sketch.layers(3);
  sketch.spoil(2, 19, 1e25F);
  Forgery forgery(sketch.save(), sketch.path("partial.einloom"));
  for (const int node : {6, 7, 8}) {
    capture::NodeRecord& record = forgery.graph.nodes[node];
    record.state = capture::NodeState::left_out;
    record.output = capture::no_value;
    record.inputs.assign(record.inputs.size(), capture::no_value);
  }
  play("partial", forgery.save());
}

TEST_F(Browser, BoxesShowWeightsAndAreColouredByDeviceOrTime) {
  Scene s;
  ggml_tensor* x = ggml_mul_mat(s, s.reals({256, 64}, GGML_TYPE_Q4_K), s.reals({256, 3}));
  x = ggml_rms_norm(s, ggml_reshape_3d(s, x, 32, 2, 3), 1e-5F);
  s.add(ggml_rope(s, x, s.listed({3}, i32, {0, 1, 2}), 32, GGML_ROPE_TYPE_NEOX));
  Forgery forgery(s.capture(sketch.path("sound.einloom")), sketch.path("split.einloom"));
  forgery.graph.nodes[0].device = "Abacus0";
  forgery.plant_error(2, 1);
  play("colours", forgery.save());
}

TEST_F(Browser, AGroupTakesTheColourOfItsDeviceOrNamesThemAll) {
  sketch.layers(3);
  for (const int node : {3, 4, 5, 6}) sketch.graph.nodes[node].device = "Abacus0";
  sketch.graph.buffers = {{.name = "CPU", .size = 128, .holds_weights = true}};
  sketch.graph.tensors[sketch.graph.tensors[sketch.graph.nodes[1].tensor].sources[1]].buffer = 0;
  play("groupColours", sketch.save());
}

TEST_F(Browser, NamesStayText) {
  sketch.groups = {hostile_name};
  const int node = sketch.negate(sketch.leaf(hostile_name), hostile_name);
  sketch.graph.tensors[node].stack = 0;
  sketch.graph.tensors[node].function = hostile_name;
  sketch.graph.stacks = {{{hostile_name, 1, hostile_name}, {hostile_name, 2, hostile_name}}};
  sketch.graph.nodes[0].device = sketch.graph.nodes[0].note = hostile_name;
  sketch.graph.ggml_version = hostile_name;
  // Of a command, only the program's name after its folders is kept.
  sketch.run = {.command = {hostile_name.substr(0, hostile_name.find('\\'))},
                .ending = hostile_name,
                .notes = {hostile_name}};
  play("hostileNames", sketch.save(), "#0/0");
}

TEST_F(Browser, ALargeFlatGraphDrawsOnlyWhatIsNear) {
  int x = sketch.leaf("x");
  for (int node = 0; node < 3000; ++node) x = sketch.negate(x);
  sketch.spoil(2500, 1, 7);
  play("large", sketch.save());
}

TEST_F(Browser, ShowsEveryNodeOfAMoshiCapture) {
  play("everyNode", EINLOOM_SOURCE_DIR "/tests/data/capture/moshi/all_ops.json");
}

}  // namespace
}  // namespace einloom::testing
