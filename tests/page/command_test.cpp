// `einloom view`, and the graphs and traces of `einloom export`.
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "sketch.h"

namespace einloom::testing {
namespace {

using Json = nlohmann::json;

const std::string moshi_capture = EINLOOM_SOURCE_DIR "/tests/data/capture/moshi/all_ops.json";

void add_hostile_nodes(Sketch& sketch) {
  sketch.groups = {hostile_name};
  sketch.negate(sketch.negate(sketch.leaf(hostile_name), hostile_name), hostile_name);
}

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

TEST(Export, GraphvizDrawsHostileNamesAsText) {
  Sketch sketch;
  add_hostile_nodes(sketch);
  const Finished exported =
      run_einloom({"export", sketch.save(), "-o", sketch.path("g.dot"), "--json"});
  EXPECT_EQ(Json::parse(exported.out)["nodes"], 2);
  const Finished drawn = run_command({EINLOOM_DOT, "-Tsvg", sketch.path("g.dot")});
  ASSERT_EQ(drawn.status, 0) << drawn.err;
  EXPECT_EQ(occurrences(drawn.out, R"(class="edge")"), 2);
  const std::string end_as_xml = R"(&quot;];a&#45;&gt;b\N&amp;amp;@CONTENT@\n\xff\</text>)";
  EXPECT_EQ(occurrences(drawn.out, end_as_xml), 4);  // the group, the leaf and two nodes
}

TEST(Export, ATraceNestsNodesInGroupsAndKeepsNamesText) {
  Sketch sketch;
  sketch.layers(2);
  add_hostile_nodes(sketch);
  ASSERT_EQ(
      run_einloom({"export", sketch.save(), "-o", sketch.path("t.json"), "--nodes", "2-"}).status,
      0);
  const Json trace = Json::parse(read_file(sketch.path("t.json")));
  std::vector<Json> open;
  std::vector<std::string> paths;
  double now = 0;
  for (const Json& event : trace["traceEvents"]) {
    if (event["ph"] == "M") continue;
    EXPECT_GE(event["ts"], now);
    now = event["ts"];
    if (event["ph"] == "B") {
      open.push_back(event);
      continue;
    }
    ASSERT_FALSE(open.empty());
    EXPECT_GT(now, open.back()["ts"]);
    if (open.back()["cat"] == "node") {
      paths.push_back(open.at(1)["name"].get<std::string>() + "/" +
                      open.at(2)["args"]["name"].get<std::string>());
    }
    open.pop_back();
  }
  EXPECT_TRUE(open.empty());
  const std::string hostile = hostile_name_shown + "/" + hostile_name_shown;
  EXPECT_EQ(paths, std::vector<std::string>({"layer 0/out-0", "layer 1/negated-1", "layer 1/",
                                             "layer 1/out-1", hostile, hostile}));
}

TEST(Export, ListsTensorsAsJson) {
  Sketch sketch;
  sketch.layers(1);
  const Finished finished =
      run_einloom({"export", sketch.save(), "-o", sketch.path("x.npy"), "--nodes", "2", "--json"});
  EXPECT_EQ(Json::parse(finished.out)["tensors"],
            Json::parse(R"([{"name": "graph0.node2.out-0", "type": "f32", "shape": [4, 8]}])"));
}

TEST(Export, DoesNotReplaceAMoshiCaptureWithItsTrace) {
  const TemporaryFolder folder;
  const std::string text = read_file(moshi_capture);
  write_file(folder / "a.json", text);
  write_file(folder / "a.tensors", "");
  const Finished finished = run_einloom({"export", folder / "a", "-o", folder / "a.json"});
  EXPECT_NE(finished.err.find("would be lost"), std::string::npos) << finished.err;
  EXPECT_EQ(read_file(folder / "a.json"), text);
}

TEST(ViewAndExport, OpenMoshiCaptures) {
  const TemporaryFolder folder;
  for (const auto& [verb, name] :
       {std::pair{"view", "p.html"}, {"export", "g.dot"}, {"export", "t.json"}}) {
    const Finished finished = run_einloom({verb, moshi_capture, "-o", folder / name, "--json"});
    ASSERT_EQ(finished.status, 0) << finished.err;
    EXPECT_GT(Json::parse(finished.out)["nodes"], 25) << name;
  }
}

TEST(ViewAndExport, NameABadChoiceAndKeepTheOldFile) {
  Sketch sketch;
  sketch.layers(1);
  const std::string capture = sketch.save();
  const std::vector<std::array<std::string, 4>> cases = {
      {"view", "p.txt", "--json", "must end in .html"},
      {"view", "p.html", "--graphs=7", "has no graph 7"},
      {"view", "p.html", "--device=ggml:Abacus", "Abacus"},
      {"export", "g.dot", "--nodes=9-", "no node is chosen"},
      {"export", "g.dot", "--name=x", "--name chooses tensors"},
      {"export", "g.dot", "--device=ggml:CPU", "has no times"},
      {"export", "t.json", "--device=cpu", "ggml's devices"}};
  for (const auto& [verb, name, option, message] : cases) {
    const Finished finished =
        run_einloom({verb, capture, "-o", write_file(sketch.path(name), "old"), option});
    EXPECT_EQ(finished.status, 2) << option;
    EXPECT_NE(finished.err.find(message), std::string::npos) << finished.err;
    EXPECT_EQ(read_file(sketch.path(name)), "old");
  }
}

}  // namespace
}  // namespace einloom::testing
