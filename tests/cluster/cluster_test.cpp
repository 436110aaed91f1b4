#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <sstream>

#include "support/command.h"
#include "support/files.h"
#include "support/mpirun.h"

namespace einloom::testing {
namespace {

#ifndef EINLOOM_MPIEXEC
#define EINLOOM_MPIEXEC ""
#endif

class Cluster : public ::testing::Test {
 protected:
  void SetUp() override {
    if (std::string_view(EINLOOM_MPIEXEC).empty()) GTEST_SKIP() << "built without MPI";
  }

  /// With one process there is no launcher.
  static Finished launch(int processes, const std::string& scenario,
                         const TemporaryFolder& folder) {
    std::vector<std::string> command;
    if (processes > 1) command = mpirun(processes);
    command.insert(command.end(), {EINLOOM_BINARY_DIR "/tests/trainee", scenario, folder.path()});
    return run_command(command);
  }

  static std::vector<double> seen(const TemporaryFolder& folder, int rank = 0) {
    std::istringstream text(read_file(folder / fmt::format("seen.{}", rank)));
    std::vector<double> numbers;
    for (std::string word; text >> word;) numbers.push_back(std::stod(word));
    return numbers;
  }

  /// What process 0 saw, once all are known to have seen the very same.
  static std::vector<double> agreed(int processes, const std::string& scenario,
                                    const TemporaryFolder& folder = {}) {
    const Finished finished = launch(processes, scenario, folder);
    EXPECT_EQ(finished.status, 0) << finished.err;
    for (int rank = 1; rank < processes; ++rank) EXPECT_EQ(seen(folder, rank), seen(folder));
    return seen(folder);
  }

  static void expect_close(const std::vector<double>& got, const std::vector<double>& wanted) {
    ASSERT_EQ(got.size(), wanted.size());
    ASSERT_FALSE(got.empty());
    for (std::size_t i = 0; i < got.size(); ++i) EXPECT_NEAR(got[i], wanted[i], 1e-5) << i;
  }
};

TEST_F(Cluster, TwoAndThreeProcessesComputeWhatOneDoes) {
  const std::vector<double> alone = agreed(1, "every-call");
  for (const int processes : {2, 3}) {
    const TemporaryFolder folder;
    expect_close(agreed(processes, "every-call", folder), alone);
    EXPECT_EQ(std::ranges::count(read_file(folder / "log.csv"), '\n'), 21);
    EXPECT_TRUE(read_file(folder / "weights.gguf").starts_with("GGUF"));
  }
}

TEST_F(Cluster, StateAndWeightsStayTheSameInAllProcesses) {
  EXPECT_EQ(agreed(3, "state").size(), 60);
}

TEST_F(Cluster, ALostProcessEndsTheJobWhichResumesOnAnotherNumber) {
  const std::vector<double> whole = agreed(1, "fit");
  for (const auto& [scenario, resuming] : {std::pair("killed", 3), std::pair("exits", 1)}) {
    const TemporaryFolder folder;
    const Finished finished = launch(2, scenario, folder);
    EXPECT_NE(finished.status, 0);
    if (resuming == 1) {
      EXPECT_NE(finished.err.find("process 1 of 2 has ended"), std::string::npos) << finished.err;
    }
    EXPECT_TRUE(read_file(folder / "run.gguf").starts_with("GGUF"));
    const std::string first_rows = read_file(folder / "log.csv").substr(0, 400);
    expect_close(agreed(resuming, "fit", folder), whole);
    EXPECT_TRUE(read_file(folder / "log.csv").starts_with(first_rows)) << "it started anew";
  }
}

TEST_F(Cluster, EachProcessReadsItsShareOfOnDemandDataForACustomOptimizer) {
  const TemporaryFolder folder;
  const Finished finished = launch(3, "on-demand", folder);
  ASSERT_EQ(finished.status, 0) << finished.err;
  const std::vector<double> alone = agreed(1, "on-demand");
  for (const int rank : {0, 1, 2}) {
    expect_close(seen(folder, rank), alone);
    for (const char* line : {"read 12\n", "Dataset: example 11 cannot be read: no such file",
                             "Trainer: process 1 has another batch"}) {
      EXPECT_NE(finished.out.find(fmt::format("{}: {}", rank, line)), std::string::npos)
          << finished.out;
    }
  }
}

TEST_F(Cluster, CallsMpiOnlyFromTheThreadsThatItsLevelAllows) {
  const auto output_at = [](const char* level) {
    std::vector<std::string> command = mpirun(2);
    command.insert(command.end(), {EINLOOM_BINARY_DIR "/tests/threaded", level});
    const Finished finished = run_command(command);
    EXPECT_EQ(finished.status, 0) << finished.err;
    return finished.out;
  };
  EXPECT_EQ(output_at("serialized"), "main stepped\nother stepped\n");
  const std::string refused = output_at("single");
  EXPECT_TRUE(refused.starts_with("main stepped\nthis MPI allows calls only from")) << refused;
}

TEST_F(Cluster, OneProcessStopsAll) { expect_close(agreed(2, "stop"), agreed(1, "fit-3")); }

TEST_F(Cluster, AMistakeThrowsInEveryProcessAndChangesNothing) {
  const TemporaryFolder folder;
  const Finished finished = launch(2, "mistakes", folder);
  ASSERT_EQ(finished.status, 0) << finished.err;
  for (const char* start : {"Trainer: process 1 has another batch than process 0",
                            "process 0 evaluates a batch while process 1 trains on a batch",
                            "Trainer: process 1 starts from other weights or another seed",
                            "the loss is NaN in step 2"}) {
    for (const int rank : {0, 1}) {
      EXPECT_NE(finished.out.find(fmt::format("{}: {}", rank, start)), std::string::npos)
          << finished.out;
    }
  }
  EXPECT_NE(finished.out.find("logical batch was dropped, with the 12 examples"),
            std::string::npos);
  EXPECT_EQ(finished.out.find("changed nothing"), std::string::npos) << finished.out;
  EXPECT_NE(finished.out.find("No such file or directory (in process 0)"), std::string::npos);
  expect_close(seen(folder, 1), agreed(1, "mistakes"));
}

TEST_F(Cluster, TrainersThatAreNotDataParallelGoTheirOwnWays) {
  const TemporaryFolder folder;
  ASSERT_EQ(launch(2, "separately", folder).status, 0);
  EXPECT_EQ(seen(folder, 0), agreed(1, "separately"));
  EXPECT_NE(seen(folder, 1), seen(folder, 0));
}

}  // namespace
}  // namespace einloom::testing
