// The 118 behaviours of a training loop that ggml-opt's users rely on, on every device. Unless a
// check says otherwise, the output is x + w for x = 0..5, w starts at 3, the loss is the sum, and
// the optimizer lowers w by exactly 1 at each step.
#include <einloom/einloom.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "support/behaviours.h"
#include "support/devices.h"

namespace einloom {
namespace {

using testing::Behaviour;

Tensor shifted(Trace& t, Tensor x) { return x + t.weight("w", {}, init::constant(3)); }
Loss summed(Trace& t, Tensor x) { return sum_loss(shifted(t, x)); }
Loss averaged(Trace& t, Tensor x) { return mean_loss(shifted(t, x)); }

const AdamW unit_steps{.rate = 1, .beta1 = 0, .beta2 = 0, .epsilon = 0, .weight_decay = 0};

struct Fixture {
  explicit Fixture(const Device& device, Traced<Loss> loss = summed, Optimizer with = unit_steps)
      : weights(device), trainer(std::move(loss), weights, std::move(with)) {}

  double w() const { return weights.get("w").item(); }

  Results evaluate_singly(const Dataset& examples) {
    Results results;
    for (int i = 0; i < examples.size(); ++i) results += trainer.evaluate(examples.batch(i, 1));
    return results;
  }

  Results step_singly(const Dataset& examples) {
    Results results;
    for (int i = 0; i < examples.size(); ++i) results += trainer.step(examples.batch(i, 1));
    return results;
  }

  Dataset data{{Array({6}, {0, 1, 2, 3, 4, 5})}};
  Weights weights;
  Trainer trainer;
};

void expect_no_accuracy(const Results& results) {
  EXPECT_TRUE(std::isnan(results.accuracy()));
  EXPECT_TRUE(std::isnan(results.accuracy_uncertainty()));
}

void expect_results(const Results& results, int count, double loss, double uncertainty) {
  EXPECT_EQ(results.count(), count);
  EXPECT_EQ(results.loss(), loss);
  EXPECT_NEAR(results.loss_uncertainty(), uncertainty, uncertainty == 0 ? 0 : 1e-10);
  expect_no_accuracy(results);
}

/// The points in the order of their batches, as the device sees them.
std::vector<int> points_in(const Dataset& data, int batch, const Device& device) {
  Program copy([](Trace&, Tensor x, Tensor label) { return Outputs{x + 0, label + 0}; }, device);
  std::vector<int> points;
  for (int start = 0; start < data.size(); start += batch) {
    const std::vector<Array> arrays = copy(data.batch(start, batch));
    const std::vector<double> x = arrays[0].values(), labels = arrays[1].values();
    for (std::size_t i = 0; i < labels.size(); ++i) {
      const int point = static_cast<int>(labels[i]) / 256;
      EXPECT_EQ(labels[i], 256 * point);
      EXPECT_EQ(x[2 * i], 16 * point);
      EXPECT_EQ(x[2 * i + 1], 16 * point + 1);
      points.push_back(point);
    }
  }
  return points;
}

int check_dataset(const Device& device) {
  int count = 0;
  const Dataset data({Array({6, 2}, {0, 1, 16, 17, 32, 33, 48, 49, 64, 65, 80, 81}),
                      Array({6}, {0, 256, 512, 768, 1024, 1280})});
  for (const bool shuffle : {false, true}) {
    for (int shard = 1; shard <= 6; ++shard) {
      for (int batch = shard; batch <= 6; batch += shard) {
        const Behaviour behaviour(
            count, fmt::format("shuffle {}, shard {}, batch {}", shuffle, shard, batch));
        std::vector<int> points =
            points_in(shuffle ? data.shuffled(batch, {.shard = shard}) : data, batch, device);
        for (int i = 0; i < points.size(); ++i) {
          EXPECT_EQ(points[i], points[i / shard * shard] + i % shard) << "a shard stays together";
        }
        if (shuffle) std::ranges::sort(points);
        EXPECT_EQ(points, (std::vector{0, 1, 2, 3, 4, 5}));
      }
    }
  }
  return count;
}

int check_gradient(const Device& device) {
  int count = 0;
  const Behaviour behaviour(count, "the accumulator grows");
  Fixture f(device);
  for (int i = 0; i < 6; ++i) {
    f.trainer.accumulate(999999, f.data.batch(i, 1));
    EXPECT_EQ(f.trainer.accumulator("w").item(), i + 1);
  }
  return count;
}

int check_forward_backward(const Device& device) {
  int count = 0;
  for (const std::string level : {"single steps", "epoch", "shuffled epoch"}) {
    Fixture f(device);
    const bool singly = level == "single steps", shuffled = level == "shuffled epoch";
    const Dataset data = shuffled ? f.data.shuffled(1) : f.data;
    {
      const Behaviour behaviour(count, level + ": empty results");
      const Results results = singly ? Results() : f.trainer.epoch(data.slice(0, 0));
      EXPECT_EQ(results.count(), 0);
      EXPECT_EQ(results.loss(), 0);
      EXPECT_TRUE(std::isnan(results.loss_uncertainty()));
      expect_no_accuracy(results);
    }
    const Results forward =
        singly ? f.evaluate_singly(data) : f.trainer.evaluate(data, {.batch = 1});
    {
      const Behaviour behaviour(count, level + ": weights after forward");
      EXPECT_EQ(f.w(), 3);
    }
    {
      const Behaviour behaviour(count, level + ": results after forward");
      expect_results(forward, 6, 33, std::sqrt(3.5));
    }
    for (int i = 0; i < 10; ++i) f.trainer.step(data.batch(0, 1));
    f.weights.set("w", Array(Shape{}, {3}));
    f.trainer.reset({.optimizer = false});
    const Results trained = singly ? f.step_singly(data) : f.trainer.epoch(data, {.batch = 1});
    {
      const Behaviour behaviour(count, level + ": weights after training");
      EXPECT_EQ(f.w(), -3);
    }
    const Behaviour behaviour(count, level + ": results after training");
    EXPECT_EQ(trained.count(), 6);
    EXPECT_EQ(trained.loss(), 18);
    EXPECT_TRUE(shuffled || trained.loss_uncertainty() == 0);
    expect_no_accuracy(trained);
  }
  return count;
}

int check_epoch_against_fit(const Device& device) {
  int count = 0;
  const Behaviour behaviour(count, "a shuffled epoch is a fit of one epoch");
  Fixture by_epoch(device, summed, AdamW{}), by_fit(device, summed, AdamW{});
  const Results epoch = by_epoch.trainer.epoch(by_epoch.data.shuffled(0), {.batch = 1});
  const Results fit = by_fit.trainer.fit(by_fit.data, {.batch = 1, .epochs = 1}).at(0).training;
  EXPECT_LT(by_fit.w(), 3);
  EXPECT_EQ(by_epoch.w(), by_fit.w());
  EXPECT_EQ(epoch.loss(), fit.loss());
  return count;
}

int check_split(const Device& device) {
  int count = 0;
  for (const bool singly : {true, false}) {
    Fixture f(device);
    const auto check = [&](const EpochReport& report) {
      const auto epoch = static_cast<double>(report.epoch);
      const std::string name = fmt::format("singly {}, epoch {}: ", singly, epoch);
      {
        const Behaviour behaviour(count, name + "weights");
        EXPECT_EQ(f.w(), 3 - 4 * epoch);
      }
      {
        const Behaviour behaviour(count, name + "training results");
        expect_results(report.training, 4, 28 - 16 * epoch, 0);
      }
      const Behaviour behaviour(count, name + "validation results");
      expect_results(report.validation, 2, 15 - 8 * epoch, std::sqrt(0.5));
    };
    if (!singly) {
      f.trainer.fit(f.data, {.batch = 1,
                             .epochs = 4,
                             .shuffle = false,
                             .validation_split = 1.0 / 3,
                             .on_epoch = check});
      continue;
    }
    for (int epoch = 1; epoch <= 4; ++epoch) {
      check({epoch, f.step_singly(f.data.slice(0, 4)), f.evaluate_singly(f.data.slice(4, 6))});
    }
  }
  return count;
}

int check_accumulation(const Device& device) {
  int count = 0;
  for (const int physical : {2, 1}) {
    for (const bool mean : {false, true}) {
      Fixture f(device, mean ? averaged : summed);
      const double divisor = mean ? 6 : 1;
      for (int epoch = 1; epoch <= 4; ++epoch) {
        const std::string name =
            fmt::format("physical {}, mean {}, epoch {}: ", physical, mean, epoch);
        Results results;
        {
          const Behaviour behaviour(count, name + "accumulator");
          for (int seen = physical; seen <= 6; seen += physical) {
            results += f.trainer.accumulate(6, f.data.batch(seen - physical, physical));
            EXPECT_NEAR(f.trainer.accumulator("w").item(), seen % 6 / divisor, 1e-6);
          }
        }
        {
          const Behaviour behaviour(count, name + "weights");
          EXPECT_EQ(f.w(), 3 - epoch);
        }
        const Behaviour behaviour(count, name + "results");
        EXPECT_EQ(results.count(), 6);
        EXPECT_NEAR(results.loss(), (39 - 6 * epoch) / divisor, mean ? 1e-6 : 0);
        expect_no_accuracy(results);
      }
    }
  }
  return count;
}

int check_regression(const Device& device) {
  int count = 0;
  const Behaviour behaviour(count, "a line is fitted");
  std::mt19937 generator(12345);
  std::normal_distribution<float> noise(0, 0.1F);
  std::vector<float> xs, ys;
  for (int x = -100; x <= 100; ++x) {
    xs.push_back(x);
    ys.push_back(1.2F * x + 3.4F + noise(generator));
  }
  const auto loss = [](Trace& t, Tensor x, Tensor y) {
    return squared_error_loss(
        t.weight("a", {}, init::ones) * x + t.weight("b", {}, init::constant(3)), y);
  };
  Weights weights(device);
  Trainer(loss, weights, AdamW{.rate = 0.1, .weight_decay = 0})
      .fit(Dataset({Array({201}, xs), Array({201}, ys)}), {.batch = 201, .epochs = 100});
  EXPECT_NEAR(weights.get("a").item(), 1.2, 1e-2);
  EXPECT_NEAR(weights.get("b").item(), 3.4, 1e-2);
  return count;
}

using TrainingContract = testing::DeviceTest;

TEST_P(TrainingContract, HoldsAll118Behaviours) {
  const Device on = device();
  testing::expect_118_behaviours({check_dataset(on), check_gradient(on), check_forward_backward(on),
                                  check_epoch_against_fit(on), check_split(on),
                                  check_accumulation(on), check_regression(on)});
}

ON_EVERY_DEVICE(TrainingContract);

}  // namespace
}  // namespace einloom
