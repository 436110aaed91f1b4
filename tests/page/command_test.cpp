// `einloom view`, and the graphs and traces of `einloom export`.
#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <gtest/gtest.h>

#include <map>
#include <nlohmann/json.hpp>

#include "sketch.h"
#include "storage/write_lock.h"
#include "support/captures.h"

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
    const std::string output = sketch.path(name);
    run_einloom({verb, capture, "-o", output});
    if (name == "p.txt") write_file(output, "old");
    const std::string old = read_file(output);
    const Finished finished = run_einloom({verb, capture, "-o", output, option});
    EXPECT_EQ(finished.status, 2) << option;
    EXPECT_NE(finished.err.find(message), std::string::npos) << finished.err;
    EXPECT_TRUE(!old.empty() && read_file(output) == old);
  }
}

TEST(ViewAndExport, ReplaceOnlyTheirOwnKindOfFile) {
  Sketch sketch;
  sketch.layers(1);
  const std::string capture = sketch.save();
  const std::string numpy = "{'descr': '<f4', 'fortran_order': False, 'shape': (0,), }\n";
  const std::map<std::string, std::string> strangers = {
      {"p.html", "<!doctype html><title>My thesis</title>"},
      {"g.dot", "digraph graph0 { a -> b }"},
      {"t.json", R"({"traceEvents":[]})"},
      {"x.npy", std::string("\x93NUMPY\x01\x00\x3a\x00", 10) + numpy},
      {"x.safetensors", read_file(EINLOOM_SOURCE_DIR "/tests/data/gpt2/model.safetensors")}};
  for (const auto& [name, contents] : strangers) {
    SCOPED_TRACE(name);
    const std::string output = write_file(sketch.path(name), contents);
    const auto run = [&, is_page = name == "p.html"] {
      return run_einloom(
          {is_page ? "view" : "export", capture, "-o", output, is_page ? "--json" : "--nodes=2"});
    };
    EXPECT_NE(run().err.find("would be lost"), std::string::npos);
    EXPECT_TRUE(read_file(output) == contents);
    write_file(output, "");
    EXPECT_EQ(run().status, 0);
    EXPECT_EQ(run().status, 0);
    const WriteLock of_another_run(output);
    EXPECT_NE(run().err.find("another program is writing it"), std::string::npos);
  }
}

TEST(ViewAndExport, ShowNoSecretOfAnOlderCapture) {
  Sketch sketch;
  sketch.layers(1);
  sketch.run.command = {"/home/ann/llama-cli", "--hf-token", "hf_ann", "-p", "ann's diary"};
  sketch.graph.stacks = {{{"/home/ann/model.cpp", 41, "build", "/home/ann/libllama.so"}}};
  sketch.graph.tensors.back().stack = 0;
  const std::string capture = sketch.save();
  std::vector<std::string> shown = {run_einloom({"info", capture, "--nodes"}).out,
                                    run_einloom({"info", capture, "--nodes", "--json"}).out};
  for (const auto& [verb, name] : {std::pair{"view", "p.html"}, {"export", "t.json"}}) {
    run_einloom({verb, capture, "-o", sketch.path(name)});
    shown.push_back(read_file(sketch.path(name)));
  }
  for (const std::string& text : shown) {
    EXPECT_GT(occurrences(text, "model.cpp:41"), 0);
    for (const char* secret : {"/home", "hf_ann", "diary"}) EXPECT_EQ(occurrences(text, secret), 0);
  }
}

TEST(View, ShowsTokenIdsOnlyOnRequest) {
  const TemporaryFolder folder;
  const ggml_context_ptr memory(ggml_init({.mem_size = 1 << 20}));
  ggml_context* context = memory.get();
  ggml_tensor* table = ggml_set_f32(ggml_new_tensor_2d(context, GGML_TYPE_F32, 1, 50000), 0.375F);
  ggml_tensor* id = ggml_set_i32(ggml_new_tensor_1d(context, GGML_TYPE_I32, 1), 43217);
  ggml_cgraph* graph = ggml_new_graph(context);
  ggml_build_forward_expand(graph, ggml_get_rows(context, table, id));
  ggml_build_forward_expand(graph, ggml_cast(context, id, GGML_TYPE_F32));
  capture_graph(folder / "run.einloom", graph);

  const auto page = [&](const char* option) {
    run_einloom({"view", folder / "run.einloom", "-o", folder / "p.html", option});
    return read_file(folder / "p.html");
  };
  const std::string usual = page("--json");
  EXPECT_EQ(occurrences(usual, "43217"), 0);
  EXPECT_GT(occurrences(usual, R"("mean":0.375)"), 0);
  EXPECT_EQ(occurrences(page("--token-ids"), R"("mean":43217)"), 2);
}

}  // namespace
}  // namespace einloom::testing
