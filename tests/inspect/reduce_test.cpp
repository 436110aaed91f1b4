#include "inspect/reduce/reduce.h"

#include <gtest/gtest.h>

#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "faults.h"
#include "support/errors.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

using inspect::Reduction;
using Texts = std::vector<std::string>;

/// Shows lavapipe's faulty matrix products, which the tests' environment switches off.
Texts with_cooperative_matrices(Texts command) {
  command.insert(command.begin(), {"/usr/bin/env", "-u", "GGML_VK_DISABLE_COOPMAT"});
  return command;
}

class Reduce : public ::testing::Test {
 protected:
  static Texts server() { return {built_program("einloom"), "serve-replays"}; }

  Reduction reduced(inspect::CheckOptions options = {}, std::optional<int> node = {}) const {
    if (options.replay_server.empty()) options.replay_server = server();
    return inspect::reduce(path, {std::move(options), node, out});
  }

  Reduction reduced_with(const std::string& fault, std::optional<int> node = {}) const {
    return reduced({.device = "ggml:CPU", .replay_server = with_fault(fault, server())}, node);
  }

  /// Against ggml alone. Returns the program.
  std::string compiled() const {
    const std::string libraries = EINLOOM_GGML_LIBRARIES;
    const Finished compiler =
        run_command({EINLOOM_CXX_COMPILER, "-std=c++17", "-Wall", "-Wextra", "-Werror", "-I",
                     EINLOOM_GGML_HEADERS, out + "/repro.cpp", "-L" + libraries,
                     "-Wl,-rpath," + libraries, "-lggml", "-lggml-base", "-o", folder / "repro"});
    EXPECT_EQ(compiler.status, 0) << compiler.err;
    return folder / "repro";
  }

  int replay_status(const Texts& replay_server, const std::string& device = "ggml:CPU") const {
    return inspect::check(out + "/repro.einloom",
                          {.device = device, .replay_server = replay_server})
        .exit_status();
  }

  void expect_shown_only_with(const std::string& fault, int status = 1) const {
    const std::string program = compiled();
    EXPECT_EQ(run_command(with_fault(fault, {program})).status, status);
    const Finished healthy = run_command({program});
    EXPECT_EQ(healthy.status, 0) << healthy.out << healthy.err;
    EXPECT_EQ(replay_status(with_fault(fault, server())), 1);
    EXPECT_EQ(replay_status(server()), 0);
    EXPECT_EQ(replay_status(server(), ""), 1);  // it holds the wrong result
  }

  std::uintmax_t bytes_written() const {
    std::uintmax_t bytes = 0;
    for (const auto& file : std::filesystem::directory_iterator(out)) bytes += file.file_size();
    return bytes;
  }

  void record_layers(std::int64_t tokens = 5) {
    add_layers(s, tokens);
    s.capture(path);
  }

  const TemporaryFolder folder;
  const std::string path = folder / "run.einloom";
  const std::string out = folder / "new/bug";
  Scene s;
};

// Real faults.

TEST_F(Reduce, RmsNormBackOverItsGradient) {
  s.add(ggml_rms_norm_back(s, ggml_neg(s, s.reals({256, 300})), s.reals({256, 300}), 1e-5F));
  s.reuse_memory();
  s.capture(path);
  const Reduction reduction = reduced();
  ASSERT_EQ(reduction.finding.has_value(), rms_norm_back_needs_own_memory());
  if (!reduction.finding) return;
  ASSERT_EQ(reduction.obstacle, "");
  EXPECT_EQ(reduction.finding->causes.at(0).text, "only when the output overlaps input 0");
  EXPECT_LT(bytes_written(), 100'000);
  const std::string program = compiled();
  EXPECT_EQ(run_command({program}).status, 1);
  EXPECT_EQ(run_command(with_fault("mended RMS_NORM_BACK", {program})).status, 0);
  EXPECT_EQ(run_command({program, "Abacus"}).status, 2);
  EXPECT_EQ(replay_status(server()), 1);
}

TEST_F(Reduce, LavapipesMatrixProduct) {
  if (!has_device("Vulkan0")) GTEST_SKIP() << "there is no Vulkan device";
  s.add(ggml_mul_mat(s, s.reals({256, 256}, GGML_TYPE_F16), s.reals({256, 68})));
  s.capture(path);
  const Reduction reduction =
      reduced({.device = "ggml:Vulkan0", .replay_server = with_cooperative_matrices(server())});
  if (!reduction.finding) GTEST_SKIP() << "this driver does not have the fault";
  ASSERT_EQ(reduction.obstacle, "");
  EXPECT_LT(bytes_written(), 100'000);
  const std::string program = compiled();
  EXPECT_EQ(run_command(with_cooperative_matrices({program})).status, 1);
  EXPECT_EQ(run_command({"/usr/bin/env", "GGML_VK_DISABLE_COOPMAT=1", program}).status, 0);
  EXPECT_EQ(run_command({program, "CPU"}).status, 0);
}

// Planted faults.

TEST_F(Reduce, KeepsTheNodesThatAreFused) {
  record_layers();
  const Reduction reduction = reduced_with("fused overlap");
  EXPECT_EQ(reduction.after.nodes, 2);
  EXPECT_EQ(reduction.reduced.result, "f32[1]");
  const std::string summary = read_file(out + "/summary.md");
  EXPECT_TRUE(
      summary.starts_with("# `MUL` gives wrong values on CPU in the fused `RMS_NORM + MUL`\n"));
  EXPECT_NE(summary.find(R"(-I"$INC" -L"$LIB" -Wl,-rpath,"$LIB")"), std::string::npos);
  expect_shown_only_with("fused overlap");
}

TEST_F(Reduce, KeepsTheSizeThatTheFaultNeeds) {
  record_layers(70);
  EXPECT_EQ(reduced_with("columns").reduced.sources, (Texts{"f16[1] leaf_0", "f32[1 64] scaled"}));
  expect_shown_only_with("columns");
}

TEST_F(Reduce, KeepsTheValueThatTheFaultNeeds) {
  s.add(ggml_mul_mat(s, s.listed({1}, GGML_TYPE_F32, {1}),
                     s.listed({1, 7}, GGML_TYPE_F32, {1, 2, 3, 4, 1234, 6, 7})));
  s.capture(path);
  EXPECT_EQ(reduced_with("one value").after.input_bytes, 8);
}

TEST_F(Reduce, ACrash) {
  record_layers();
  EXPECT_EQ(reduced_with("crash").reduced.symptom, inspect::Symptom::crash);
  setenv("GGML_NO_BACKTRACE", "1", 1);
  expect_shown_only_with("crash", 128 + SIGABRT);
}

TEST_F(Reduce, ShrinksViewsIndicesAndQuantizedRows) {
  ggml_tensor* half = s.reals({64, 40, 2}, GGML_TYPE_F16);
  s.add({ggml_get_rows(s, s.reals({512, 300}, GGML_TYPE_Q4_K),
                       s.listed({3}, GGML_TYPE_I32, {299, 7, 150})),
         ggml_flash_attn_ext(s, ggml_permute(s, s.reals({64, 4, 9}), 0, 2, 1, 3), half, half,
                             nullptr, 0.1F, 0, 0),
         ggml_mul_mat_id(s, s.reals({64, 16, 8}, GGML_TYPE_Q8_0), s.reals({64, 1, 6}),
                         s.listed({2, 6}, GGML_TYPE_I32, {7, 3})),
         ggml_gelu_inplace(s, ggml_view_2d(s, s.reals({500, 9}), 400, 9, 2000, 40))});
  s.capture(path);
  for (const char* op : {"GET_ROWS", "FLASH_ATTN_EXT", "MUL_MAT_ID", "GELU"}) {
    const Reduction reduction = reduced_with(op);
    EXPECT_EQ(reduction.obstacle, "") << op;
    EXPECT_LT(reduction.after.input_bytes, 200) << to_text(reduction);
    EXPECT_EQ(replay_status(with_fault(op, server())), 1) << op;
    EXPECT_EQ(replay_status(server()), 0) << op;
  }
  expect_shown_only_with("GELU");
}

// Findings that do not show here.

TEST_F(Reduce, WritesACaseWholeForADeviceThatIsNotHere) {
  ggml_tensor* cache = s.reals({32, 6}, GGML_TYPE_F16);
  s.add(ggml_set_rows(s, ggml_view_2d(s, cache, 32, 4, cache->nb[1], cache->nb[1]),
                      s.reals({32, 1}), s.listed({1}, GGML_TYPE_I64, {2})));
  Forgery forgery(s.capture(folder / "sound.einloom"), path);
  forgery.set_result(1, {3, 2}, 9);
  forgery.graph.nodes[1].device = "Abacus0";
  forgery.save();
  EXPECT_EQ(reduced().obstacle, "this machine has no ggml:Abacus0");
  EXPECT_EQ(run_command({compiled(), "CPU"}).status, 0);
  EXPECT_EQ(replay_status(server(), ""), 1);
}

TEST_F(Reduce, OpensTheCapturesOfMoshi) {
  const std::string captures = EINLOOM_SOURCE_DIR "/tests/data/capture/moshi/";
  const Reduction stale =
      inspect::reduce(captures + "quirks.json", {{.replay_server = server()}, {}, out});
  EXPECT_EQ(stale.obstacle, "it does not fail when it is replayed on ggml:CPU");
  const Reduction planted = inspect::reduce(
      captures + "all_ops.json",
      {{.device = "ggml:CPU", .replay_server = with_fault("SOFT_MAX", server())}, {}, out});
  EXPECT_EQ(planted.reduced.result, "f32[1]");
}

// Text and bad input.

TEST_F(Reduce, NamesStayText) {
  const std::string name = "\");\n#error ?\?/\n```\n<b>\\";
  s.add(ggml_neg(s, s.reals({4})));
  Forgery forgery(s.capture(folder / "sound.einloom"), path);
  forgery.set_result(0, {}, 9);
  forgery.result(0).name = forgery.source(0, 0).name = forgery.graph.nodes[0].device = name;
  forgery.graph.ggml_version = forgery.graph.nodes[0].note = name;
  forgery.result(0).groups = {name};
  forgery.save();
  reduced({.ggml = "own"});
  EXPECT_EQ(run_command({compiled(), "CPU"}).status, 0);
  std::istringstream summary(read_file(out + "/summary.md"));
  bool is_code = false;
  int mentions = 0;
  for (std::string line; std::getline(summary, line);) {
    if (line.starts_with("```")) is_code = !is_code;
    if (line.find("<b>") == std::string::npos) continue;
    EXPECT_TRUE(is_code) << line;
    ++mentions;
  }
  EXPECT_FALSE(is_code);
  EXPECT_GT(mentions, 3);
}

TEST_F(Reduce, RefusesWhatIsNoKernelsFault) {
  s.add(ggml_get_rows(s, s.reals({8, 5}), s.listed({2}, GGML_TYPE_I32, {4, 1})));
  Forgery forgery(s.capture(folder / "sound.einloom"), path);
  forgery.set_source(0, 1, {}, 5);
  forgery.save();
  EXPECT_TRUE(fails_with([&] { reduced(); }, {"cannot be reduced", "the index 5", "--node"}));
  EXPECT_TRUE(fails_with([&] { reduced({}, 3); }, {"node 3 is not wrong"}));
  EXPECT_FALSE(std::filesystem::exists(out));
}

TEST_F(Reduce, CommandGivesTheStatusAndOneJsonObject) {
  record_layers();
  const auto run = [&](const std::string& fault, const std::string& input, const std::string& to) {
    return run_command(with_fault(fault, {built_program("einloom"), "reduce", input, "-o", to,
                                          "--device", "ggml:CPU", "--json"}));
  };
  const Finished healthy = run("none", path, out);
  EXPECT_EQ(healthy.status, 0) << healthy.err;
  EXPECT_EQ(nlohmann::json::parse(healthy.out)["finding"], nullptr);
  EXPECT_FALSE(std::filesystem::exists(out));

  const Finished faulty = run("unwritten", path, out);
  EXPECT_EQ(faulty.status, 1);
  const nlohmann::json json = nlohmann::json::parse(faulty.out);
  EXPECT_EQ(json["finding"]["name"], "weights");
  EXPECT_EQ(json["confirmed"], true);
  EXPECT_EQ(json["files"],
            (Texts{out + "/repro.cpp", out + "/repro.einloom", out + "/summary.md"}));
  const std::string summary = read_file(out + "/summary.md");
  EXPECT_TRUE(summary.starts_with("# `SOFT_MAX` gives wrong values on CPU\n"));
  EXPECT_NE(summary.find(std::string("reduced on   ggml ") + ggml_version()), std::string::npos);

  EXPECT_NE(run("unwritten", out + "/repro.einloom", out).err.find("its own reduction"),
            std::string::npos);
  EXPECT_NE(run("unwritten", path, path + "/under").err.find("is no folder"), std::string::npos);

  for (const std::string& file : json["files"].get<Texts>()) {
    EXPECT_EQ(run("unwritten", path, out).status, 1) << "it replaces its own files";
    write_file(file, "the user's");
    EXPECT_NE(run("unwritten", path, out).err.find("would be lost"), std::string::npos);
    EXPECT_EQ(read_file(file), "the user's");
    write_file(file, "");
  }
}

}  // namespace
}  // namespace einloom::testing
