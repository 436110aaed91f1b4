// Whole runs: their limits, their log, their progress bar and their allocations.
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "allocations.h"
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
using testing::tilted;
using testing::write_file;

/// While it lives, standard error is a terminal of its own.
class Terminal {
 public:
  explicit Terminal(unsigned short columns) {
    EXPECT_TRUE(grantpt(screen_) == 0 && unlockpt(screen_) == 0);
    const int terminal = open(ptsname(screen_), O_WRONLY | O_NOCTTY);
    const winsize size{24, columns};
    ioctl(terminal, TIOCSWINSZ, &size);
    dup2(terminal, STDERR_FILENO);
    close(terminal);
  }
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal() {
    dup2(original_, STDERR_FILENO);
    close(original_);
    close(screen_);
  }

  /// Closes the terminal, and returns what was written to it.
  std::string shown() const {
    dup2(original_, STDERR_FILENO);
    std::string text;
    char piece[256];
    for (ssize_t got = 0; (got = read(screen_, piece, sizeof piece)) > 0;) text.append(piece, got);
    return text;
  }

 private:
  int screen_ = posix_openpt(O_RDWR | O_NOCTTY);
  int original_ = dup(STDERR_FILENO);
};

class Fit : public testing::DeviceTest {
 protected:
  testing::TemporaryFolder folder;
  const std::string log = folder / "log.csv";
  const Dataset five{{Array({5}, {1, 2, 3, 4, 5})}};
};

TEST_P(Fit, LearnsToClassify) {
  Trainer trainer(classifier, Weights(device()), AdamW{.rate = 0.05});
  const auto reports =
      trainer.fit(points(68), {.batch = 17, .epochs = 20, .validation = points(17)});
  EXPECT_LT(reports.back().training.loss(), reports.front().training.loss() / 2);
  EXPECT_GT(reports.back().validation.accuracy(), 0.9);
}

TEST_P(Fit, EndsAtTheFirstLimit) {
  const auto steps_of = [&](const FitOptions& options) {
    Trainer trainer(tilted, Weights(device()));
    trainer.fit(five, options);
    return trainer.steps();
  };
  EXPECT_EQ(steps_of({.batch = 2}), 3);
  EXPECT_EQ(steps_of({.batch = 2, .epochs = 2}), 6);
  EXPECT_EQ(steps_of({.batch = 2, .steps = 7}), 7);
  EXPECT_EQ(steps_of({.batch = 2, .epochs = 2, .steps = 7}), 6);
  EXPECT_EQ(steps_of({.batch = 2, .epochs = 2, .steps = 4}), 4);
  EXPECT_EQ(steps_of({.batch = INT64_MAX, .epochs = INT64_MAX, .steps = 2}), 2);
  EXPECT_EQ(steps_of({.epochs = 0}), 0);
}

TEST_P(Fit, EveryEpochAndEveryRunHasANewOrder) {
  std::vector<std::vector<double>> orders(3);
  Trainer trainer(tilted, Weights(device()), SGD{.rate = 0});
  const auto record = [&](const StepReport& report) {
    orders[(report.step - 1) / 5].push_back(report.results.loss());
  };
  trainer.fit(five, {.batch = 1, .epochs = 2, .on_step = record});
  trainer.fit(five, {.batch = 1, .on_step = record});
  EXPECT_EQ(std::set(orders.begin(), orders.end()).size(), 3);
  for (const auto& order : orders) EXPECT_TRUE(std::ranges::is_permutation(order, orders[0]));
}

TEST_P(Fit, TheLogHasARowForEachStep) {
  const FitOptions options{.batch = 2, .shuffle = false, .validation_split = 0.4, .log = log};
  Trainer trainer(tilted, Weights(device()), SGD{.rate = warm_up(2, 2)}, {.clip_norm = 100});
  trainer.fit(five, options);
  std::string text = read_file(log);
  EXPECT_TRUE(
      text.starts_with("step,epoch,examples,loss,accuracy,rate,gradient_norm,validation_loss,"
                       "validation_accuracy,seconds\n1,1,2,1.5,,1,"))
      << text;
  EXPECT_NE(text.find("\n2,1,1,-1.5,,2,"), std::string::npos) << text;
  EXPECT_NE(text.find(",-29.25,,"), std::string::npos) << text;

  write_file(log, text + "3,1,2,0.");  // a row that a kill cut short
  trainer.fit(five, options);
  EXPECT_TRUE(read_file(log).starts_with(text + "3,1,2,-9.75,"));
  Trainer(tilted, Weights(device())).fit(five, options);
  EXPECT_EQ(std::ranges::count(read_file(log), '\n'), 3) << "a new run starts it anew";
}

TEST_P(Fit, MistakesShowBeforeAnyTraining) {
  Trainer trainer(tilted, Weights(device()));
  const auto refused = [&](const FitOptions& options, std::string_view cause) {
    return fails_with([&] { trainer.fit(five, options); }, {cause});
  };
  EXPECT_TRUE(refused({.batch = 0}, "batch is 0"));
  EXPECT_TRUE(refused({.physical_batch = -1}, "physical_batch is -1"));
  EXPECT_TRUE(refused({.epochs = -1}, "epochs is -1"));
  EXPECT_TRUE(refused({.validation_split = 20}, "validation_split is 20"));
  EXPECT_TRUE(refused({.validation_split = 0.01}, "none of the 5 examples for validation"));
  EXPECT_TRUE(refused({.validation_split = 0.2, .validation = five}, "not both"));
  EXPECT_TRUE(refused({.validation = points(2)}, "given 2"));
  EXPECT_TRUE(refused({.checkpoint_every = 5}, "names no file"));
  EXPECT_TRUE(refused({.checkpoint = folder / "no/run.gguf"}, "run.gguf: cannot be written"));
  EXPECT_TRUE(refused({.log = folder / "no/log.csv"}, "log.csv: cannot be written"));
  EXPECT_TRUE(
      refused({.log = write_file(log, "name,age\n")}, "log.csv: it exists and is no training log"));
  EXPECT_EQ(read_file(log), "name,age\n");
  EXPECT_TRUE(fails_with([&] { trainer.fit(five.slice(0, 0)); }, {"no examples"}));
  EXPECT_EQ(trainer.steps(), 0);
}

TEST_P(Fit, ASecondRunOnTheSameFilesIsRefused) {
  const std::string checkpoint = folder / "run.gguf";
  const auto second_run = [&](const FitOptions& options) {
    Trainer(tilted, Weights(device())).fit(five, options);
  };
  const auto meanwhile = [&](const StepReport& /*report*/) {
    EXPECT_TRUE(fails_with([&] { second_run({.checkpoint = checkpoint}); },
                           {checkpoint, "another program is writing it"}));
    EXPECT_TRUE(
        fails_with([&] { second_run({.log = log}); }, {log, "another program is writing it"}));
  };
  FitOptions options{.batch = 1, .checkpoint = checkpoint, .checkpoint_every = 2, .log = log};
  options.on_step = meanwhile;
  Trainer(tilted, Weights(device())).fit(five, options);
  EXPECT_EQ(std::ranges::count(read_file(log), '\n'), 6);
  EXPECT_EQ(folder.names(), (std::vector<std::string>{"log.csv", "run.gguf"}));
  second_run({.log = log});
}

ON_EVERY_DEVICE(Fit);

void short_run(bool progress) {
  Trainer(classifier, Weights(Device::open("reference")))
      .fit(points(20), {.batch = 4, .validation_split = 0.2, .progress = progress});
}

TEST(ProgressBar, ShowsThroughputAndTimeLeftOnATerminal) {
  const Terminal terminal(100);
  short_run(true);
  const std::string shown = terminal.shown();
  for (const char* part : {"epoch 1 [===         ] 1/4 loss ", " examples/s, 0:0", " left",
                           "epoch 1: loss ", ", accuracy ", "; validation loss "}) {
    EXPECT_NE(shown.find(part), std::string::npos) << part << " in " << shown;
  }
}

TEST(ProgressBar, FitsANarrowTerminal) {
  const Terminal terminal(12);
  short_run(true);
  EXPECT_NE(terminal.shown().find("\nepoch 1 [==\033[A"), std::string::npos);
}

TEST(ProgressBar, IsQuietWhenTurnedOffOrNotOnATerminal) {
  ::testing::internal::CaptureStderr();
  short_run(true);
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
  const Terminal terminal(100);
  short_run(false);
  EXPECT_EQ(terminal.shown(), "");
}

// The model has no matrix product, since oneDNN's allocations are not ours to control.
Loss elementwise_classifier(Trace& t, Tensor x, Tensor labels) {
  return cross_entropy_loss(dropout(x, 0.1) * t.weight("scale", {4}, init::ones), labels);
}

class Allocations : public ::testing::Test {
 protected:
  void SetUp() override {
    if (std::ranges::count(Device::names(), "cpu") == 0)
      GTEST_SKIP() << "this build has no cpu device";
    trainer.emplace(elementwise_classifier, Weights(Device::open("cpu")),
                    AdamW{.rate = cosine_decay(0.01, {.steps = 100})},
                    TrainerOptions{.clip_norm = 1});
  }

  std::optional<Trainer> trainer;
};

TEST_F(Allocations, SingleStepsMakeNone) {
  const std::vector<Array> batch = points(8).batch(0, 8);
  const Array long_labels = batch[1].as(DType::i64);
  const auto count_in_round = [&] {
    const std::int64_t before = testing::allocations();
    trainer->step(batch);
    trainer->step(batch[0], long_labels);
    for (int i = 0; i < 2; ++i) trainer->accumulate(16, batch);
    return testing::allocations() - before;
  };
  EXPECT_GT(count_in_round(), 0) << "compiling allocates";
  EXPECT_EQ(count_in_round(), 0);
}

TEST_F(Allocations, TheStepsOfAnEpochMakeNone) {
  const testing::TemporaryFolder folder;
  const Terminal terminal(100);
  for (const int physical : {8, 3}) {
    std::vector<std::int64_t> counts;
    counts.reserve(10);
    trainer->fit(points(80),
                 {.batch = 8,
                  .physical_batch = physical,
                  .log = folder / "log.csv",
                  .on_step = [&](const StepReport&) { counts.push_back(testing::allocations()); }});
    ASSERT_EQ(counts.size(), 10);
    EXPECT_EQ(counts.back(), counts.front());
  }
}

}  // namespace
}  // namespace einloom
