// The 118 behaviours that ggml-opt's users rely on, through the C API, with each optimizer. Unless
// a check says otherwise, the output is x + w for x = 0..5, w starts at 3, the loss is the sum, and
// the rate is 1, so that AdamW lowers w by 1 at each step and SGD by the gradient.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "ggml_opt/program.h"
#include "support/behaviours.h"

namespace einloom::testing {
namespace {

struct Setup {
  std::string lead;
  ggml_opt_optimizer_type optimizer;

  bool is_adamw() const { return optimizer == GGML_OPT_OPTIMIZER_TYPE_ADAMW; }
};

struct Shift {
  explicit Shift(const Setup& setup, std::int64_t batch = 1)
      : program(setup.lead), x(program.tensor({1, batch})) {
    program.options.optimizer = setup.optimizer;
  }

  void start() { optimizer = program.start(x, outputs); }
  double weight() const { return get(w)[0]; }
  double accumulator() const { return get(ggml_opt_grad_acc(optimizer, w))[0]; }

  /// The batch from the datapoint `first`, set by hand.
  void run(int first, bool backward, ggml_opt_result_t result = nullptr) const {
    ggml_opt_alloc(optimizer, backward);
    Floats values(x->ne[1]);
    std::iota(values.begin(), values.end(), first);
    set(x, values);
    ggml_opt_eval(optimizer, result);
  }

  /// Trains up to `split` and evaluates the rest, by hand or as an epoch.
  void pass(bool by_hand, int split, ggml_opt_result_t training, ggml_opt_result_t validation) {
    if (by_hand) {
      for (int i = 0; i < 6; ++i) run(i, i < split, i < split ? training : validation);
    } else {
      ggml_opt_epoch(optimizer, data.get(), training, validation, split, nullptr, nullptr);
    }
  }

  OptProgram program;
  ggml_tensor* x;
  ggml_tensor* w = program.parameter({1}, {3});
  ggml_tensor* outputs = ggml_add(program.compute(), x, w);
  DatasetPtr data = make_dataset({0, 1, 2, 3, 4, 5});
  ggml_opt_context_t optimizer = nullptr;
};

/// `uncertainty` is not checked if it is negative.
void expect_result(const Result& result, int count, double loss, double uncertainty,
                   double tolerance = 0) {
  const Summary summary = result.summary();
  EXPECT_EQ(summary.count, count);
  EXPECT_NEAR(summary.loss, loss, tolerance);
  if (std::isnan(uncertainty)) {
    EXPECT_TRUE(std::isnan(summary.loss_uncertainty));
  } else if (uncertainty >= 0) {
    EXPECT_NEAR(summary.loss_uncertainty, uncertainty, uncertainty == 0 ? 0 : 1e-10);
  }
  EXPECT_TRUE(std::isnan(summary.accuracy));
  EXPECT_TRUE(std::isnan(summary.accuracy_uncertainty));
}

/// The datapoints of all whole batches, in their order.
std::vector<int> points_in(ggml_opt_dataset_t dataset, OptProgram& program, int batch) {
  ggml_tensor* data = program.tensor({2, batch});
  ggml_tensor* labels = program.tensor({1, batch});
  std::vector<int> points;
  for (int index = 0; index < 6 / batch; ++index) {
    ggml_opt_dataset_get_batch(dataset, data, labels, index);
    for (int i = 0; i < batch; ++i) {
      const int point = points.emplace_back(static_cast<int>(get(labels)[i]) / 256);
      EXPECT_EQ(get(labels)[i], 256 * point);
      EXPECT_EQ(get(data)[2 * i], 16 * point);
      EXPECT_EQ(get(data)[2 * i + 1], 16 * point + 1);
    }
  }
  return points;
}

int check_dataset(const Setup& setup) {
  int count = 0;
  Shift f(setup);
  f.start();
  for (const bool shuffle : {false, true}) {
    for (int shard = 1; shard <= 6; ++shard) {
      const DatasetPtr dataset = make_dataset({0, 1, 16, 17, 32, 33, 48, 49, 64, 65, 80, 81}, 2,
                                              {0, 256, 512, 768, 1024, 1280}, 1, shard);
      if (shuffle) ggml_opt_dataset_shuffle(f.optimizer, dataset.get(), -1);
      for (int batch = shard; batch <= 6; batch += shard) {
        const Behaviour behaviour(
            count, fmt::format("shuffle {}, shard {}, batch {}", shuffle, shard, batch));
        const std::vector<int> points = points_in(dataset.get(), f.program, batch);
        for (int i = 0; i < points.size(); ++i) {
          EXPECT_EQ(points[i], shuffle ? points[i / shard * shard] + i % shard : i);
          EXPECT_EQ(std::ranges::count(points, points[i]), 1);
        }
      }
    }
  }
  return count;
}

int check_gradient(const Setup& setup) {
  int count = 0;
  const Behaviour behaviour(count, "the accumulator grows");
  Shift f(setup);
  f.program.options.opt_period = 999999;
  f.start();
  for (int i = 0; i < 6; ++i) {
    f.run(i, true);
    EXPECT_EQ(f.accumulator(), i + 1);
  }
  return count;
}

int check_forward_backward(const Setup& setup) {
  int count = 0;
  for (const std::string level : {"by hand", "epoch", "shuffled epoch"}) {
    const bool by_hand = level == "by hand", shuffled = level == "shuffled epoch";
    Shift f(setup);
    f.start();
    if (shuffled) ggml_opt_dataset_shuffle(f.optimizer, f.data.get(), -1);
    const Result result;
    {
      const Behaviour behaviour(count, level + ": empty result");
      expect_result(result, 0, 0, NAN);
    }
    f.pass(by_hand, 0, nullptr, result);
    {
      const Behaviour behaviour(count, level + ": weights after forward");
      EXPECT_EQ(f.weight(), 3);
    }
    {
      const Behaviour behaviour(count, level + ": result after forward");
      expect_result(result, 6, 33, std::sqrt(3.5));
    }
    for (int i = 0; i < 10; ++i) f.program.run();
    set(f.w, {3});
    ggml_opt_reset(f.optimizer, false);
    ggml_opt_result_reset(result);
    f.pass(by_hand, 6, result, nullptr);
    {
      const Behaviour behaviour(count, level + ": weights after training");
      EXPECT_EQ(f.weight(), -3);
    }
    const Behaviour behaviour(count, level + ": result after training");
    expect_result(result, 6, 18, shuffled ? -1 : 0);
  }
  return count;
}

int check_epoch_against_fit(const Setup& setup) {
  int count = 0;
  const Behaviour behaviour(count, "a shuffled epoch is a fit of one epoch");
  Shift by_epoch(setup), by_fit(setup);
  by_epoch.program.options.get_opt_pars = ggml_opt_get_default_optimizer_params;
  by_epoch.start();
  ggml_opt_dataset_shuffle(by_epoch.optimizer, by_epoch.data.get(), -1);
  by_epoch.pass(false, 6, nullptr, nullptr);
  ggml_opt_fit(by_fit.program.scheduler(), by_fit.program.compute(), by_fit.x, by_fit.outputs,
               by_fit.data.get(), GGML_OPT_LOSS_TYPE_SUM, setup.optimizer,
               ggml_opt_get_default_optimizer_params, 1, 1, 0, true);
  EXPECT_NEAR(by_fit.weight(), 3 - 6e-3, 1e-5);
  EXPECT_EQ(by_epoch.weight(), by_fit.weight());
  return count;
}

int check_split(const Setup& setup) {
  int count = 0;
  for (const bool by_hand : {true, false}) {
    Shift f(setup);
    f.start();
    for (int epoch = 1; epoch <= 4; ++epoch) {
      const std::string name = fmt::format("by hand {}, epoch {}: ", by_hand, epoch);
      const Result training, validation;
      f.pass(by_hand, 4, training, validation);
      {
        const Behaviour behaviour(count, name + "weights");
        EXPECT_EQ(f.weight(), 3 - 4 * epoch);
      }
      {
        const Behaviour behaviour(count, name + "training result");
        expect_result(training, 4, 28 - 16 * epoch, 0);
      }
      const Behaviour behaviour(count, name + "validation result");
      expect_result(validation, 2, 15 - 8 * epoch, std::sqrt(0.5));
    }
  }
  return count;
}

int check_accumulation(const Setup& setup) {
  int count = 0;
  for (const int physical : {2, 1}) {
    for (const bool mean : {false, true}) {
      Shift f(setup, physical);
      f.program.options.loss_type = mean ? GGML_OPT_LOSS_TYPE_MEAN : GGML_OPT_LOSS_TYPE_SUM;
      f.program.options.opt_period = 6 / physical;
      f.start();
      const double divisor = mean ? 6 : 1, tolerance = mean ? 1e-6 : 0;
      const double step = setup.is_adamw() ? 1 : 6 / divisor;
      for (int epoch = 1; epoch <= 4; ++epoch) {
        const std::string name =
            fmt::format("physical {}, mean {}, epoch {}: ", physical, mean, epoch);
        const Result result;
        {
          const Behaviour behaviour(count, name + "accumulator, which outlasts the step");
          for (int seen = physical; seen <= 6; seen += physical) {
            f.run(seen - physical, true, result);
            EXPECT_NEAR(f.accumulator(), seen / divisor, tolerance);
          }
        }
        {
          const Behaviour behaviour(count, name + "weights");
          EXPECT_NEAR(f.weight(), 3 - step * epoch, setup.is_adamw() ? 0 : tolerance);
        }
        const Behaviour behaviour(count, name + "result");
        expect_result(result, 6, (33 - 6 * step * (epoch - 1)) / divisor, -1, tolerance);
      }
    }
  }
  return count;
}

int check_regression(const Setup& setup) {
  int count = 0;
  const Behaviour behaviour(count, "a line is fitted");
  // Plain descent needs the slope and the offset on one scale.
  const float unit = setup.is_adamw() ? 1 : 0.02F;
  std::mt19937 generator(12345);
  std::normal_distribution<float> noise(0, 0.1F);
  Floats xs, ys;
  for (int i = -100; i <= 100; ++i) {
    ys.push_back(1.2F * xs.emplace_back(unit * i) + 3.4F + noise(generator));
  }
  OptProgram program(setup.lead);
  ggml_tensor* x = program.tensor({1, 201});
  ggml_tensor* slope = program.parameter({1}, {1});
  ggml_tensor* offset = program.parameter({1}, {3});
  ggml_context* c = program.compute();
  const auto rates = [](void*) {
    ggml_opt_optimizer_params values = ggml_opt_get_default_optimizer_params(nullptr);
    values.adamw.alpha = values.sgd.alpha = 0.1F;
    return values;
  };
  ggml_opt_fit(program.scheduler(), c, x, ggml_add(c, ggml_mul(c, x, slope), offset),
               make_dataset(xs, 1, ys).get(), GGML_OPT_LOSS_TYPE_MEAN_SQUARED_ERROR,
               setup.optimizer, rates, 100, 201, 0, true);
  EXPECT_NEAR(get(slope)[0], 1.2, 1e-2);
  EXPECT_NEAR(get(offset)[0], 3.4, 1e-2);
  return count;
}

void check_all(const Setup& setup) {
  expect_118_behaviours({check_dataset(setup), check_gradient(setup), check_forward_backward(setup),
                         check_epoch_against_fit(setup), check_split(setup),
                         check_accumulation(setup), check_regression(setup)});
}

using OptContract = LeadTest;

TEST_P(OptContract, HoldsAll118BehavioursWithAdamW) {
  check_all({GetParam(), GGML_OPT_OPTIMIZER_TYPE_ADAMW});
}

TEST_P(OptContract, HoldsAll118BehavioursWithSgd) {
  check_all({GetParam(), GGML_OPT_OPTIMIZER_TYPE_SGD});
}

ON_EVERY_LEAD(OptContract);

}  // namespace
}  // namespace einloom::testing
