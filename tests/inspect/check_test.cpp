#include "inspect/check.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "faults.h"
#include "inspect/referee/parts.h"
#include "inspect/referee/referee.h"
#include "scene.h"
#include "support/command.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/ggml_versions.h"
#include "support/table_tests.h"

namespace einloom::testing {
namespace {

using capture::NodeState;
using inspect::Index;
using inspect::Report;

Report checked(const std::string& path, const std::string& device = "") {
  return inspect::check(
      path, {.device = device, .replay_server = {built_program("einloom"), "serve-replays"}});
}

::testing::AssertionResult is_clean(const Report& report) {
  if (report.exit_status() == 0 && report.checked > 0) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << to_text(report);
}

::testing::AssertionResult says(const Report& report, int status, std::string_view part) {
  const std::string text = to_text(report);
  if (report.exit_status() == status && text.find(part) != std::string::npos) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "status " << report.exit_status() << "\n" << text;
}

std::vector<int> computing_nodes(const capture::GraphRecord& graph) {
  std::vector<int> nodes;
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    if (!computes_nothing(graph.tensors[graph.nodes[node].tensor])) nodes.push_back(node);
  }
  return nodes;
}

/// Of the elements of a node's result, which must be right.
double largest_allowance(const std::string& path, int index) {
  const capture::Reader reader(path);
  const capture::GraphRecord graph = reader.graph(0);
  const capture::NodeRecord& node = graph.nodes[index];
  const capture::TensorRecord& tensor = graph.tensors[node.tensor];
  inspect::Operation whole = inspect::load_operation(reader, graph, node);
  whole.result = {tensor,
                  std::make_shared<const inspect::Bytes>(reader.value(node.output, tensor))};
  inspect::Expectation expected;
  EXPECT_EQ(judge(whole, precision_of(whole, "CPU"), &expected).wrong, 0);
  return std::ranges::max(expected.allowed);
}

// Every op.

// `check` picks rows and experts itself, so this is what tests those rules.
void expect_whole_ops_pass(const std::string& path) {
  const capture::Reader reader(path);
  const capture::GraphRecord graph = reader.graph(0);
  for (const int index : computing_nodes(graph)) {
    const capture::NodeRecord& node = graph.nodes[index];
    const capture::TensorRecord& tensor = graph.tensors[node.tensor];
    inspect::Operation whole = inspect::load_operation(reader, graph, node);
    whole.result = {tensor,
                    std::make_shared<const inspect::Bytes>(reader.value(node.output, tensor))};
    if (whole.op() == "SET_ROWS" && ggml_is_quantized(whole.result.type())) continue;
    EXPECT_EQ(judge(whole, precision_of(whole, "CPU")).wrong, 0)
        << whole.op() << " at node " << index;
  }
}

void expect_planted_errors_found(const std::string& path, std::uint64_t seed) {
  Forgery forgery(path, path + ".planted");
  const std::vector<int> nodes = computing_nodes(forgery.graph);
  std::vector<Index> places(forgery.graph.nodes.size());
  for (const int node : nodes) places[node] = forgery.plant_error(node, seed);
  std::set<int> missed(nodes.begin(), nodes.end());
  for (const inspect::Finding& finding : checked(forgery.save()).findings) {
    missed.erase(finding.node);
    if (forgery.result(finding.node).block_elements > 1 || finding.result[0] == 'i') continue;
    EXPECT_EQ(finding.comparison->wrong, 1) << finding.op;
    EXPECT_EQ(finding.comparison->worst.place, places[finding.node]) << finding.op;
  }
  for (const int node : missed)
    ADD_FAILURE() << "missed in " << forgery.result(node).op << " " << node;
}

void expect_family_judged(const OpFamily& family) {
  const TemporaryFolder folder;
  Scene scene;
  family.build(scene);
  const std::string path = scene.capture(folder / "run.einloom");
  EXPECT_TRUE(is_clean(checked(path)));
  expect_whole_ops_pass(path);
  expect_planted_errors_found(path, 0);
  expect_planted_errors_found(path, 1);

  const Report replayed = checked(path, "ggml:CPU");
  EXPECT_TRUE(is_clean(replayed));
  EXPECT_EQ(replayed.identical, computing_nodes(capture::Reader(path).graph(0)).size());
}

const bool families_added = [] {
  for (const OpFamily& family : op_families()) {
    add_test("OpFamily", family.name, [&family] { expect_family_judged(family); });
  }
  return true;
}();

class Check : public ::testing::Test {
 protected:
  std::string recorded(int threads = 1) { return s.capture(folder / "run.einloom", threads); }
  Forgery forged() { return {recorded(), folder / "forged.einloom"}; }

  /// Three nodes, each of which reads the one before.
  void add_chain() {
    ggml_tensor* product = ggml_mul_mat(s, s.reals({32, 8}), s.reals({32, 12}));
    s.add(ggml_set_name(ggml_sqr(s, ggml_set_name(ggml_silu(s, product), "gate-0")), "out"));
  }

  void add_lookup() { s.add(ggml_get_rows(s, s.reals({8, 5}), s.listed({2}, i32, {4, 1}))); }

  const TemporaryFolder folder;
  Scene s;
};

// Verdicts.

TEST_F(Check, BlamesTheOpThatErredAndNotThoseThatInherit) {
  add_chain();
  Forgery forgery = forged();
  forgery.set_result(1, {3, 5}, 100);
  forgery.set_source(2, 0, {3, 5}, 100);
  forgery.set_result(2, {3, 5}, 10000);
  forgery.result(1).groups = {"layer 0", "ffn"};
  forgery.result(1).stack = static_cast<int>(forgery.graph.stacks.size());
  forgery.graph.stacks.push_back({{.file = "model.cpp", .line = 41}});
  const Report report = checked(forgery.save());
  EXPECT_EQ(report.wrong, 1);
  for (const char* part : {"graph 0, node 1: SILU \"gate-0\"", "model.cpp:41", "layer 0/ffn",
                           "f32[8 12]", "1 of 96 elements is wrong", "[3 5] is 100, not", "NMSE"}) {
    EXPECT_TRUE(says(report, 1, part));
  }
}

TEST_F(Check, TellsTheCallerEachVerdict) {
  add_chain();
  Forgery forgery = forged();
  forgery.set_result(1, {}, 100);
  forgery.graph.nodes[2].output = capture::no_value;
  using Kind = inspect::Verdict::Kind;
  std::vector<inspect::Verdict> verdicts;
  inspect::CheckOptions options{.replay_server = {built_program("einloom"), "serve-replays"}};
  options.on_verdict = [&](const inspect::Verdict& verdict) { verdicts.push_back(verdict); };
  inspect::check(forgery.save(), options);
  ASSERT_EQ(verdicts.size(), 3);
  EXPECT_EQ(verdicts[0].kind, Kind::right);
  EXPECT_LT(verdicts[0].finding.comparison->tolerance_used, 1);
  EXPECT_FALSE(verdicts[0].replay_seconds);
  EXPECT_EQ(verdicts[1].kind, Kind::wrong);
  EXPECT_GT(verdicts[1].finding.comparison->tolerance_used, 1);
  EXPECT_EQ(verdicts[2].kind, Kind::unchecked);
  options.device = "ggml:CPU";
  inspect::check(forgery.save(), options);
  EXPECT_GT(verdicts.at(3).replay_seconds.value_or(0), 0);
}

TEST_F(Check, FindsRmsNormBackWritingOverItsGradient) {
  ggml_tensor* gradient = s.reals({16, 4});
  s.add(ggml_rms_norm_back(s, gradient, s.reals({16, 4}), 1e-5F))->data = gradient->data;
  const Report report = checked(recorded());
  EXPECT_TRUE(rms_norm_back_needs_own_memory() ? says(report, 1, "node 0: RMS_NORM_BACK")
                                               : is_clean(report));
}

TEST_F(Check, SaysWhenAWrongResultLayOnAnInput) {
  add_chain();
  Forgery forgery = forged();
  forgery.set_result(2, {}, -1);
  forgery.result(2).buffer = forgery.result(1).buffer;
  forgery.result(2).buffer_offset = forgery.result(1).buffer_offset;
  EXPECT_TRUE(says(checked(forgery.save()), 1, "on top of source 0"));
}

TEST_F(Check, NamesTheFirstOpThatMadeANanWithoutCallingItWrong) {
  ggml_tensor* root = ggml_sqrt(s, ggml_neg(s, s.reals({32, 2})));
  s.add(ggml_relu(
      s, ggml_mul_mat(s, s.reals({32, 4}, GGML_TYPE_Q8_0), ggml_rms_norm(s, root, 1e-5F))));
  const Report report = checked(recorded());
  EXPECT_TRUE(says(report, 0, "First NaN: graph 0, node 1: SQRT"));
}

TEST_F(Check, PassesOverANanThatAFillWasAskedFor) {
  s.add(ggml_fill(s, s.reals({4}), NAN));
  s.add(ggml_sqrt(s, ggml_neg(s, s.reals({32, 2}))));
  EXPECT_TRUE(says(checked(recorded()), 0, "First NaN: graph 0, node 2: SQRT"));
}

TEST_F(Check, CallsANanOrInfinityWrongWhereTheValueIsFinite) {
  add_chain();
  Forgery forgery = forged();
  forgery.set_result(0, {1, 1}, INFINITY);
  forgery.set_result(2, {2, 2}, NAN);
  const Report report = checked(forgery.save());
  EXPECT_EQ(report.wrong, 2);
  EXPECT_TRUE(says(report, 1, "First NaN: graph 0, node 2"));
}

TEST_F(Check, ExcusesCancellationOverflowAndLargeAngles) {
  ggml_tensor* outliers = s.listed({256, 3}, f32, {900, 0.1, -0.3, 0.2, 1, -1, 0.5});
  s.add({ggml_sum(s, s.listed({4096}, f32, {1000.1, -1000.1, 0.001})),
         ggml_norm(s, s.reals({512, 2}, f32, 999.99, 1000.01), 1e-5F),
         ggml_exp(s, s.listed({3}, f32, {100, -200, 1})),
         ggml_silu(s, s.listed({3}, f32, {-INFINITY, INFINITY, 1})),
         ggml_swiglu_split(s, s.listed({3}, f32, {-88.73, -88.8, -89}), s.listed({3}, f32, {100})),
         ggml_expm1(s, s.reals({8}, f32, -1e-6, 1e-6)),
         ggml_cast(s, s.listed({2}, f32, {1e6, 1e-9}), GGML_TYPE_F16),
         ggml_mul_mat(s, s.reals({256, 16}, GGML_TYPE_Q4_K), outliers),
         ggml_rope(s, s.reals({128, 1, 1}), s.listed({1}, i32, {100000}), 128, 0)});
  EXPECT_TRUE(is_clean(checked(recorded())));
}

TEST_F(Check, ExcusesAttentionThatLosesSmallTermsInF16) {
  // One key takes most of the weight, and each of the others adds less than an f16 can hold.
  std::vector<double> mask(400, -8);
  mask[0] = 0;
  s.add(ggml_flash_attn_ext(s, s.listed({64, 1}, f32, {0}), s.reals({64, 400}, GGML_TYPE_F16),
                            s.listed({64, 400}, GGML_TYPE_F16, {1}),
                            s.listed({400, 1}, GGML_TYPE_F16, mask), 1, 0, 0));
  EXPECT_TRUE(is_clean(checked(recorded())));
}

TEST_F(Check, FindsAnF32ProductThatIsOffByAThousandth) {
  s.add(ggml_mul_mat(s, s.listed({64, 8}, f32, {1}), s.listed({64, 8}, f32, {1})));
  Forgery forgery = forged();
  forgery.set_result(0, {2, 3}, 64.064);
  EXPECT_EQ(checked(forgery.save()).wrong, 1);
  forgery.graph.nodes[0].device = "Vulkan0";  // which may compute in f16
  EXPECT_EQ(checked(forgery.save()).wrong, 0);
}

TEST_F(Check, NeverExcusesASixthOfTheLargestMagnitude) {
  s.add(ggml_rope(s, s.listed({64, 1, 1}, f32, {1}), s.listed({1}, i32, {1000000}), 64, 0));
  Forgery forgery = forged();
  EXPECT_TRUE(is_clean(checked(forgery.save())));
  forgery.set_result(0, {}, 0);  // cos - sin of the widest angle is 1.29
  EXPECT_EQ(checked(forgery.save()).wrong, 1);
}

TEST_F(Check, AcceptsAnyOrderOfTiesButNoOtherIndex) {
  ggml_tensor* keys = s.listed({4}, f32, {3, 1, 3, 5});
  s.add({ggml_argsort(s, keys, GGML_SORT_ORDER_DESC), ggml_top_k(s, keys, 2)});
  Forgery forgery = forged();
  const auto wrong_with = [&](int node, std::vector<double> picks) {
    for (std::int64_t i = 0; i < std::ssize(picks); ++i) forgery.set_result(node, {i}, picks[i]);
    return checked(forgery.save()).wrong;
  };
  EXPECT_EQ(wrong_with(0, {3, 0, 0, 1}), 1);
  EXPECT_EQ(wrong_with(0, {3, 0, 2, 9}), 1);
  EXPECT_EQ(wrong_with(0, {3, 2, 0, 1}), 0);
  EXPECT_EQ(wrong_with(1, {0, 2}), 1);
  EXPECT_EQ(wrong_with(1, {2, 3}), 0);
}

TEST_F(Check, FindsAChangeInACacheRowThatWasNotWritten) {
  s.add(ggml_set_rows(s, s.reals({8, 6}, GGML_TYPE_F16), s.reals({8, 1}), s.listed({1}, i32, {2})));
  Forgery forgery = forged();
  forgery.set_result(0, {7, 5}, 9);
  EXPECT_TRUE(says(checked(forgery.save()), 1, "[7 5] is 9"));
}

TEST_F(Check, KeepsEmptyNodesAndLeavesOutSkippedOnes) {
  s.add({ggml_get_rows(s, s.reals({8, 5}), s.reals({0}, i32)), ggml_neg(s, s.reals({3}))});
  Forgery forgery = forged();
  forgery.graph.nodes[1] = {.tensor = forgery.graph.nodes[1].tensor,
                            .state = NodeState::skipped,
                            .inputs = {capture::no_value}};
  EXPECT_TRUE(says(checked(forgery.save(), "ggml:CPU"), 0, "1 node in 1 graph: 1 checked"));
}

TEST_F(Check, NamesTheOpInWhichTheProgramCrashed) {
  add_lookup();
  s.add(ggml_neg(s, s.reals({3})));
  Forgery forgery = forged();
  forgery.set_source(0, 1, {1}, 5);
  forgery.graph.outcome = capture::Outcome::crashed;
  forgery.graph.nodes[0].state = NodeState::started;
  forgery.graph.nodes[1].state = NodeState::not_reached;
  const Report report = checked(forgery.save());
  EXPECT_TRUE(says(report, 1, "ended inside this op"));
  EXPECT_TRUE(says(report, 1, "the index 5, outside 0 to 4"));
  EXPECT_EQ(report.unchecked, 1);
}

TEST_F(Check, BlamesTheOpThatRanAtTheEndOnlyForACrash) {
  add_chain();
  Forgery forgery = forged();
  forgery.graph.outcome = capture::Outcome::crashed;
  forgery.graph.nodes[2].state = NodeState::started;
  forgery.graph.nodes[2].output = capture::no_value;
  EXPECT_TRUE(says(inspect::check(forgery.save(), {.selection = {.ops = {"SILU"}}}), 0,
                   "ended inside graph 0, node 2: SQR"));
  const auto after = [&](const char* ending) {
    forgery.run.ending = ending;
    return checked(forgery.save());
  };
  for (const char* ending : {"was killed by signal 11 (Segmentation fault)",
                             "was killed by signal 6 (Aborted)", "exited with status 139"}) {
    EXPECT_TRUE(says(after(ending), 1, "ended inside this op")) << ending;
  }
  for (const char* ending :
       {"was killed by signal 2 (Interrupt)", "was killed by signal 9 (Killed)",
        "was killed by signal 15 (Terminated)", "exited with status 130"}) {
    EXPECT_TRUE(says(after(ending), 3, "the program was stopped")) << ending;
  }
  for (const char* ending : {"", "exited with status 0", "exited with status 1"}) {
    EXPECT_TRUE(says(after(ending), 3, "nothing shows that the op was the cause")) << ending;
  }
}

TEST_F(Check, ReplaysTheOpThatRanAtAnEndingOfUnknownCause) {
  s.add(ggml_soft_max(s, s.reals({4, 5})));
  Forgery forgery = forged();
  forgery.graph.outcome = capture::Outcome::crashed;
  forgery.graph.nodes[0].state = NodeState::started;
  forgery.graph.nodes[0].output = capture::no_value;
  const Report report = inspect::check(
      forgery.save(),
      {.replay_server = with_fault("crash", {built_program("einloom"), "serve-replays"})});
  EXPECT_TRUE(says(report, 1, "in a replay it crashed"));
}

TEST_F(Check, DoesNotBlameAnOpWhoseReplayIsKilled) {
  s.add(ggml_soft_max(s, s.reals({4, 5})));
  const Report report = inspect::check(
      recorded(),
      {.device = "ggml:CPU",
       .replay_server = with_fault("killed", {built_program("einloom"), "serve-replays"})});
  EXPECT_TRUE(says(report, 3, "stopped from outside"));
}

TEST_F(Check, GivesNoFiniteErrorForAResultThatIsNotFinite) {
  s.add(ggml_neg(s, s.reals({2})));
  Forgery forgery = forged();
  for (const double value : {-INFINITY, NAN}) {
    for (const std::int64_t element : {0, 1}) {
      forgery.set_result(0, {element}, value);
      EXPECT_TRUE(says(checked(forgery.save()), 1, "NMSE inf"));
    }
  }
}

TEST_F(Check, BlamesNoDeviceWhereGgmlLeavesTheResultUnspecified) {
  for (std::array sections :
       {std::array{4, 3, 3, 2}, std::array{0, 4, 0, 0}, std::array{8, 8, 8, 8},
        std::array{10, 6, 3, 2}, std::array{4, 3, 0, 0}, std::array{0, 16, 0, 0}}) {
    s.add(ggml_rope_multi(s, s.reals({32, 2, 3}), s.listed({12}, i32, {1, 5, 9, 30, 2}), nullptr,
                          16, sections.data(), GGML_ROPE_TYPE_VISION, 0, 1e4F, 1, 0, 1, 0, 0));
  }
  const std::string path = recorded();
  for (const std::string device : {"", "ggml:CPU", "ggml:Vulkan0"}) {
    if (device == "ggml:Vulkan0" && !has_device("Vulkan0")) continue;
    const Report report = checked(path, device);
    EXPECT_TRUE(says(report, 3, "unspecified")) << device;
    EXPECT_TRUE(says(report, 3, "4 checked, 2 unchecked, 0 wrong")) << device;
  }
}

// Its kernel takes every group to be full, and so reads into the next image.
TEST_F(Check, BlamesVulkanForAGroupNormOfUnevenGroups) {
  s.add(ggml_group_norm(s, s.reals({4, 3, 5, 2}), 2, 1e-6F));
  const std::string path = recorded();
  EXPECT_TRUE(is_clean(checked(path)));
  if (!has_device("Vulkan0")) GTEST_SKIP() << "there is no Vulkan device";
  EXPECT_TRUE(says(checked(path, "ggml:Vulkan0"), 1, "GROUP_NORM"));
}

// Ops without a rule.

TEST_F(Check, NeverRunsACustomOp) {
  s.add(ggml_neg(
      s, ggml_map_custom1(s, s.reals({4}), [](auto*, auto*, int, int, void*) {}, 1, nullptr)));
  const std::string path = recorded();
  EXPECT_TRUE(says(checked(path), 3, "custom op"));
  EXPECT_TRUE(says(checked(path, "ggml:CPU"), 3, "1 checked, 1 unchecked"));
}

// Recurrences.

TEST_F(Check, KeepsTheToleranceOfALongDeltaNetTight) {
  const Shape rows = {8, 1, 400};
  ggml_tensor* keys = ggml_l2_norm(s, s.reals(rows), 1e-6F);
  s.add(gated_delta_net(s, s.reals(rows), keys, s.reals(rows), s.listed({1, 1, 400}, f32, {0}),
                        s.reals({1, 1, 400}, f32, 0.5, 1), s.reals(delta_net_state(8, 1, 1, 1)),
                        1));
  EXPECT_LT(largest_allowance(recorded(), 1), 1e-3);
}

// The worst case of substitution doubles an error in each row, but these errors cancel.
TEST_F(Check, KeepsTheToleranceOfATriangularSolutionTight) {
  s.add(ggml_solve_tri(s, s.listed({64, 64}, f32, {1}), s.reals({4, 64}), true, true, false));
  EXPECT_LT(largest_allowance(recorded(), 0), 1e-3);
}

TEST_F(Check, PassesAnythingInTheSlotsThatADeltaNetDoesNotWrite) {
  const Shape rows = {4, 1, 2};
  s.add(gated_delta_net(s, s.reals(rows), s.reals(rows), s.reals(rows), s.reals({1, 1, 2}),
                        s.reals({1, 1, 2}), s.reals(delta_net_state(4, 1, 1, 3)), 3));
  Forgery forgery = forged();
  forgery.set_result(0, {0, state_has_slots ? 2 : 13}, NAN);
  const Report report = checked(forgery.save());
  EXPECT_TRUE(is_clean(report));
  EXPECT_FALSE(report.first_nan);
  forgery.set_result(0, {0, 6}, 1000);
  EXPECT_EQ(checked(forgery.save()).wrong, 1);
}

// Captures from strangers and from other versions.

TEST_F(Check, KeepsStrayIndicesFromGgml) {
  add_lookup();
  Forgery forgery = forged();
  for (const double index : {-1.0, 5.0, 2e9}) {
    forgery.set_source(0, 1, {}, index);
    EXPECT_TRUE(says(checked(forgery.save(), "ggml:CPU"), 1, "outside 0 to 4"));
  }
}

TEST_F(Check, KeepsMalformedNodesFromGgml) {
  s.add({ggml_set_1d(s, s.reals({8}), s.reals({3}), 4),
         ggml_add(s, s.reals({6, 2}), s.reals({6, 2})),
         ggml_rope(s, s.reals({8, 1, 1}), s.listed({1}, i32, {1}), 8, 0),
         ggml_pool_2d(s, s.reals({4, 4}), GGML_OP_POOL_MAX, 2, 2, 2, 2, 0, 0),
         ggml_ssm_conv(s, s.reals({7, 4}), s.reals({3, 4})), ggml_neg(s, s.reals({4}))});
  add_lookup();
  s.add(ggml_soft_max_ext(s, s.reals({4}), s.reals({4}), 1, 0));
  Forgery forgery = forged();
  forgery.source(7, 1).type = "i32";
  forgery.result(0).op_params[3] = 24;
  forgery.source(1, 1).ne = {4, 3, 1, 1};
  forgery.source(1, 1).nb = {4, 16, 48, 48};
  forgery.result(2).op_params[1] = 1 << 20;
  forgery.result(3).op_params[3] = 0;
  forgery.result(4).ne = {5, 4, 1, 1};
  forgery.result(4).nb = {4, 20, 80, 80};
  forgery.result(5).op = "MUL_MAT";
  forgery.source(6, 1).type = "f32";
  const Report report = checked(forgery.save(), "ggml:CPU");
  EXPECT_EQ(report.unchecked, 8);
  for (const char* part :
       {"land inside the first", "multiple of 3", "rotated channels", "positive kernel",
        "[1 1 5 4], not [1 1 4 5]", "do not match", "i32 indices", "cannot take i32"}) {
    EXPECT_TRUE(says(report, 3, part));
  }
}

/// Calls `visit(reader, graph, node)` for each op of the families, in the plain types.
template <class Visit>
void for_each_op(const std::string& path, Visit visit) {
  for (const OpFamily& family : op_families()) {
    if (std::string_view(family.name) == "quantized types") continue;
    Scene scene;
    family.build(scene);
    const capture::Reader reader(scene.capture(path));
    const capture::GraphRecord graph = reader.graph(0);
    for (const int index : computing_nodes(graph)) visit(reader, graph, index);
  }
}

TEST_F(Check, SurvivesAnyParameters) {
  int refused = 0;
  for_each_op(folder / "run.einloom", [&](const auto& reader, const auto& graph, int index) {
    inspect::Operation operation = inspect::load_operation(reader, graph, graph.nodes[index]);
    capture::TensorRecord changed = *operation.record;
    operation.record = &changed;
    for (std::int32_t& word : changed.op_params) {
      const std::int32_t kept = word;
      for (const std::int32_t odd : {0, -1, INT32_MAX, INT32_MIN}) {
        word = odd;
        try {
          EXPECT_EQ(lifted_graph(operation).outputs.size(), 1);
        } catch (const inspect::Unfit&) {
          ++refused;
        }
      }
      word = kept;
    }
  });
  EXPECT_GT(refused, 0);
}

/// Whether a node is refused with one dimension of one source set to 0. If not, it is judged.
bool refuses_empty(const capture::Reader& reader, capture::GraphRecord graph, int index, int source,
                   int dimension) {
  const capture::NodeRecord& node = graph.nodes[index];
  const capture::TensorRecord& tensor = graph.tensors[node.tensor];
  const auto result = std::make_shared<const inspect::Bytes>(reader.value(node.output, tensor));
  if (source == capture::none || source == node.tensor) return false;
  graph.tensors[source].ne[dimension] = 0;
  try {
    inspect::Operation whole = inspect::load_operation(reader, graph, node);
    if (!find_stray_index(whole).empty()) return true;
    whole.result = {tensor, result};
    for (const inspect::Operation& part : split_into_parts(whole))
      judge(part, precision_of(whole, "CPU"));
    return false;
  } catch (const inspect::Unfit&) {
    return true;
  }
}

TEST_F(Check, SurvivesEmptySources) {
  int refused = 0;
  for_each_op(folder / "run.einloom", [&](const auto& reader, const auto& graph, int index) {
    for (const int source : graph.tensors[graph.nodes[index].tensor].sources) {
      for (int i = 0; i < 4; ++i) refused += refuses_empty(reader, graph, index, source, i) ? 1 : 0;
    }
  });
  EXPECT_GT(refused, 0);
}

TEST_F(Check, ReplaysByNameWhateverTheNumbersAndFlagsOfItsVersion) {
  add_chain();
  Forgery forgery = forged();
  forgery.graph.has_compute_flag = false;
  for (capture::TensorRecord& tensor : forgery.graph.tensors) tensor.flags = 0;
  forgery.result(1).op_params[0] = GGML_UNARY_OP_TANH;
  EXPECT_EQ(checked(forgery.save(), "ggml:CPU").identical, 3);
}

TEST_F(Check, SaysWhatItCannotKnowOfANewerGgml) {
  add_chain();
  s.add({ggml_neg(s, s.reals({4})), ggml_mul_mat(s, s.reals({4}), s.reals({4}))});
  Forgery forgery = forged();
  for (int node = 0; node < 5; ++node) forgery.set_result(node, {}, 1000);
  forgery.graph.ggml_version = "1.7.0";
  forgery.result(0).op_params[9] = 1;
  forgery.result(2).op = "NEWER_OP";
  forgery.source(3, 0).type = "q9_9";
  forgery.result(4).op_params[1] = 2;
  forgery.result(1).op_params[1] = 1;
  const Report report = checked(forgery.save());
  for (const char* part :
       {"from ggml 1.7.0", "op_params[9]", "op_params[1]", "no rule",
        "cannot read the type \"q9_9\"", "its hint 2", "0 checked, 5 unchecked"}) {
    EXPECT_TRUE(says(report, 3, part));
  }
}

TEST_F(Check, LeavesANodeWithAnUnknownSourceUnchecked) {
  ggml_tensor* square = ggml_sqr(s, s.reals({4}));
  square->src[2] = s.reals({4});
  s.add(square);
  EXPECT_TRUE(says(checked(recorded()), 3, "it has a source 2"));
}

TEST_F(Check, PrintsNamesAsText) {
  add_chain();
  Forgery forgery = forged();
  forgery.set_result(2, {}, -1);
  forgery.result(1).name = forgery.result(2).name = "\033[2J\n\xff";
  const std::string path = forgery.save();
  EXPECT_EQ(to_text(checked(path)).find('\033'), std::string::npos);
  EXPECT_EQ(run_command({built_program("einloom"), "check", path, "--json"}).status, 1);
}

// Replay.

TEST_F(Check, ReplayJudgesTheDeviceAndNotTheRecording) {
  add_chain();
  Forgery forgery = forged();
  forgery.set_result(0, {}, 100);
  EXPECT_TRUE(says(checked(forgery.save(), "ggml:CPU"), 0, "2 of 3 ops"));
}

TEST_F(Check, ReplaysAttentionOnTheRecordedThreads) {
  s.add(ggml_flash_attn_ext(s, s.reals({64, 1, 2}), s.reals({64, 1024, 2}, GGML_TYPE_F16),
                            s.reals({64, 1024, 2}, GGML_TYPE_F16), nullptr, 0.125F, 0, 0));
  Forgery forgery(recorded(2), folder / "forged.einloom");
  EXPECT_EQ(checked(forgery.save(), "ggml:CPU").identical, 1);
  forgery.graph.threads = 1;
  EXPECT_TRUE(says(checked(forgery.save(), "ggml:CPU"), 0, "0 of 1 ops"));
}

TEST_F(Check, ReplaysRepackedWeightsWhetherOrNotThisBuildRepacks) {
  s.add(ggml_mul_mat(s, s.reals({64, 8}, GGML_TYPE_Q4_0), s.reals({64, 2})));
  Forgery forgery = forged();
  forgery.source(0, 0).buffer = static_cast<int>(forgery.graph.buffers.size());
  forgery.source(0, 0).buffer_offset = 0;
  forgery.graph.buffers.push_back({"CPU_REPACK", 4096, true, true});
  EXPECT_TRUE(is_clean(checked(forgery.save(), "ggml:CPU")));
}

TEST_F(Check, ReportsAnOpThatCrashesAndGoesOn) {
  s.add(ggml_add(s, s.reals({4}), s.reals({4})));
  add_chain();
  Forgery forgery = forged();
  forgery.result(0).type = forgery.source(0, 0).type = forgery.source(0, 1).type = "i32";
  const Report report = checked(forgery.save(), "ggml:CPU");
  EXPECT_TRUE(says(report, 1, "it crashed: "));
  EXPECT_TRUE(says(report, 1, "4 checked, 0 unchecked, 1 wrong"));
}

TEST_F(Check, CountsPoisonAsUnwritten) {
  add_chain();
  Forgery forgery = forged();
  forgery.set_result(0, {1, 2}, std::bit_cast<double>(~std::uint64_t{0}));
  EXPECT_TRUE(says(checked(forgery.save()), 1, "1 never written"));
}

TEST_F(Check, LeavesWhatBlasLacksToTheCpu) {
  if (!has_device("BLAS")) GTEST_SKIP() << "ggml has no BLAS back end";
  s.add(ggml_neg(s, ggml_mul_mat(s, s.reals({64, 32}, GGML_TYPE_Q8_0), s.reals({64, 32}))));
  EXPECT_TRUE(says(checked(recorded(), "ggml:BLAS"), 0, "1 of 1 ops"));
}

TEST_F(Check, PassesVulkanAndReportsWhatItLacks) {
  if (!has_device("Vulkan0")) GTEST_SKIP() << "there is no Vulkan device";
  add_chain();
  ggml_tensor* cache = s.reals({32, 6}, GGML_TYPE_F16);
  s.add({ggml_soft_max(s, s.reals({9, 3})), ggml_add_inplace(s, s.reals({8, 3}), s.reals({8})),
         ggml_cpy(s, s.reals({4, 3}), ggml_view_2d(s, cache, 4, 3, cache->nb[1], 40)),
         ggml_set_rows(s, cache, s.reals({32, 1}), s.listed({1}, GGML_TYPE_I64, {4})),
         ggml_pad_reflect_1d(s, s.reals({5}), 1, 1)});
  const Report report = checked(recorded(), "ggml:Vulkan0");
  EXPECT_TRUE(says(report, 3, "Vulkan0 does not support it"));
  EXPECT_EQ(report.unchecked, 1);
}

// The captures of moshi.cpp.

TEST(MoshiCheck, PassesEveryOpAndFlagsTheWritersQuirks) {
  const std::string folder = EINLOOM_SOURCE_DIR "/tests/data/capture/moshi/";
  EXPECT_TRUE(is_clean(checked(folder + "all_ops.json")));
  EXPECT_TRUE(is_clean(checked(folder + "all_ops.json", "ggml:CPU")));
  EXPECT_TRUE(says(checked(folder + "state_views.json"), 3, "the capture lacks"));
  EXPECT_TRUE(says(checked(folder + "gallocr.json"), 1, "may be stale"));
  std::vector<std::string> wrong;
  for (const inspect::Finding& finding : checked(folder + "quirks.json").findings) {
    wrong.push_back(finding.function.empty() ? finding.op : finding.function);
  }
  EXPECT_EQ(wrong, (std::vector<std::string>{"SUM_ROWS", "SILU", "NEG"}));
}

// Selections.

TEST_F(Check, JudgesOnlyTheChosenNodesAndSaysSo) {
  add_chain();
  Forgery forgery = forged();
  for (const int node : {0, 1, 2}) forgery.result(node).groups = {"layer " + std::to_string(node)};
  forgery.set_result(2, {}, -1);
  const auto run = [&](std::vector<std::string> options) {
    options.insert(options.begin(), {built_program("einloom"), "check", forgery.save()});
    const Finished finished = run_command(options);
    return std::to_string(finished.status) + " " + finished.out + finished.err;
  };
  const auto gives = [](const std::string& text, char status, std::string_view part) {
    return text[0] == status && text.find(part) != std::string::npos
               ? ::testing::AssertionSuccess()
               : ::testing::AssertionFailure() << text;
  };
  const std::string clean = run({"--layers", "0-1", "--graphs", "last"});
  EXPECT_TRUE(gives(clean, '0',
                    "selection was judged: --graphs last --layers 0-1 left out 1 node.\n2 nodes"));
  EXPECT_TRUE(gives(clean, '0', "--device ggml:CPU --graphs last --layers 0-1\n"));
  EXPECT_TRUE(
      gives(run({"--layers", "0,2", "--ops", "SILU,SQR"}), '1', "1 checked, 0 unchecked, 1 wrong"));
  EXPECT_TRUE(gives(run({"--ops", "SILU", "--json"}), '0',
                    R"("left_out":{"options":"--ops SILU","graphs":0,"nodes":2,"unrecorded":0})"));
  EXPECT_TRUE(gives(run({"--json"}), '1', R"("left_out":null)"));
  EXPECT_TRUE(gives(run({"--layers", "0,9"}), '0', "--layers 9 matches no node"));
  EXPECT_TRUE(gives(run({"--layers", "9"}), '2', "--layers 9 matches no node"));
  EXPECT_TRUE(gives(run({"--layers", "0", "--ops", "SQR"}), '2', "matches no node"));
  EXPECT_TRUE(
      gives(run({"--layers", "0-1", "--device", "ggml:CPU"}), '0', "2 ops also ran together"));
}

TEST_F(Check, CountsWhatTheRecordingLeftOutApartFromUncheckedNodes) {
  add_chain();
  Forgery forgery = forged();
  capture::NodeRecord& middle = forgery.graph.nodes[1];
  middle = {middle.tensor, middle.device, NodeState::left_out, {capture::no_value}};
  const std::string path = forgery.save();
  for (const char* device : {"", "ggml:CPU"}) {
    EXPECT_TRUE(says(checked(path, device), 0,
                     "the recording left out 1 node.\n2 nodes in 1 graph: 2 checked, 0 unchecked"));
  }
  EXPECT_TRUE(fails_with([&] { inspect::check(path, {.selection = {.ops = {"SILU"}}}); },
                         {"left out every node"}));
}

TEST_F(Check, GivesTheInputsOfAWrongElementThroughRepeatsAndHalves) {
  s.add({ggml_mul(s, s.listed({4, 2}, f32, {1, 2, 3, 4, 5, 6, 7, 8}), s.listed({2}, f32, {10, 20})),
         ggml_swiglu(s, s.listed({4}, f32, {1, 2, 3, 4})), ggml_sum_rows(s, s.reals({4}))});
  Forgery forgery = forged();
  forgery.set_result(0, {3, 1}, -99);
  forgery.set_result(1, {1}, -99);
  forgery.set_result(2, {}, -99);
  const inspect::Report report = checked(forgery.save());
  EXPECT_EQ(report.findings.at(0).worst_inputs, (std::vector<double>{8, 20}));
  EXPECT_EQ(report.findings.at(1).worst_inputs, (std::vector<double>{2, 4}));
  EXPECT_TRUE(report.findings.at(2).worst_inputs.empty());
}

TEST_F(Check, RecommendsNoTestOfFusionThatCannotWork) {
  add_chain();
  const std::string whole = s.capture(folder / "whole.einloom");
  const inspect::Report chosen = inspect::check(whole, {.selection = {.ops = {"SILU"}}});
  EXPECT_TRUE(chosen.fusion_commands.at(0).ends_with("--device ggml:CPU"));

  Forgery forgery(whole, folder / "by-op.einloom");
  capture::NodeRecord& middle = forgery.graph.nodes[1];
  forgery.result(1).groups.clear();
  middle = {middle.tensor, middle.device, NodeState::left_out, {capture::no_value}};
  const std::string path = forgery.save();
  EXPECT_TRUE(checked(path).fusion_commands.empty());
  EXPECT_TRUE(says(checked(path), 0, "Record again without --ops"));
  EXPECT_TRUE(says(checked(path, "ggml:CPU"), 0, "Record again without --ops"));
  EXPECT_TRUE(says(checked(path, "ggml:CPU"), 0, "No ops ran together"));
}

// The command.

TEST_F(Check, ClaimsOnlyThatOpsAreRightAloneAndGivesTheCommandThatFindsAFusionFault) {
  add_layers(s, 5);
  const std::string einloom = built_program("einloom");
  const std::string path = s.capture(folder / "it's a run.einloom");
  const Finished plain = run_command(with_fault("fused", {einloom, "check", path}));
  EXPECT_EQ(plain.status, 0);
  EXPECT_NE(plain.out.find("Each checked op is right alone"), std::string::npos) << plain.out;
  const std::string_view lead = "\n  einloom";
  const std::size_t start = plain.out.find(lead);
  ASSERT_NE(start, std::string::npos) << plain.out;
  const Finished advised = run_command(with_fault(
      "fused", {"/bin/sh", "-c", "\"$0\"" + plain.out.substr(start + lead.size()), einloom}));
  EXPECT_EQ(advised.status, 1) << advised.err;
  EXPECT_NE(advised.out.find("are fused"), std::string::npos) << advised.out;
  EXPECT_TRUE(checked(path, "ggml:CPU").fusion_commands.empty());
}

TEST_F(Check, CommandGivesTheStatusAndOneJsonObject) {
  add_chain();
  Forgery forgery = forged();
  const auto run = [&](std::vector<std::string> options) {
    options.insert(options.begin(), {built_program("einloom"), "check", forgery.save()});
    return run_command(options);
  };
  const Finished clean = run({"--json", "--device", "ggml:CPU", "--graphs", "0"});
  EXPECT_EQ(clean.status, 0) << clean.err;
  EXPECT_TRUE(clean.out.starts_with(
      R"({"graphs":1,"nodes":3,"checked":3,"unchecked":0,"wrong":0,"first_wrong":null,)"));
  forgery.set_result(2, {}, -1);
  const Finished wrong = run({"--json"});
  EXPECT_EQ(wrong.status, 1);
  EXPECT_NE(wrong.out.find(R"("first_wrong":{"graph":0,"node":2,"op":"SQR",)"), std::string::npos);
  forgery.graph.nodes[2].output = capture::no_value;
  EXPECT_EQ(run({}).status, 3);
  EXPECT_EQ(run({"--graphs", "7"}).status, 2);
}

TEST_F(Check, RefusesUnknownDevicesAndOtherFiles) {
  add_chain();
  const std::string path = recorded();
  EXPECT_TRUE(fails_with([&] { checked(path, "ggml:Abacus"); }, {"\"Abacus\"", "ggml:CPU"}));
  EXPECT_TRUE(fails_with([&] { checked(path, "cpu"); }, {"ggml's devices"}));
  EXPECT_TRUE(fails_with([&] { checked(write_file(folder / "notes", "hello")); }, {"notes"}));
}

}  // namespace
}  // namespace einloom::testing
