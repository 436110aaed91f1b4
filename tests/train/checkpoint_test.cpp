#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "models.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/files.h"

namespace einloom {
namespace {

using testing::classifier;
using testing::fails_with;
using testing::points;
using testing::read_file;
using testing::snapshot;
using testing::tilted;
using testing::write_file;

/// A run with all that a resume could get wrong: dropout, state, shuffling, a schedule, clipping,
/// accumulation, a short last batch and validation. It takes 30 steps, 5 to an epoch.
struct HardRun {
  HardRun(const std::string& device, const std::string& folder)
      : weights(Device::open(device), {.seed = 5}),
        options{.batch = 6,
                .physical_batch = 4,
                .epochs = 6,
                .validation_split = 0.125,
                .checkpoint = folder + "/run.gguf",
                .checkpoint_every = 3,
                .log = folder + "/log.csv",
                .progress = false} {}

  std::vector<EpochReport> fit() {
    const Schedule rate =
        [this, cosine = cosine_decay(0.05, {.steps = 30, .warm_up = 4})](std::int64_t step) {
          if (before_update) before_update(step + 1);
          return cosine(step);
        };
    return Trainer(classifier, weights, AdamW{.rate = rate}, {.clip_norm = 1})
        .fit(points(32), options);
  }

  Weights weights;
  FitOptions options;
  std::function<void(std::int64_t)> before_update;  // when the gradients are accumulated
};

void kill_this_process(int /*signal*/ = 0) { raise(SIGKILL); }

void arrange_death(HardRun& run, const std::string& moment, std::int64_t step) {
  if (moment == "accumulated") {
    run.before_update = [=](std::int64_t now) {
      if (now == step) kill_this_process();
    };
    return;
  }
  run.options.on_step = [=](const StepReport& report) {
    if (report.step != step) return;
    if (moment == "stepped") kill_this_process();
    if (moment == "writing") {
      // The next checkpoint passes this limit within its tensors.
      const rlimit limit{4000, 4000};
      std::signal(SIGXFSZ, kill_this_process);
      setrlimit(RLIMIT_FSIZE, &limit);
    }
    if (moment == "any") std::thread([] { usleep(300), kill_this_process(); }).detach();
  };
}

// Not a test: the process that `Checkpoints.AKilledRunEndsBitIdentical` starts. It is a new program
// rather than a fork, which would inherit OpenMP's state without its threads.
TEST(DISABLED_Victim, TrainsUntilItIsKilled) {
  const std::vector<std::string> arguments = ::testing::internal::GetArgvs();
  ASSERT_GE(arguments.size(), 7);
  HardRun run(arguments[3], arguments[4]);
  arrange_death(run, arguments[5], std::stoi(arguments[6]));
  run.fit();
  sleep(10);
}

bool victim_is_killed(const std::string& device, const std::string& folder, const char* moment,
                      const char* step) {
  const char* arguments[] = {"train-tests",
                             "--gtest_filter=DISABLED_Victim.*",
                             "--gtest_also_run_disabled_tests",
                             device.c_str(),
                             folder.c_str(),
                             moment,
                             step,
                             "--gtest_brief=1",
                             nullptr};
  pid_t child = 0;
  int status = 0;
  return posix_spawn(&child, "/proc/self/exe", nullptr, nullptr, const_cast<char**>(arguments),
                     environ) == 0 &&
         waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
}

std::string log_without_times(const std::string& path) {
  const std::string log = read_file(path);
  std::string kept;
  for (std::size_t start = 0; start < log.size(); start = log.find('\n', start) + 1) {
    kept += log.substr(start, log.rfind(',', log.find('\n', start)) - start) + '\n';
  }
  return kept;
}

class Checkpoints : public testing::DeviceTest {
 protected:
  testing::TemporaryFolder folder, other_folder;
  const std::string path = folder / "run.gguf";
};

TEST_P(Checkpoints, AKilledRunEndsBitIdentical) {
  HardRun unbroken(GetParam(), other_folder.path());
  const std::vector<EpochReport> expected = unbroken.fit();

  ASSERT_TRUE(
      victim_is_killed(GetParam(), folder.path(), "stepped", "2"));  // before any checkpoint
  ASSERT_TRUE(victim_is_killed(GetParam(), folder.path(), "accumulated", "8"));
  ASSERT_TRUE(victim_is_killed(GetParam(), folder.path(), "writing", "12"));
  EXPECT_EQ(read_file(path + ".partial").size(), 4000);
  ASSERT_TRUE(victim_is_killed(GetParam(), folder.path(), "stepped", "15"));  // as an epoch ends
  ASSERT_TRUE(victim_is_killed(GetParam(), folder.path(), "any", "20"));

  HardRun resumed(GetParam(), folder.path());
  int steps_taken = 0;
  resumed.options.on_step = [&](const StepReport&) { ++steps_taken; };
  const std::vector<EpochReport> reports = resumed.fit();
  EXPECT_LE(steps_taken, 30 - 18);
  EXPECT_EQ(snapshot(resumed.weights), snapshot(unbroken.weights));
  EXPECT_TRUE(read_file(path) == read_file(other_folder / "run.gguf"));
  EXPECT_EQ(log_without_times(folder / "log.csv"), log_without_times(other_folder / "log.csv"));
  EXPECT_EQ(folder.names(), other_folder.names());
  ASSERT_EQ(reports.size(), 6);
  for (std::size_t i = 0; i < reports.size(); ++i) {
    EXPECT_EQ(reports[i].training.loss(), expected[i].training.loss());
    EXPECT_EQ(reports[i].validation.accuracy(), expected[i].validation.accuracy());
  }
}

TEST_P(Checkpoints, AStoppedRunGoesOnWhenItsLimitIsRaised) {
  HardRun unbroken(GetParam(), other_folder.path()), run(GetParam(), folder.path());
  unbroken.fit();
  run.options.steps = 7;
  EXPECT_EQ(run.fit().back().training.count(), 12);
  run.options.steps.reset();
  int asked = 0;
  run.options.stop = [&] { return ++asked > 4; };
  EXPECT_EQ(run.fit().back().validation.count(), 4);

  HardRun resumed(GetParam(), folder.path());
  resumed.fit();
  EXPECT_EQ(snapshot(resumed.weights), snapshot(unbroken.weights));
  resumed.options.on_step = [](const StepReport&) { ADD_FAILURE() << "the run was complete"; };
  EXPECT_EQ(resumed.fit().size(), 6);
}

TEST_P(Checkpoints, AHalfAccumulatedBatchIsSavedAndLoaded) {
  const std::vector<Array> batch = points(4).batch(0, 4);
  const auto go_on = [&](Trainer& trainer) {
    for (int i = 0; i < 3; ++i) trainer.accumulate(8, batch);
  };
  Weights first(device()), second(device());
  Trainer original(classifier, first), copy(classifier, second);
  go_on(original);
  original.save(path);
  go_on(original);
  const std::vector<Array> expected = snapshot(first);

  copy.load(path);
  EXPECT_EQ(copy.steps(), 1);
  go_on(copy);
  EXPECT_EQ(snapshot(second), expected);
  original.load(path);
  go_on(original);
  EXPECT_EQ(snapshot(first), expected);

  Weights alone(device());
  alone.load(path);
  EXPECT_EQ(alone.names(), first.names());
}

TEST_P(Checkpoints, AnotherRunIsRefusedAndNothingIsOverwritten) {
  const FitOptions options{.batch = 4, .checkpoint = path, .log = folder / "log.csv"};
  Trainer(classifier, Weights(device())).fit(points(8), options);
  const std::string file = read_file(path), log = read_file(options.log);

  Weights weights(device());
  Trainer(classifier, weights).fit(points(8), {.steps = 0});
  const std::vector<Array> before = snapshot(weights);
  const auto refused = [&](Trainer trainer, const Dataset& data, const FitOptions& changed,
                           std::string_view cause) {
    return fails_with([&] { trainer.fit(data, changed); }, {path, cause});
  };
  EXPECT_TRUE(refused({classifier, weights, SGD{}}, points(8), options,
                      "of AdamW, but this trainer uses SGD"));
  EXPECT_TRUE(refused({classifier, weights}, points(9), options, "its dataset is 8 examples"));
  EXPECT_TRUE(refused({classifier, weights}, points(8).shuffled(1), options, "with checksum"));
  EXPECT_TRUE(refused({classifier, weights}, points(8), {.batch = 2, .checkpoint = path},
                      "its batch is 4, but this run's is 2"));
  EXPECT_TRUE(refused({classifier, weights}, points(8),
                      {.batch = 4, .shuffle = false, .checkpoint = path}, "its shuffle is true"));
  EXPECT_TRUE(
      refused({classifier, weights, AdamW{}, {.groups = {{.names = "hidden", .frozen = true}}}},
              points(8), options, "\"hidden\" is trained in the checkpoint, but not here"));
  const auto other_model = [](Trace& t, Tensor x, Tensor) { return tilted(t, x); };
  EXPECT_TRUE(refused({other_model, Weights(device())}, points(8), options,
                      "the loss uses \"w\", but the checkpoint does not"));

  EXPECT_EQ(snapshot(weights), before);
  EXPECT_TRUE(read_file(path) == file);
  EXPECT_EQ(read_file(options.log), log);

  write_file(path, file.substr(0, file.size() - 100));
  EXPECT_TRUE(refused({classifier, weights}, points(8), options, "truncated"));
  EXPECT_EQ(read_file(path).size(), file.size() - 100);
  weights.save(path);
  EXPECT_TRUE(refused({classifier, weights}, points(8), options, "no checkpoint of a Trainer"));
  Trainer(classifier, weights).save(path);
  EXPECT_TRUE(refused({classifier, weights}, points(8), options, "no position in the data"));
}

TEST_P(Checkpoints, AnotherModelIsNoticedAtTheFirstStepAfterALoad) {
  const Array x({1}, {1});
  Trainer original(tilted, Weights(device()));
  original.step(x);
  original.save(path);
  const auto loaded_step = [&](const char* name, const Shape& shape) {
    return [=, this] {
      Trainer trainer(
          [&](Trace& t, Tensor x) { return sum(x * t.weight(name, shape, init::ones)); },
          Weights(device()));
      trainer.load(path);
      trainer.step(x);
    };
  };
  EXPECT_TRUE(fails_with(loaded_step("v", {}), {path, "another model", "\"v\""}));
  EXPECT_TRUE(fails_with(loaded_step("w", {2}), {path, "f32[2]"}));
  EXPECT_TRUE(fails_with([&] { original.load(folder / "missing"); }, {"missing", "No such file"}));
}

// The file holds the first 3 of these 8 steps, as format version 1 wrote them.
TEST_P(Checkpoints, AFileOfVersion1Resumes) {
  const AdamW optimizer{.rate = 0.05};
  FitOptions options{.batch = 3, .physical_batch = 2, .epochs = 2};
  Weights unbroken(device(), {.seed = 1}), resumed(device());
  const auto expected = Trainer(classifier, unbroken, optimizer).fit(points(11), options);

  options.checkpoint =
      write_file(path, read_file(EINLOOM_SOURCE_DIR "/tests/data/checkpoint-v1.gguf"));
  std::vector<std::int64_t> steps;
  options.on_step = [&](const StepReport& report) { steps.push_back(report.step); };
  const auto reports = Trainer(classifier, resumed, optimizer).fit(points(11), options);
  EXPECT_EQ(steps, (std::vector<std::int64_t>{4, 5, 6, 7, 8}));
  for (const int epoch : {0, 1}) {
    EXPECT_NEAR(reports.at(epoch).training.loss(), expected.at(epoch).training.loss(), 1e-5);
  }
}

ON_EVERY_DEVICE(Checkpoints);

}  // namespace
}  // namespace einloom
