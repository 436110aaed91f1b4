// Two captures of a small model, whose graphs or values differ in the ways that real runs do.
#include <fmt/format.h>

#include <cmath>

#include "../inspect/scene.h"
#include "diff_command.h"
#include "inspect/diff/alignment.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

using nlohmann::json;

struct Variation {
  ggml_type weights = GGML_TYPE_F32;
  bool named = true;
  /// One op for the gate, and the two products before it in the other order.
  bool fused = false;
  bool extra_copies = false;
  /// These two apply to layer 2.
  float epsilon = 1e-5F;
  bool gelu = false;
  double last_token = 3;
  int tokens = 6;
};

ggml_tensor* add_layer(Scene& scene, ggml_tensor* x, int layer, const Variation& variation) {
  const auto named = [&](const char* name, ggml_tensor* tensor) {
    return variation.named ? ggml_format_name(tensor, "%s-%d", name, layer) : tensor;
  };
  const auto weight = [&](const char* name) {
    return named(name, scene.reals({64, 64}, variation.weights, -0.2, 0.2));
  };
  ggml_tensor* normal =
      named("norm", ggml_rms_norm(scene, x, layer == 2 ? variation.epsilon : 1e-5F));
  if (variation.extra_copies) normal = ggml_cont(scene, ggml_reshape(scene, normal, normal));
  ggml_tensor* gate = named("gate", ggml_mul_mat(scene, weight("gate.weight"), normal));
  ggml_tensor* up = named("up", ggml_mul_mat(scene, weight("up.weight"), normal));
  if (variation.fused) scene.add(up);
  const auto activate = layer == 2 && variation.gelu ? ggml_gelu_erf : ggml_silu;
  ggml_tensor* hidden = variation.fused ? ggml_swiglu_split(scene, gate, up)
                                        : ggml_mul(scene, activate(scene, gate), up);
  ggml_tensor* down = named("down", ggml_mul_mat(scene, weight("down.weight"), hidden));
  return scene.add(named("out", ggml_add(scene, x, down)));
}

class Captures : public ::testing::Test {
 protected:
  std::string fresh_path() { return folder_ / fmt::format("{}.einloom", files_++); }

  std::string record(const Variation& variation = {}) {
    Scene scene;
    ggml_tensor* tokens =
        scene.listed({variation.tokens}, GGML_TYPE_I32, {5, 1, 4, 0, 2, variation.last_token});
    ggml_tensor* x = ggml_get_rows(scene, scene.reals({64, 8}), ggml_set_name(tokens, "tokens"));
    for (int layer = 0; layer < 4; ++layer) x = add_layer(scene, x, layer, variation);
    return scene.capture(fresh_path());
  }

  /// A capture of the only graph of each of `parts`, in turn.
  std::string join(const std::vector<std::string>& parts) {
    const std::string path = fresh_path();
    capture::Writer writer(path);
    for (std::int64_t number = 0; number < std::ssize(parts); ++number) {
      const capture::Reader reader(parts[number]);
      capture::GraphRecord graph = reader.graph(0);
      graph.number = number;
      for (capture::TensorRecord& tensor : graph.tensors) tensor.initial = capture::no_value;
      for (capture::NodeRecord& node : graph.nodes) {
        node.output = writer.add_value(reader.value(node.output, graph.tensors[node.tensor]));
        std::ranges::fill(node.inputs, capture::no_value);
      }
      writer.save(graph);
      writer.save(reader.run());
    }
    writer.commit();
    return path;
  }

  /// As `record --layers` leaves a capture.
  std::string only_layer(int layer, const std::string& path) {
    Forgery forgery(path, fresh_path());
    for (int node = 0; node < std::ssize(forgery.graph.nodes); ++node) {
      const bool is_kept = node > 7 * layer && node <= 7 * layer + 7;
      forgery.result(node).groups = {is_kept ? "layer 0" : "layer 1"};
      if (is_kept) continue;
      capture::NodeRecord& record = forgery.graph.nodes[node];
      record.state = capture::NodeState::left_out;
      record.output = capture::no_value;
      std::ranges::fill(record.inputs, capture::no_value);
    }
    return forgery.save();
  }

 private:
  TemporaryFolder folder_;
  int files_ = 0;
};

TEST_F(Captures, TheSameRunIsIdentical) {
  const Finished finished = run_diff({record(), record(), "--tolerance", "0"});
  EXPECT_EQ(finished.status, 0);
  EXPECT_EQ(finished.out,
            "They are identical: 29 pairs in 1 graph, 29 identical; 0 nodes only in A, 0 only in "
            "B\n");
}

TEST_F(Captures, OtherLibrariesAreIdenticalOnlyWithFusionOff) {
  const std::string good = record();
  Forgery patched(good, fresh_path());
  patched.graph.libraries.back() = {"libggml-cpu.so.0", "c0ffee0123456789"};
  const std::string other = patched.save();
  const Finished finished = run_diff({good, other});
  EXPECT_TRUE(mentions(finished.out, "They are identical with fusion off: "));
  EXPECT_TRUE(mentions(finished.out, "einloom check " + other + " --device ggml:CPU --ggml DIR\n"));
}

TEST_F(Captures, NoRecordedOpIsBlamedForWhatWasLeftOut) {
  const std::string good = record(), bad = record({.gelu = true});
  EXPECT_TRUE(mentions(run_diff({only_layer(1, good), only_layer(1, bad)}).out,
                       "They are identical in the recorded selection: "));
  EXPECT_EQ(diff_report({only_layer(2, good), only_layer(2, bad)}, 1)["from_left_out"], false);
  for (const std::string& first : {good, only_layer(3, good)}) {
    const Finished after = run_diff({first, only_layer(3, bad)});
    EXPECT_EQ(after.status, 1);
    EXPECT_TRUE(mentions(after.out, "came in through nodes or inputs that were left out"));
    EXPECT_FALSE(mentions(after.out, "First that differs"));
  }
}

TEST_F(Captures, FusedReorderedAndCopiedNodesStillPair) {
  const std::string plain = record(), other = record({.fused = true, .extra_copies = true});
  const json report = diff_report({plain, other}, 0);
  EXPECT_EQ(report["pairs"], 21);
  EXPECT_EQ(report["unpaired"], json({8, 8}));
  EXPECT_EQ(diff_report({other, plain}, 0)["pairs"], 21);
}

TEST_F(Captures, NamesAreNotNeeded) {
  EXPECT_EQ(diff_report({record({.named = false}), record({.extra_copies = true})}, 0)["pairs"],
            29);
}

TEST_F(Captures, RoundingAndQuantizationAreNoise) {
  const std::string exact = record();
  double previous = 0;
  for (const ggml_type type : {GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0}) {
    const json report = diff_report({exact, record({.weights = type})}, 0);
    EXPECT_EQ(report["first_inexact"]["node"]["name"], "gate-0");
    EXPECT_GT(report["largest"]["error"], previous);
    previous = report["largest"]["error"];
  }
}

TEST_F(Captures, AToleranceReplacesTheNoiseModel) {
  const std::string exact = record();
  const json strict =
      diff_report({exact, record({.weights = GGML_TYPE_Q8_0}), "--tolerance", "1e-4"}, 1);
  EXPECT_EQ(strict["first_different"]["node"]["name"], "gate-0");
  diff_report({exact, record({.epsilon = 1e-2F}), "--tolerance", "0.1"}, 0);
}

TEST_F(Captures, AChangedParameterIsAJumpInItsLayer) {
  const std::string a = record(), b = record({.fused = true, .epsilon = 1e-2F});
  const json report = diff_report({a, b}, 1);
  EXPECT_EQ(report["last_agreeing"]["node"]["name"], "out-1");
  EXPECT_EQ(report["first_different"]["node"]["name"], "norm-2");
  EXPECT_EQ(report["first_different"]["other"]["name"], "norm-2");
  EXPECT_TRUE(mentions(report["first_different"]["notes"][0], "1e-05 in A and 0.01 in B"));
  for (const json& row : report["layers"]) {
    if (row["layer"].get<std::string>().empty()) continue;
    EXPECT_EQ(row["largest"] > 1e-4, row["layer"] >= "layer 2") << row;
  }
  EXPECT_TRUE(mentions(run_diff({a, b}).out, "<- first difference"));
}

TEST_F(Captures, AnotherFunctionShowsThroughTheNoiseOfF16) {
  const json report = diff_report({record(), record({.weights = GGML_TYPE_F16, .gelu = true})}, 1);
  EXPECT_EQ(report["first_different"]["node"]["function"], "SILU");
  EXPECT_EQ(report["first_different"]["other"]["function"], "GELU_ERF");
}

TEST_F(Captures, ADetourIsNoDifferenceIfItComesBack) {
  const auto record_detour = [&](float there, float back) {
    Scene scene;
    const auto scaled = [&](ggml_tensor* x, float by) {
      return by == 1 ? x : ggml_scale(scene, x, by);
    };
    const auto product = [&](const char* name, ggml_tensor* x) {
      return ggml_set_name(ggml_mul_mat(scene, scene.reals({16, 16}), x), name);
    };
    ggml_tensor* x = product("first", scene.reals({16, 3}));
    x = scaled(product("within", scaled(x, there)), back);
    scene.add(ggml_sin(scene, product("after", x)));
    return scene.capture(fresh_path());
  };
  const std::string direct = record_detour(1, 1);
  EXPECT_EQ(diff_report({direct, record_detour(4, 0.25)}, 0)["identical"], 3);
  const json askew = diff_report({record_detour(4, 0.26F), direct}, 1);
  EXPECT_EQ(askew["first_different"]["node"]["name"], "after");
  const json report = diff_report({record_detour(4, 1), direct}, 1);
  EXPECT_EQ(report["first_different"]["node"]["name"], "within");
  EXPECT_EQ(report["between"][0]["ops"], json({"SCALE", "MUL_MAT"}));
}

TEST_F(Captures, AScaleThatMovesIntoTheSoftmaxIsNoDifference) {
  const auto record_attention = [&](float before, float within) {
    Scene scene;
    ggml_tensor* queries = ggml_sin(scene, scene.reals({16, 3}));
    if (before != 1) queries = ggml_scale(scene, queries, before);
    ggml_tensor* scores = ggml_mul_mat(scene, scene.reals({16, 5}), queries);
    ggml_tensor* shares = ggml_soft_max_ext(scene, scores, nullptr, within, 0);
    scene.add(ggml_mul_mat(scene, scene.reals({5, 16}), shares));
    return scene.capture(fresh_path());
  };
  for (const float scale : {0.125F, 0.7F}) {
    const std::string early = record_attention(scale, 1), late = record_attention(1, scale);
    diff_report({early, late}, 0);
    diff_report({late, early}, 0);
    diff_report({early, record_attention(1, 1.01F * scale)}, 1);
  }
}

TEST_F(Captures, ADifferenceThatOnlyFadesStays) {
  const auto record_sum = [&](float scale) {
    Scene scene;
    ggml_tensor* small = ggml_set_name(ggml_scale(scene, scene.reals({16}), scale), "small");
    scene.add(ggml_add(scene, small, scene.reals({16})));
    return scene.capture(fresh_path());
  };
  const json report = diff_report({record_sum(1e-6F), record_sum(1.2e-6F)}, 1);
  EXPECT_EQ(report["first_different"]["node"]["name"], "small");
}

TEST_F(Captures, AChoiceThatNoiseChangesLeavesTheRestUnjudged) {
  const auto record_choice = [&](double second_score) {
    Scene scene;
    ggml_tensor* scores = ggml_sqr(scene, scene.listed({3}, GGML_TYPE_F32, {1, second_score, 0}));
    scene.add(ggml_get_rows(scene, scene.reals({16, 3}), ggml_argmax(scene, scores)));
    return scene.capture(fresh_path());
  };
  const std::string first_wins = record_choice(0.999999);
  EXPECT_TRUE(
      mentions(diff_report({first_wins, record_choice(1.000001)}, 3)["notes"][0], "indices"));
  EXPECT_EQ(diff_report({first_wins, record_choice(1.1)}, 1)["first_different"]["node"]["op"],
            "SQR");
}

TEST_F(Captures, OneWrongElementIsFoundInAnyNode) {
  const std::string exact = record(), rounded = record({.weights = GGML_TYPE_F16});
  for (int node = 0; node < 29; node += 3) {
    Forgery forgery(rounded, fresh_path());
    const inspect::Index place = forgery.plant_error(node + 1, node);
    const json found = diff_report({exact, forgery.save()}, 1)["first_different"];
    EXPECT_EQ(found["node"]["node"], node + 1);
    EXPECT_EQ(found["worst"]["index"], json(place));
  }
}

TEST_F(Captures, ANaNIsNeverNoise) {
  Forgery forgery(record({.weights = GGML_TYPE_Q4_0}), fresh_path());
  forgery.set_result(20, {3, 1}, NAN);
  const json found = diff_report({record(), forgery.save()}, 1)["first_different"];
  EXPECT_EQ(found["node"]["node"], 20);
  EXPECT_EQ(found["non_finite"], 1);
}

TEST_F(Captures, OtherTokensAreNamedAsTheCause) {
  const json found = diff_report({record(), record({.last_token = 7})}, 1)["first_different"];
  EXPECT_EQ(found["node"]["op"], "GET_ROWS");
  EXPECT_TRUE(mentions(found["notes"][0], "\"tokens\" has 3 in A and 7 in B"));
}

TEST_F(Captures, AnInterruptionIsNoDifference) {
  const std::string whole = record();
  Forgery forgery(whole, fresh_path());
  forgery.run.ending = "was killed by signal 2 (Interrupt)";
  forgery.graph.outcome = capture::Outcome::crashed;
  forgery.graph.nodes.back().state = capture::NodeState::started;
  forgery.graph.nodes.back().output = capture::no_value;
  EXPECT_EQ(run_diff({whole, forgery.save()}).status, 3);
}

TEST_F(Captures, ACrashIsADifferenceButAMissingValueIsNot) {
  const std::string whole = record();
  for (const capture::Outcome outcome : {capture::Outcome::crashed, capture::Outcome::cut_off}) {
    Forgery forgery(whole, fresh_path());
    forgery.graph.outcome = outcome;
    forgery.graph.nodes.back().state = capture::NodeState::started;
    forgery.graph.nodes.back().output = capture::no_value;
    const bool crashed = outcome == capture::Outcome::crashed;
    const Finished finished = run_diff({whole, forgery.save()});
    EXPECT_EQ(finished.status, crashed ? 1 : 3);
    EXPECT_TRUE(
        mentions(finished.out, crashed ? "B ended inside" : "lack a counterpart or a value"));
  }
}

TEST_F(Captures, GraphsPairAcrossAWarmUp) {
  const std::string warm_up = record({.tokens = 2}), prompt = record();
  const std::string a = join({warm_up, prompt, prompt});
  const std::string b = join({prompt, record({.epsilon = 1e-2F})});
  const json found = diff_report({a, b}, 1)["first_different"];
  EXPECT_EQ(found["node"]["graph"], 2);
  EXPECT_EQ(found["other"]["graph"], 1);
  EXPECT_EQ(diff_report({a, b, "--graphs", "2", "--other-graphs", "0"}, 0)["graphs"], 1);
  EXPECT_EQ(diff_report({a, prompt}, 3)["unjudged"], 1);
}

TEST_F(Captures, BisectSkipsWhatCannotBeJudged) {
  const std::string good = record(), unlike = record({.tokens = 5});
  EXPECT_EQ(run_diff({good, good, "--bisect"}).status, 0);
  EXPECT_EQ(run_diff({good, record({.gelu = true}), "--bisect"}).status, 1);
  const std::pair<std::vector<std::string>, int> cases[] = {{{good, unlike}, 3},
                                                            {{good, good + ".missing"}, 2},
                                                            {{good, good, "--graphs", "4"}, 2},
                                                            {{good, good, "--tolerance", "nan"}, 2},
                                                            {{good, good, "--map", good}, 2},
                                                            {{good}, 2}};
  for (auto [arguments, status] : cases) {
    EXPECT_EQ(run_diff(arguments).status, status) << arguments.back();
    arguments.emplace_back("--bisect");
    EXPECT_EQ(run_diff(arguments).status, 125);
  }
}

TEST_F(Captures, NamesCannotDriveTheTerminal) {
  Forgery forgery(record({.gelu = true}), fresh_path());
  for (capture::TensorRecord& tensor : forgery.graph.tensors) tensor.groups = {"\033[2J\xff 1"};
  const std::string a = forgery.save(), b = record();
  EXPECT_EQ(run_diff({a, b}).out.find('\033'), std::string::npos);
  EXPECT_EQ(diff_report({a, b}, 1)["verdict"], "differ");
}

TEST(MoshiCaptures, AgreeWithThemselves) {
  const std::string path = EINLOOM_SOURCE_DIR "/tests/data/capture/moshi/all_ops";
  const json report = diff_report({path + ".json", path}, 0);
  EXPECT_GT(report["pairs"], 30);
  EXPECT_EQ(report["identical"], report["pairs"]);
}

// A search over all pairs of these alike nodes would not end.
TEST(Alignment, PairsAHundredThousandNodesThatShareAnInput) {
  capture::GraphRecord graph;
  graph.tensors.push_back({.name = "mask", .ne = {4, 1, 1, 1}});
  std::vector<int> expected;
  for (int node = 0; node < 100'000; ++node) {
    graph.tensors.push_back({.op = "ADD", .ne = {4, 1, 1, 1}, .sources = {node, 0}});
    graph.nodes.push_back({.tensor = node + 1});
    expected.push_back(node);
  }
  EXPECT_TRUE(inspect::align(graph, graph) == expected);
}

}  // namespace
}  // namespace einloom::testing
