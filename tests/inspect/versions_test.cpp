// Captures of other versions of ggml.
#include <gtest/gtest.h>

#include <set>

#include "faults.h"
#include "inspect/check.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

/// Of tests/data/capture/newer_ops.c. Graph 1 has the types that only a newer ggml decodes.
const std::string newest_capture = EINLOOM_SOURCE_DIR "/tests/data/capture/ggml-1.0.einloom";

inspect::Report first_graph_of(const std::string& path) {
  return inspect::check(path, {.graphs = "0"});
}

TEST(NewerGgml, HasEveryNewOpJudgedRight) {
  const inspect::Report report = first_graph_of(newest_capture);
  EXPECT_EQ(report.exit_status(), 0) << to_text(report);
  EXPECT_EQ(report.checked, 27);
}

TEST(NewerGgml, HasAnErrorFoundInEveryNewOp) {
  const TemporaryFolder folder;
  Forgery forgery(newest_capture, folder / "forged.einloom");
  std::set<int> missed;
  for (int node = 0; node < std::ssize(forgery.graph.nodes); ++node) {
    if (computes_nothing(forgery.result(node))) continue;
    missed.insert(node);
    if (forgery.result(node).name == "spare slots") {
      forgery.set_result(node, {}, 100);
    } else {
      forgery.plant_error(node, node);
    }
  }
  for (const inspect::Finding& finding : first_graph_of(forgery.save()).findings)
    missed.erase(finding.node);
  EXPECT_EQ(missed, std::set<int>());
}

TEST(NewerGgml, HasSinkhornsRoundsJudgedTightly) {
  const TemporaryFolder folder;
  Forgery forgery(newest_capture, folder / "forged.einloom");
  --forgery.result(node_named(newest_capture, "mixing")).op_params[1];
  EXPECT_EQ(first_graph_of(forgery.save()).wrong, 1);
}

TEST(NewerGgml, LeavesAttentionUncheckedThatBreaksItsPromise) {
  const TemporaryFolder folder;
  Forgery forgery(newest_capture, folder / "forged.einloom");
  --forgery.result(node_named(newest_capture, "sparse")).op_params[4];
  const inspect::Report report = first_graph_of(forgery.save());
  ASSERT_EQ(report.unchecked, 1);
  EXPECT_EQ(report.unchecked_kinds[0].first.name, "sparse");
}

TEST(NewerGgml, GivesNoMeaningToItsParametersInAnOlderOne) {
  const TemporaryFolder folder;
  Forgery forgery(newest_capture, folder / "forged.einloom");
  forgery.graph.ggml_version = "0.12.0";
  const inspect::Report report = first_graph_of(forgery.save());
  EXPECT_EQ(report.unchecked, 12) << to_text(report);
  ASSERT_EQ(report.wrong, 1);
  EXPECT_EQ(report.findings[0].symptom, inspect::Symptom::stray_index);  // ADD_ID's -1
}

TEST(NewerGgml, HasItsParametersListedByName) {
  const Finished info = run_command({built_program("einloom"), "info", newest_capture, "--nodes"});
  for (const char* part : {"n_dims=24 mode=neox no_truncate=yes n_ctx_orig=512 freq_base=10000",
                           "precision=f32 source_precision=q8", "eps=0.001 n_iter=20"}) {
    EXPECT_NE(info.out.find(part), std::string::npos) << info.out;
  }
}

TEST(LoadedGgml, IsRefusedByNameIfItsOpsHaveOtherNumbers) {
  const Finished info = run_command({"/usr/bin/env", "LD_PRELOAD=" EINLOOM_RENUMBERED_GGML,
                                     built_program("einloom"), "info", newest_capture});
  EXPECT_EQ(info.status, 2);
  EXPECT_EQ(info.out, "");
  for (const char* part : {"libggml-base", ggml_version(), "make LLAMA_CPP=DIR"})
    EXPECT_NE(info.err.find(part), std::string::npos) << info.err;
}

}  // namespace
}  // namespace einloom::testing
