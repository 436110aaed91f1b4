// Whole training steps against the reference.
#include "cuda/gpus.h"
#include "cuda/models.h"
#include "lora/comparisons.h"
#include "runtime/store.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/tolerance.h"

namespace einloom::testing {
namespace {

using enum ComputePrecision;

std::vector<double> losses_of(Trainer& trainer, const std::vector<Array>& batch) {
  std::vector<double> losses(4);
  for (double& loss : losses) loss = trainer.step(batch).loss();
  return losses;
}

class Training : public GpuTest {
 protected:
  void expect_losses_within(ComputePrecision precision, double allowed) {
    const Device device = open(precision);
    const std::vector models = {small_perceptron(), small_convolutional(), small_transformer()};
    std::vector<Trainer> trainers;
    for (const SmallModel& model : models)
      trainers.emplace_back(model.loss, Weights(device), AdamW{.rate = 3e-3}).explain(model.batch);
    for (std::size_t i = 0; i < models.size(); ++i) {
      Trainer exact(models[i].loss, Weights(Device::open("reference")), AdamW{.rate = 3e-3});
      const std::vector<double> expected = losses_of(exact, models[i].batch);
      ASSERT_GT(expected.front() - expected.back(), 2 * allowed) << models[i].name;
      EXPECT_TRUE(are_within(losses_of(trainers[i], models[i].batch), expected, allowed))
          << models[i].name;
    }
  }
};
ON_EVERY_GPU(Training);

TEST_P(Training, FollowsTheReferenceInF32) { expect_losses_within(f32, 2e-5); }
TEST_P(Training, FollowsTheReferenceInTf32) { expect_losses_within(tf32, 3e-3); }
TEST_P(Training, FollowsTheReferenceInBf16) { expect_losses_within(bf16, 2e-2); }

TEST_P(Training, AdaptsAQuantizedBaseWithClippingAndRecomputation) {
  const SmallModel model = small_transformer();
  const TrainerOptions options = {
      .clip_norm = 0.1, .lora = LoraOptions{.targets = {"block.*"}}, .recompute = {"block.1"}};
  const Weights fresh(Device::open("reference"));
  Trainer(model.loss, fresh).explain(model.batch);
  Arrays arrays;
  for (const std::string& name : fresh.names()) arrays[name] = fresh.get(name);
  const TemporaryFolder folder;
  write_encoded(folder / "base.gguf", arrays, "q4_0");

  const auto losses_on = [&](const Device& device) {
    Weights weights(device);
    weights.load(folder / "base.gguf");
    Trainer trainer(model.loss, weights, SGD{.rate = 1}, options);
    EXPECT_EQ(Access::store(weights).find("block.0.q")->buffer->bytes(), 32 * 18);
    return losses_of(trainer, model.batch);
  };
  const std::vector<double> expected = losses_on(Device::open("reference"));
  ASSERT_GT(expected.front() - expected.back(), 1e-2);
  EXPECT_TRUE(are_within(losses_on(open(f32)), expected, 2e-5));
}

TEST_P(Training, FitsBatchesThatAreSentAhead) {
  const SmallModel model = small_perceptron();
  const auto losses_on = [&](const Device& device) {
    std::vector<double> losses;
    Trainer(model.loss, Weights(device))
        .fit(Dataset(model.batch),
             {.batch = 12, .epochs = 2, .progress = false, .on_step = [&](const StepReport& step) {
                losses.push_back(step.results.loss());
              }});
    return losses;
  };
  EXPECT_TRUE(are_within(losses_on(open(f32)), losses_on(Device::open("reference")), 2e-5));
}

TEST_P(Training, SaysHowMuchMemoryIsMissing) {
  const Device device = open(f32);
  const auto huge = [](Trace& t) { return sum(t.uniform({1 << 19, 1 << 19})); };
  EXPECT_TRUE(
      fails_with([&] { Program(huge, device)(); },
                 {"out of memory", "(1048576 MiB)", "MiB of the", "are free", "smaller batch"}));
  EXPECT_EQ(Program([](Trace& t) { return t.full({}, 3); }, device)()[0].item(), 3);
}

TEST_P(Training, GoesOnAfterOtherProgramsHaveMovedOrLostTheArena) {
  const Device device = open(f32);
  const SmallModel model = small_perceptron();
  Trainer trainer(model.loss, Weights(device)),
      exact(model.loss, Weights(Device::open("reference")));
  const auto expect_a_right_step = [&] {
    EXPECT_NEAR(trainer.step(model.batch).loss(), exact.step(model.batch).loss(), 2e-5);
  };
  expect_a_right_step();
  {
    Program larger([](Trace& t) { return sum(t.uniform({1 << 20})); }, device);
    larger.explain({});
    expect_a_right_step();
  }
  expect_a_right_step();
  const auto huge = [](Trace& t) { return sum(t.uniform({1 << 19, 1 << 19})); };
  EXPECT_THROW(Program(huge, device)(), Error);
  expect_a_right_step();
}

TEST(StandIn, UploadsTheNextBatchWhileTheGraphRuns) {
  HostGpu gpu;
  const SmallModel model = small_perceptron();
  Trainer trainer(model.loss, Weights(gpu.device()));
  const Dataset data = Dataset(model.batch);
  trainer.epoch(data, {.batch = 10});
  gpu.history.clear();
  trainer.epoch(data, {.batch = 10});
  // Coefficients, the two arrays and the key; the graph; the next two arrays; the loss and the
  // norm of the gradients.
  EXPECT_EQ(gpu.history, std::string("uuuugaadd") + "uccugaadd" + "uccugaadd" + "uccugdd");
}

TEST(StandIn, IgnoresAWrongHint) {
  HostGpu gpu;
  const auto buffer = Access::target(gpu.device())->allocate({{DType::f32, {2}}});
  buffer->expect(Array({2}, {1, 2}).bytes());
  buffer->write(Array({2}, {1, 3}).bytes());
  EXPECT_EQ(buffer->to_array(), Array({2}, {1, 3}));
}

TEST(StandIn, SumsOverRanksWithoutTheHost) {
  HostGpu gpu;
  const std::shared_ptr<Target> target = Access::target(gpu.device());
  const auto full = target->allocate({{DType::f32, {2}}});
  const auto empty = target->allocate({{DType::f32, {0}}});
  full->write(Array({2}, {1, 2}).bytes());
  target->connect({.count = 3})(std::array{empty.get(), full.get()});
  EXPECT_EQ(gpu.history, "u");
  EXPECT_EQ(full->to_array(), Array({2}, {3, 6}));
}

}  // namespace
}  // namespace einloom::testing
