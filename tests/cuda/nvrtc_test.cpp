// NVRTC takes every kernel for an H100, and its cache is safe.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sys/auxv.h>

#include <filesystem>

#include "cuda/cases.h"
#include "cuda/host/gpu.h"
#include "lora/comparisons.h"
#include "support/command.h"
#include "support/errors.h"
#include "support/files.h"
#include "targets/cuda/nvidia/compiler.h"
#include "workloads.h"

namespace einloom::testing {
namespace {

using enum ComputePrecision;

class Nvrtc : public ::testing::Test {
 protected:
  void add(const Cases& cases, ComputePrecision precision) {
    for (const Case& c : cases)
      Program(function_of(c, has_gradients(c)), gpu.device(precision)).explain(inputs_of(c));
  }

  /// Compiles the kernels so far, many to a source, and expects each by its name in the image.
  void expect_all_compile(const std::string& architecture) {
    constexpr std::size_t at_once = 40;
    const std::vector<std::string> kernels = gpu.kernel_sources();
    std::vector<std::string> sources((kernels.size() + at_once - 1) / at_once);
    for (std::size_t i = 0; i < kernels.size(); ++i) sources[i / at_once] += kernels[i];
    const std::vector<std::string> images = cuda::Compiler(architecture, "").compile(sources);
    ASSERT_FALSE(kernels.empty());
    for (std::size_t i = 0; i < kernels.size(); ++i) {
      const std::size_t start = kernels[i].find(") ") + 2;
      const std::string name = kernels[i].substr(start, kernels[i].find('(', start) - start);
      EXPECT_NE(images[i / at_once].find(name), std::string::npos) << name;
    }
    RecordProperty("kernels", static_cast<int>(kernels.size()));
  }

  HostGpu gpu{{.computes = false}};
};

TEST_F(Nvrtc, CompilesTheWorkloadsToMachineCode) {
  for (const std::string& name : bench::workload_names()) {
    bench::Workload workload =
        bench::make_workload(name, gpu.device(name == "gpt-85m" ? bf16 : tf32));
    workload.trainer.explain({workload.batches[0].inputs, workload.batches[0].labels});
  }
  expect_all_compile("sm_90");
}

TEST_F(Nvrtc, CompilesTheOpCases) {
  add(all_cases(), f32);
  add(kernel_cases(), f32);
  add(precision_cases(), bf16);
  expect_all_compile("compute_90");
}

TEST_F(Nvrtc, CompilesTheDecodersAndRandomNumbers) {
  const TemporaryFolder folder;
  for (const char* format : {"q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_K", "q3_K", "q4_K", "q5_K",
                             "q6_K", "iq4_nl", "iq4_xs"}) {
    Weights weights(gpu.device());
    weights.load(write_encoded(folder / format, {{"matrix", noise({2, 256}, 0)}}, format));
    const auto noisy = [](Trace& t) {
      return t.weight("matrix", {2, 256}, init::he) + t.uniform({});
    };
    Program(noisy, weights).explain({});
  }
  expect_all_compile("sm_90");
}

const std::vector<std::string> one_kernel = {
    "#include \"elements.cuh\"\nKERNEL(32) fill(float* x) { *x = infinity(); }"};

TEST(KernelCache, IsKeyedBySourceAndArchitecture) {
  const TemporaryFolder folder;
  const auto image = cuda::Compiler("sm_90", folder.path()).compile(one_kernel);
  ASSERT_EQ(folder.names().size(), 1);
  const std::string path = folder / folder.names()[0];
  const auto long_ago = std::filesystem::last_write_time(path) - std::chrono::hours(1);
  std::filesystem::last_write_time(path, long_ago);
  EXPECT_EQ(cuda::Compiler("sm_90", folder.path()).compile(one_kernel), image);
  EXPECT_EQ(std::filesystem::last_write_time(path), long_ago) << "it was compiled again";

  EXPECT_NE(cuda::Compiler("sm_80", folder.path()).compile(one_kernel), image);
  cuda::Compiler("sm_90", folder.path()).compile(std::vector{one_kernel[0] + "\n"});
  EXPECT_EQ(folder.names().size(), 3);
}

TEST(KernelCache, RepairsADamagedEntry) {
  const TemporaryFolder folder;
  const cuda::Compiler compiler("sm_90", folder.path());
  const auto image = compiler.compile(one_kernel);
  const std::string path = folder / folder.names()[0];
  const std::string whole = read_file(path);
  for (const std::string& damaged :
       {whole.substr(0, whole.size() - 9), std::string(), "x" + whole}) {
    write_file(path, damaged);
    EXPECT_EQ(compiler.compile(one_kernel), image);
    EXPECT_EQ(read_file(path), whole);
  }
}

TEST(KernelCache, NeedNotBeWritable) {
  const TemporaryFolder folder;
  const cuda::Compiler compiler("sm_90", write_file(folder / "a file", "") + "/cache");
  EXPECT_EQ(compiler.compile(one_kernel), cuda::Compiler("sm_90", "").compile(one_kernel));
}

// As for NVIDIA's wheels, whose folder the loader knows nothing of.
TEST(NvrtcBuiltins, AreFoundOffTheLoadersPath) {
  Dl_info loader{};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  ASSERT_NE(dladdr(reinterpret_cast<void*>(getauxval(AT_BASE)), &loader), 0);
  const Finished finished = run_command({loader.dli_fname, "--inhibit-cache",
                                         std::filesystem::read_symlink("/proc/self/exe"),
                                         "--gtest_filter=KernelCache.NeedNotBeWritable"});
  EXPECT_NE(finished.out.find("[  PASSED  ] 1 test"), std::string::npos) << finished.out;
}

TEST(KernelCache, KeepsNothingOfAFailure) {
  const TemporaryFolder folder;
  const cuda::Compiler compiler("sm_90", folder.path());
  EXPECT_TRUE(fails_with([&] { compiler.compile(std::vector<std::string>{"int x = missing;"}); },
                         {"NVRTC", "sm_90", "\"missing\" is undefined"}));
  EXPECT_TRUE(folder.names().empty());
}

}  // namespace
}  // namespace einloom::testing
