// Captures of other versions of ggml.
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>
#include <set>

#include "faults.h"
#include "ggml_ops/linked.h"
#include "inspect/check.h"
#include "inspect/replay/libraries.h"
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

class OtherGgml : public ::testing::Test {
 protected:
  /// Layers that another build of ggml is said to have recorded.
  OtherGgml() {
    Scene s;
    add_layers(s, 5);
    Forgery forgery(s.capture(folder / "own.einloom"), path);
    forgery.graph.ggml_commit = "f00ba4";
    forgery.save();
  }

  /// A folder of ggml's libraries, with subjects/faulty_ggml.cpp before its CPU back end.
  std::string faulty_build() const {
    namespace fs = std::filesystem;
    const fs::path libraries = folder / "their build/lib";
    fs::create_directories(libraries);
    for (const fs::path library : inspect::ggml_libraries(EINLOOM_GGML_LIBRARIES))
      fs::create_symlink(library, libraries / (library.filename().string() + ".0"));
    fs::create_symlink(EINLOOM_FAULTY_GGML, libraries / "libggml-added.so.0");
    return libraries.parent_path();
  }

  static Finished einloom(std::vector<std::string> words, const std::string& fault = "") {
    words.insert(words.begin(),
                 {"/usr/bin/env", "PLANTED_FAULT=" + fault, built_program("einloom")});
    return run_command(words);
  }

  static ::testing::AssertionResult ends(const Finished& run, int status, std::string_view part) {
    if (run.status == status && (run.out + run.err).find(part) != std::string::npos)
      return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "status " << run.status << "\n" << run.out << run.err;
  }

  const TemporaryFolder folder;
  const std::string path = folder / "run.einloom";
};

TEST_F(OtherGgml, IsNotReplayedUntilOneIsChosen) {
  EXPECT_TRUE(ends(einloom({"check", path}), 0, "--device ggml:CPU --ggml DIR"));
  EXPECT_TRUE(ends(einloom({"check", path, "--device", "ggml:CPU"}), 2, "(commit f00ba4)"));
  EXPECT_TRUE(ends(einloom({"profile", path}), 2, "Add --ggml DIR"));
  EXPECT_TRUE(ends(einloom({"export", path, "-o", folder / "trace.json"}), 2, "Add --ggml DIR"));
  EXPECT_TRUE(ends(einloom({"check", path, "--device", "ggml:CPU", "--ggml", "own"}), 0,
                   std::string("replayed with ggml ") + ggml_version()));
  EXPECT_TRUE(ends(einloom({"check", path, "--ggml", folder / "nowhere"}), 2, "no libggml-base"));

  Forgery wrong(path, folder / "wrong.einloom");
  wrong.plant_error(0, 0);
  EXPECT_TRUE(ends(einloom({"reduce", wrong.save(), "-o", folder / "bug"}), 2, "Add --ggml DIR"));
  EXPECT_FALSE(std::filesystem::exists(folder / "bug"));
}

TEST_F(OtherGgml, IsToldByItsLibrariesIfItHasEinloomsVersion) {
  Forgery patched(folder / "own.einloom", folder / "patched.einloom");
  patched.graph.libraries.back() = {"libggml-cpu.so.0", "c0ffee0123456789"};
  const std::string capture = patched.save();
  EXPECT_TRUE(ends(einloom({"profile", capture}), 2, "[libggml-cpu c0ffee01], but einloom has"));
  EXPECT_TRUE(ends(einloom({"check", capture, "--device", "ggml:CPU", "--ggml", faulty_build()}), 0,
                   "[libfaulty-ggml "));

  Forgery older(folder / "own.einloom", folder / "older.einloom");
  older.graph.libraries.clear();
  EXPECT_TRUE(ends(einloom({"check", older.save(), "--device", "ggml:CPU"}), 0, "0 wrong"));
}

TEST_F(OtherGgml, HasAPageWithoutTimes) {
  ASSERT_TRUE(ends(einloom({"view", path, "-o", folder / "run.html"}), 0, "0 unchecked, 0 wrong"));
  const std::string page = read_file(folder / "run.html");
  EXPECT_EQ(page.find("\"seconds\":"), std::string::npos);
  EXPECT_NE(page.find("there are no times"), std::string::npos);
  EXPECT_NE(page.find(R"("parameters":"eps=1e-05")"), std::string::npos);
}

TEST_F(OtherGgml, HasItsFusionFaultFoundAndReduced) {
  const std::string theirs = faulty_build();
  const auto check = [&](const std::string& capture, const std::string& ggml) {
    return einloom({"check", capture, "--device", "ggml:CPU", "--ggml", ggml}, "fused");
  };
  EXPECT_TRUE(ends(check(path, theirs), 1, "are fused"));
  EXPECT_TRUE(ends(check(path, EINLOOM_GGML_LIBRARIES), 0, "0 unchecked, 0 wrong"));
  EXPECT_TRUE(
      ends(einloom({"reduce", path, "--device", "ggml:CPU", "--ggml", theirs, "-o", folder / "bug"},
                   "fused"),
           1, "to 2 nodes"));
  EXPECT_TRUE(ends(check(folder / "bug/repro.einloom", theirs), 1, "are fused"));
  EXPECT_TRUE(ends(einloom({"check", path, "--device", "ggml:Abacus", "--ggml", theirs}), 2,
                   "no device \"Abacus\""));
}

TEST_F(OtherGgml, IsSaidNotToHaveRunWithoutADevice) {
  EXPECT_TRUE(ends(einloom({"check", path, "--ggml", "own"}), 0, "nothing was replayed"));
  EXPECT_FALSE(ends(einloom({"check", path, "--ggml", "own", "--device", "ggml:CPU"}), 0,
                    "nothing was replayed"));
}

TEST_F(OtherGgml, KeepsAConfirmedReproducerWhenAFixedBuildLacksTheFault) {
  const std::string bug = folder / "bug";
  Forgery forgery(path, folder / "wrong.einloom");
  forgery.plant_error(0, 0);
  const std::vector<std::string> on_fixed = {"reduce", forgery.save(), "--ggml", "own", "-o", bug};
  for (int run = 0; run < 2; ++run)  // an unconfirmed one may be replaced
    EXPECT_TRUE(ends(einloom(on_fixed), 1, "are not the recorded ones"));
  ASSERT_TRUE(
      ends(einloom({"reduce", path, "--device", "ggml:CPU", "--ggml", faulty_build(), "-o", bug},
                   "SCALE"),
           1, "Reduced from"));
  const auto files = [&] {
    return read_file(bug + "/repro.cpp") + read_file(bug + "/repro.einloom") +
           read_file(bug + "/summary.md");
  };
  const std::string confirmed = files();
  EXPECT_TRUE(ends(einloom(on_fixed), 2, "is kept"));
  EXPECT_TRUE(files() == confirmed);
}

TEST_F(OtherGgml, HasBadArgumentsNamed) {
  const std::string prefix = faulty_build();
  std::filesystem::create_directory(prefix + "/bin");
  EXPECT_TRUE(ends(einloom({"check", path, "--ggml", prefix + "/bin"}), 2,
                   "Try --ggml \"" + prefix + "/lib\""));
  const Finished unknown = einloom({"check", path, "--devise"});
  EXPECT_TRUE(ends(unknown, 2, "--devise\n`einloom check --help`"));
}

TEST_F(OtherGgml, HasASelectionProfiled) {
  Forgery forgery(folder / "own.einloom", folder / "layers.einloom");
  for (int node = 0; node < std::ssize(forgery.graph.nodes); ++node)
    forgery.result(node).groups = {"layer " + std::to_string(node / 10)};
  const std::string layers = forgery.save();
  const auto profile = nlohmann::json::parse(
      einloom({"profile", layers, "--layers", "0", "--ops", "SCALE", "--json"}).out);
  ASSERT_EQ(profile["kernels"].size(), 1);
  EXPECT_EQ(profile["kernels"][0]["op"], "SCALE");
  EXPECT_TRUE(ends(einloom({"profile", layers, "--layers", "99"}), 2, "matches no node"));
  const Finished brief = einloom({"profile", layers, "--layers", "0-4", "--top", "2"});
  EXPECT_TRUE(ends(brief, 0, "  (3 more)\n"));
  EXPECT_TRUE(ends(brief, 0, "Each op ran alone"));
}

TEST_F(OtherGgml, IsNeverBlamedForWhatAnOlderOneLacks) {
  const Finished run =
      einloom({"check", newest_capture, "--device", "ggml:CPU", "--ggml", "own", "--json"});
  const auto report = nlohmann::json::parse(run.out);
  EXPECT_EQ(report["wrong"], 0) << run.out;
  EXPECT_EQ(report["unchecked"] == 0, ggml_ops::linked_version() >= ggml_ops::newest_known);
}

TEST_F(OtherGgml, IsAskedForWhenOnlyItCanDecodeAnExport) {
  const Finished run = einloom({"export", newest_capture, "-o", folder / "all.safetensors"});
  const bool is_known = ggml_ops::linked_version() >= ggml_ops::newest_known;
  EXPECT_TRUE(is_known || ends(run, 2, "without a --ggml DIR")) << run.err;
}

TEST_F(OtherGgml, IsProfiledAgainstAnother) {
  const Finished run = einloom(
      {"profile", path, "--ggml", "own", "--ggml", faulty_build(), "--repeats", "1", "--json"},
      "SOFT_MAX");
  ASSERT_EQ(run.status, 0) << run.err;
  const auto profile = nlohmann::json::parse(run.out);
  const capture::GraphRecord graph = capture::Reader(path).graph(0);
  std::int64_t nodes = 0;
  for (const auto& kernel : profile["kernels"]) {
    nodes += kernel["count"].get<int>();
    EXPECT_EQ(kernel["bits_differ"], kernel["op"] == "SOFT_MAX") << kernel;
    EXPECT_EQ(kernel["seconds"].size(), 2);
  }
  EXPECT_EQ(nodes, std::ranges::count_if(graph.nodes, [&](const capture::NodeRecord& node) {
              return !computes_nothing(graph.tensors[node.tensor]);
            }));
  EXPECT_EQ(profile["groups"][0]["nodes"], nodes);
}

TEST_F(OtherGgml, HasTheWorkOfItsKernelsCounted) {
  Scene s;
  ggml_tensor* rows = ggml_get_rows(s, s.reals({32, 100}), s.listed({3}, i32, {7, 9, 7}));
  s.add(ggml_mul_mat(s, s.reals({32, 5}, GGML_TYPE_Q8_0), rows));
  const std::string small = s.capture(folder / "small.einloom");
  const auto profile = nlohmann::json::parse(einloom({"profile", small, "--json"}).out);
  ASSERT_EQ(profile["kernels"].size(), 2);
  for (const auto& kernel : profile["kernels"]) {
    const bool is_product = kernel["op"] == "MUL_MAT";
    EXPECT_EQ(kernel["operations"], is_product ? 2 * 32 * 5 * 3 : 0);
    EXPECT_EQ(kernel["bytes"], is_product ? 34 * 5 + 128 * 3 + 4 * 15 : 128 * 2 + 4 * 3 + 128 * 3);
  }
  EXPECT_TRUE(ends(einloom({"profile", small}), 0, "MUL_MAT f32[5 3] of q8_0[32 5], f32[32 3]"));
}

TEST(LoadedGgml, IsRefusedByNameIfItsOpsHaveOtherNumbers) {
  const std::string preload = "LD_PRELOAD=" EINLOOM_RENUMBERED_GGML;
  const Finished info =
      run_command({"/usr/bin/env", preload, built_program("einloom"), "info", newest_capture});
  EXPECT_EQ(info.status, 2);
  EXPECT_EQ(info.out, "");
  for (const char* part : {"libggml-base", ggml_version(), "make LLAMA_CPP=DIR"})
    EXPECT_NE(info.err.find(part), std::string::npos) << info.err;
}

}  // namespace
}  // namespace einloom::testing
