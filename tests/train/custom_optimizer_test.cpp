#include <cmath>

#include "models.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

using CustomOptimizers = DeviceTest;

Tensor adam_by_hand(OptimizerStep& s) {
  const Tensor beta = s.hyper_parameter("beta1");
  Tensor& average = s.slot("average");
  Tensor& square = s.slot("square");
  average = beta * average + (1 - beta) * s.gradient;
  square = 0.75 * square + 0.25 * s.gradient * s.gradient;
  const Tensor root = sqrt(square / (1 - pow(0.75, s.step))) + 0.01;
  return s.weight * (1 - s.rate * s.weight_decay) -
         s.rate * average / (1 - pow(beta, s.step)) / root;
}

double falling_beta(std::int64_t step) { return 0.9 - 0.01 * static_cast<double>(step); }

CustomOptimizer own_adam() {
  return {.name = "Adam",
          .update = adam_by_hand,
          .rate = warm_up(0.05, 3),
          .weight_decay = 0.1,
          .hyper_parameters = {{"beta1", falling_beta}}};
}

TEST_P(CustomOptimizers, AgreeWithTheBuiltInOneUnderGroupsClippingAndAccumulation) {
  const AdamW built_in{warm_up(0.05, 3), falling_beta, 0.75, 0.01, 0.1};
  const TrainerOptions options{.groups = {{.names = "output", .rate_factor = 2, .weight_decay = 0}},
                               .clip_norm = 0.3};
  for (const int physical : {8, 3}) {
    const Weights ours(device()), theirs(device());
    Trainer(classifier, ours, own_adam(), options).epoch(points(48), {8, physical});
    Trainer(classifier, theirs, built_in, options).epoch(points(48), {8, physical});
    for (const std::string& name : theirs.names()) {
      const std::vector<double> got = ours.get(name).values(), wanted = theirs.get(name).values();
      for (std::size_t i = 0; i < got.size(); ++i) EXPECT_NEAR(got[i], wanted[i], 1e-5) << name;
    }
  }
}

// A product and a reduction read all of the weight, so it cannot be overwritten as they go.
TEST_P(CustomOptimizers, MayMixTheElementsAndKeepSlotsOfAnyShape) {
  const auto update = [](OptimizerStep& s) {
    Tensor& total = s.slot("total", {});
    Tensor& previous = s.slot("previous");
    total = total + sum(s.weight);
    const Tensor next = linear(s.weight, s.gradient) - s.rate * total - previous;
    previous = s.weight;
    return next;
  };
  const auto loss = [](Trace& t, Tensor x) { return mean(t.weight("w", {2, 2}, init::zeros) * x); };
  const Array swapping({1, 2, 2}, {0, 4, 4, 0});
  for (const int logical : {1, 2}) {
    Weights weights(device());
    weights.set("w", Array({2, 2}, {1, 2, 3, 4}));
    Trainer trainer(loss, weights,
                    CustomOptimizer{.name = "mixing", .update = update, .rate = 0.5});
    for (int i = 0; i < 2 * logical; ++i) trainer.accumulate(logical, swapping);
    EXPECT_EQ(weights.get("w"), Array({2, 2}, {-5, -5, -5, -5}));
  }
}

TEST_P(CustomOptimizers, ResumeExactlyAndSurviveABadBatch) {
  const TemporaryFolder folder;
  const Weights whole(device()), first(device()), second(device());
  Trainer(classifier, whole, own_adam()).fit(points(20), {.batch = 8, .steps = 7});
  FitOptions options{.batch = 8, .steps = 4, .checkpoint = folder / "run.gguf"};
  Trainer(classifier, first, own_adam()).fit(points(20), options);

  Trainer resumed(classifier, second, own_adam());
  resumed.fit(points(20), options);
  std::vector<Array> spoiled = points(20).batch(0, 8);
  spoiled[0].data<float>()[0] = NAN;
  EXPECT_TRUE(fails_with([&] { resumed.step(spoiled); }, {"has changed nothing"}));
  EXPECT_EQ(snapshot(second), snapshot(first));
  options.steps = 7;
  resumed.fit(points(20), options);
  EXPECT_EQ(snapshot(second), snapshot(whole));
}

ON_EVERY_DEVICE(CustomOptimizers);

CustomOptimizer with_velocity(const char* slot, double momentum, const char* name = "own") {
  return {.name = name, .update = [=](OptimizerStep& s) {
            Tensor& velocity = s.slot(slot);
            velocity = momentum * velocity + s.gradient;
            return s.weight - s.rate * velocity;
          }};
}

TEST(CustomOptimizerMistakes, ACheckpointOfAnotherOneIsRefused) {
  const TemporaryFolder folder;
  FitOptions options{.batch = 4, .steps = 1, .checkpoint = folder / "run.gguf"};
  const auto fit = [&](const Optimizer& optimizer) {
    Trainer(classifier, Weights(Device::open("reference")), optimizer).fit(points(8), options);
  };
  fit(with_velocity("v", 0.5));
  options.steps = 2;
  EXPECT_TRUE(fails_with([&] { fit(SGD{}); }, {"the custom optimizer \"own\"", "uses SGD"}));
  EXPECT_TRUE(fails_with([&] { fit(with_velocity("v", 0.5, "other")); }, {"\"own\"", "\"other\""}));
  EXPECT_TRUE(fails_with([&] { fit(with_velocity("v", 0.9)); }, {"allow_edited_model"}));
  options.allow_edited_model = true;
  EXPECT_TRUE(fails_with([&] { fit(with_velocity("u", 0.5)); }, {"einloom/v/hidden", "no longer"}));
  Trainer untraced(classifier, Weights(Device::open("reference")), with_velocity("u", 0.5));
  untraced.load(options.checkpoint);
  EXPECT_TRUE(fails_with([&] { untraced.step(points(4).batch(0, 4)); }, {"einloom/v/hidden"}));
  fit(with_velocity("v", 0.9));
}

TEST(CustomOptimizerMistakes, EachIsNamed) {
  using Update = std::function<Tensor(OptimizerStep&)>;
  const auto step = [](const CustomOptimizer& optimizer) {
    Trainer(tilted, Weights(Device::open("reference")), optimizer).step(Array({1}, {1}));
  };
  const Update plain = [](OptimizerStep& s) { return s.weight - s.rate * s.gradient; };
  const std::pair<Update, const char*> updates[] = {
      {nullptr, "no update function"},
      {[](OptimizerStep& s) { return s.weight - s.gradient; }, "never uses its rate"},
      {[](OptimizerStep& s) { return s.weight - s.rate * s.slot("v"); }, "never changes the slot"},
      {[](OptimizerStep& s) { return s.slot("master"); }, "cannot be called \"master\""},
      {[](OptimizerStep& s) { return s.hyper_parameter("beta"); }, "no hyper-parameter \"beta\""},
      {[](OptimizerStep& s) { return reshape(s.weight, {1}); }, "f32[1], but it must be f32[]"},
      {[](OptimizerStep& s) { return reshape(s.weight, {2}); }, "custom_optimizer_test.cpp:"},
      {[](OptimizerStep& s) { return dropout(s.weight, 0.5); }, "random numbers"},
  };
  for (const auto& each : updates)
    EXPECT_TRUE(fails_with([&] { step({.name = "own", .update = each.first}); }, {each.second}));
  EXPECT_TRUE(fails_with([&] { step({.update = plain}); }, {"needs a name"}));
  EXPECT_TRUE(fails_with([&] { step({.name = "own", .update = plain, .weight_decay = 0.1}); },
                         {"never uses its weight_decay"}));
  EXPECT_TRUE(fails_with(
      [&] { step({.name = "own", .update = plain, .hyper_parameters = {{"beta", NAN}}}); },
      {"beta is nan"}));
}

}  // namespace
}  // namespace einloom::testing
