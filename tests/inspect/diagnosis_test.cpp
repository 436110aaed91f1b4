// Whole-graph replay, and what `check --device` says of each kind of fault.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "faults.h"
#include "inspect/check.h"
#include "inspect/replay/layout.h"
#include "inspect/runs/examiner.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

using inspect::Report;
using Texts = std::vector<std::string>;

Texts server() { return {built_program("einloom"), "serve-replays"}; }

Texts causes_of(const Report& report) {
  Texts texts;
  if (report.findings.empty()) return {"nothing is wrong"};
  for (const inspect::Cause& cause : report.findings[0].causes) texts.push_back(cause.text);
  return texts;
}

class Diagnosis : public ::testing::Test {
 protected:
  const std::string& layers(std::int64_t tokens = 5) {
    add_layers(s, tokens);
    s.capture(path);
    return path;
  }

  Report checked(const std::string& fault, inspect::CheckOptions options = {}) const {
    if (options.device.empty()) options.device = "ggml:CPU";
    options.replay_server = fault.empty() ? server() : with_fault(fault, server());
    return inspect::check(path, options);
  }

  /// Judges each short run in each way, which a search of a healthy graph has no reason to do.
  void expect_every_run_right(const std::string& device) const {
    const capture::Reader reader(path);
    const capture::GraphRecord graph = reader.graph(0);
    inspect::Replayer replayer(server(), device, 600);
    inspect::Workers workers;
    inspect::Examiner examiner(replayer, workers);
    std::vector<int> nodes(14);
    for (int first = 0; first < std::ssize(graph.nodes) / 2; ++first) {
      std::iota(nodes.begin(), nodes.end(), first);
      for (const std::size_t count : {3, 14}) {
        const inspect::Excerpt excerpt = inspect::cut(reader, graph, std::span(nodes).first(count));
        EXPECT_TRUE(examiner.passes(excerpt, {.fused = true, .reuses_memory = true}))
            << count << " from " << first;
        EXPECT_TRUE(examiner.passes(excerpt, {.fused = true})) << count << " from " << first;
      }
    }
  }

  const TemporaryFolder folder;
  const std::string path = folder / "run.einloom";
  Scene s;
};

// Healthy graphs.

TEST_F(Diagnosis, ValuesThatFusionNeverWritesAreNoErrors) {
  layers();
  for (const char* fault : {"", "none"}) {
    const Report report = checked(fault);
    EXPECT_EQ(report.exit_status(), 0) << to_text(report);
    EXPECT_EQ(report.together, report.comparable);
  }
  expect_every_run_right("CPU");
}

TEST_F(Diagnosis, VulkansFusionsAreNoErrors) {
  if (!has_device("Vulkan0")) GTEST_SKIP() << "there is no Vulkan device";
  layers(1);
  const Report report = checked("", {.device = "ggml:Vulkan0"});
  EXPECT_EQ(report.exit_status(), 0) << to_text(report);
  EXPECT_GT(report.together, 50);
  expect_every_run_right("Vulkan0");
}

TEST_F(Diagnosis, EveryOpIsRightInReusedMemoryButRmsNormBack) {
  for (const OpFamily& family : op_families()) {
    Scene scene;
    family.build(scene);
    scene.reuse_memory();
    scene.capture(path);
    for (const inspect::Finding& finding : checked("").findings)
      EXPECT_EQ(finding.op, "RMS_NORM_BACK") << to_text(finding);
  }
}

TEST_F(Diagnosis, FollowsResultsThatAreOverwrittenInPlace) {
  ggml_tensor* x = ggml_mul_mat(s, s.reals({32, 8}, GGML_TYPE_Q8_0), s.reals({32, 6}));
  x = ggml_relu_inplace(s, ggml_scale_inplace(s, ggml_add_inplace(s, x, s.reals({8})), 3));
  s.add(ggml_mul(s, ggml_rms_norm(s, x, 1e-5F), s.positives({8})));
  s.add(ggml_neg_inplace(s, ggml_round_inplace(s, ggml_exp(s, s.reals({99})))));
  s.capture(path);
  EXPECT_EQ(checked("").exit_status(), 0);
  EXPECT_EQ(checked("fused").wrong, 1);
}

// Planted faults.

TEST_F(Diagnosis, WrongOnlyWhenFused) {
  const int norm = node_named(layers(), "norm");
  EXPECT_EQ(checked("fused", {.alone = true}).exit_status(), 0);
  const Report report = checked("fused");
  EXPECT_EQ(causes_of(report),
            Texts{fmt::format("only when nodes {} and {} are fused", norm, norm + 1)});
  EXPECT_NE(to_text(report).find("  run      RMS_NORM + MUL\n"), std::string::npos);
  EXPECT_EQ(report.wrong, 9);  // one for each norm
  EXPECT_EQ(report.findings.at(0).node, norm + 1);
  EXPECT_EQ(report.findings[0].run, (std::vector{norm, norm + 1}));
}

TEST_F(Diagnosis, WrongOnlyUnderOverlap) {
  const int residual = node_named(layers(), "residual");
  const Report report = checked("overlap");
  EXPECT_EQ(causes_of(report), Texts{"only when the output overlaps input 0"});
  EXPECT_EQ(report.findings.at(0).run, std::vector{residual});
}

TEST_F(Diagnosis, WrongOnlyWhenFusedAndUnderOverlap) {
  const int last = static_cast<int>(capture::Reader(layers()).graph(0).nodes.size()) - 1;
  const Report report = checked("fused overlap");
  ASSERT_GT(report.wrong, 0);
  EXPECT_EQ(report.findings.back().node, last);
  const int norm = report.findings[0].run[0];
  EXPECT_EQ(causes_of(report),
            (Texts{fmt::format("only when nodes {} and {} are fused", norm, norm + 1),
                   fmt::format("only when the output of node {} overlaps input 0 of node {}",
                               norm + 1, norm)}));
}

TEST_F(Diagnosis, WrongOnlyFrom64Columns) {
  const int query = node_named(layers(70), "query");
  const Report report = checked("columns");
  EXPECT_EQ(causes_of(report), Texts{"only from 64 columns (ne[1] of the output)"});
  EXPECT_EQ(report.findings.at(0).node, query);
}

TEST_F(Diagnosis, UnwrittenOutputs) {
  layers();
  EXPECT_EQ(causes_of(checked("unwritten")),
            Texts{"unwritten outputs: 5 of 50 elements keep what the memory held before"});
}

TEST_F(Diagnosis, UnwrittenOnlyWhenFused) {
  const int norm = node_named(layers(), "norm");
  EXPECT_EQ(causes_of(checked("fused unwritten")),
            (Texts{fmt::format("only when nodes {} and {} are fused", norm, norm + 1),
                   "unwritten outputs: 1 of 320 elements keep what the memory held before"}));
}

TEST_F(Diagnosis, F16Overflow) {
  s.add(ggml_mul_mat(s, s.listed({32, 4}, GGML_TYPE_F16, {2, 1}), s.listed({32, 3}, f32, {5000})));
  s.capture(path);
  for (const char* fault : {"overflow", "saturation"}) {
    EXPECT_EQ(causes_of(checked(fault)), Texts{"f16 overflow: values reach 2.4e+05, past 65504; it "
                                               "passes with input 1 scaled by 2^-2"});
  }
}

TEST_F(Diagnosis, TheCpusOwnF16OverflowOfActivations) {
  const ggml_tensor* product = s.add(ggml_mul_mat(s, s.reals({32, 4}, GGML_TYPE_F16, 0.001, 0.002),
                                                  s.listed({32, 3}, f32, {1e5, 1, 2})));
  s.capture(path);
  const bool keeps_f32 = std::isfinite(*static_cast<float*>(product->data));  // as ggml 1.0 does
  EXPECT_EQ(causes_of(checked("")),
            Texts{keeps_f32 ? "nothing is wrong"
                            : "f16 overflow: values reach 1e+05, past 65504; it passes with input "
                              "1 scaled by 2^-1"});
}

TEST_F(Diagnosis, F16OverflowOfAPartialSum) {
  s.add(ggml_mul_mat(s, s.listed({4}, f32, {200, 200, -200, -200}), s.listed({4}, f32, {300})));
  s.capture(path);
  EXPECT_EQ(causes_of(checked("f16 sums")),
            Texts{"f16 overflow: sums can grow past 65504; it passes with input 1 scaled by 2^-1"});
}

TEST_F(Diagnosis, AFaultOfOneValueIsNeitherOfSizeNorAnOverflow) {
  s.add(ggml_mul_mat(s, s.listed({1}, f32, {1}), s.listed({1, 7}, f32, {1, 2, 3, 4, 1234, 6, 7})));
  s.capture(path);
  EXPECT_EQ(causes_of(checked("one value")), Texts());
}

TEST_F(Diagnosis, ThePlaceOfABadValueIsNoSize) {
  for (const int place : {3, 90, 127}) {
    Scene scene;
    std::vector<double> gates(256, 1);
    gates[128 + place] = -12;
    scene.add(ggml_swiglu_split(scene, scene.listed({128, 2}, f32, gates),
                                scene.listed({128, 2}, f32, {2.5})));
    scene.capture(path);
    const Report report = checked("large gate");
    EXPECT_EQ(causes_of(report), Texts{"only on some values: it fails on 16 columns (ne[0] of the "
                                       "output), and passes on as many others"});
    EXPECT_NE(to_text(report).find("  inputs   -12, 2.5\n"), std::string::npos) << to_text(report);
  }
}

TEST_F(Diagnosis, ACrashIsNarrowedToo) {
  const int norm = node_named(layers(), "norm");
  const Report fused = checked("fused crash");
  EXPECT_EQ(causes_of(fused),
            Texts{fmt::format("only when nodes {} and {} are fused", norm, norm + 1)});
  EXPECT_EQ(fused.findings.at(0).symptom, inspect::Symptom::crash);
  EXPECT_NE(fused.findings[0].reason.find("no fused kernel"), std::string::npos);
}

TEST_F(Diagnosis, AHangIsAFindingAndTheCheckGoesOn) {
  s.add(ggml_neg(s, ggml_soft_max(s, s.reals({4}))));
  s.capture(path);
  const Report report = checked("hang", {.time_limit = 2});
  EXPECT_EQ(report.checked, 2);
  ASSERT_EQ(report.wrong, 1);
  EXPECT_EQ(report.findings[0].symptom, inspect::Symptom::hang);
  EXPECT_EQ(report.findings[0].reason, "it hung: it had not ended after 2 s");
}

// Limits.

TEST_F(Diagnosis, DividesAGraphThatTakesTooMuchMemory) {
  ggml_tensor* x = s.reals({1024, 128});
  for (int i = 0; i < 3; ++i)
    x = ggml_mul(s, ggml_rms_norm(s, ggml_neg(s, x), 1e-5F), s.positives({1024}));
  s.add(x);
  s.capture(path);
  const Report report = checked("fused", {.most_mebibytes = 1});
  EXPECT_EQ(report.wrong, 3);
  EXPECT_NE(report.notes.at(0).find("in several runs"), std::string::npos);
}

TEST_F(Diagnosis, LoadsOnlyTheViewedPartOfAHugeLeaf) {
  s.add(ggml_neg(s, ggml_sqr(s, ggml_view_1d(s, s.reals({8}), 4, 0))));
  Forgery forgery(s.capture(folder / "sound.einloom"), path);
  capture::TensorRecord& leaf = forgery.source(0, 0);
  leaf.ne[1] = std::int64_t{1} << 30;
  leaf.buffer = capture::none;
  forgery.save();
  const Report report = checked("");
  EXPECT_EQ(report.exit_status(), 0);
  EXPECT_EQ(report.together, 2);
}

TEST_F(Diagnosis, NeverGivesGgmlAnIndexThatItHasNotSeen) {
  ggml_tensor* places = ggml_cast(s, s.listed({2}, f32, {1, 2}), i32);
  s.add(ggml_get_rows(s, s.reals({8, 5}), places));
  Forgery forgery(s.capture(folder / "sound.einloom"), path);
  forgery.set_source(0, 0, {}, 2e9);  // the recorded indices of the next node stay sound
  forgery.save();
  EXPECT_EQ(checked("").exit_status(), 0);
}

TEST_F(Diagnosis, TheLayoutKeepsOverlapsAndLeavesOutUnusedMemory) {
  s.add(ggml_sqr(s, ggml_neg(s, s.reals({8}))));
  Forgery forgery(s.capture(folder / "sound.einloom"), path);
  forgery.graph.buffers[0].size = std::int64_t{1} << 50;
  forgery.result(0).buffer_offset = forgery.result(1).buffer_offset = std::int64_t{1} << 49;
  const capture::Reader reader(forgery.save());
  const inspect::MemoryLayout layout =
      recorded_layout(inspect::cut(reader, reader.graph(0), std::array{0, 1}), "Vulkan0");
  EXPECT_EQ(layout.block_sizes, std::vector<std::int64_t>{512});
  EXPECT_EQ(layout.placements.at(1).offset, 256);
  EXPECT_EQ(layout.placements.at(2).offset, 256);
}

// The command.

TEST_F(Diagnosis, CommandGivesTheCauseInTextAndJson) {
  const Texts command =
      with_fault("overlap", {built_program("einloom"), "check", layers(), "--device", "ggml:CPU"});
  const Finished text = run_command(command);
  EXPECT_EQ(text.status, 1);
  EXPECT_NE(text.out.find("  cause    only when the output overlaps input 0\n"), std::string::npos);
  Texts asking = command;
  asking.emplace_back("--json");
  const nlohmann::json first = nlohmann::json::parse(run_command(asking).out)["first_wrong"];
  EXPECT_EQ(first["causes"][0]["kind"], "overlap");
  EXPECT_EQ(first["reuses_memory"], true);
  EXPECT_EQ(first["fused"], false);
  asking.emplace_back("--time-limit=0");
  EXPECT_EQ(run_command(asking).status, 2);
}

TEST_F(Diagnosis, AnUnsupportedOpIsAFindingButNoWrongValue) {
  s.add(ggml_set_name(ggml_out_prod(s, s.reals({8, 3}), s.reals({4, 3})), "outer"));
  Forgery forgery(s.capture(folder / "sound.einloom"), path);
  forgery.source(0, 0).type = "bf16";  // which the CPU declines for this op
  forgery.source(0, 0).block_bytes = 2;
  forgery.source(0, 0).nb[0] = 2;
  forgery.source(0, 0).nb[1] = 40;  // so that it spans the same bytes
  forgery.result(0).groups = {"layer 3"};
  forgery.result(0).stack = static_cast<int>(forgery.graph.stacks.size());
  forgery.graph.stacks.push_back({{.file = "model.cpp", .line = 41}});
  Texts command = {built_program("einloom"), "check", forgery.save(), "--device", "ggml:CPU"};
  const Finished text = run_command(command);
  EXPECT_EQ(text.status, 3);
  EXPECT_TRUE(
      text.out.starts_with("Unsupported op: graph 0, node 0: OUT_PROD \"outer\"\n  site     "
                           "model.cpp:41\n  group    layer 3\n"))
      << text.out << text.err;
  command.emplace_back("--json");
  const nlohmann::json report = nlohmann::json::parse(run_command(command).out);
  EXPECT_EQ(report["first_wrong"], nullptr);
  EXPECT_EQ(report["unsupported"], 1);
  for (const auto& [key, value] : {std::pair{"symptom", "unsupported"},
                                   {"op", "OUT_PROD"},
                                   {"name", "outer"},
                                   {"group", "layer 3"},
                                   {"site", "model.cpp:41"}}) {
    EXPECT_EQ(report["findings"][0][key], value);
  }
}

}  // namespace
}  // namespace einloom::testing
