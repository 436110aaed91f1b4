// The losses, the optimizers and the results, against values worked out here.
#include <cmath>

#include "ggml_opt/program.h"
#include "support/tolerance.h"

namespace einloom::testing {
namespace {

using OptTraining = LeadTest;

::testing::AssertionResult are_near(const Floats& actual, const std::vector<double>& expected,
                                    double tolerance = 1e-6) {
  return are_within(std::vector<double>(actual.begin(), actual.end()), expected, tolerance);
}

template <class Integer>
std::vector<Integer> integers_of(const ggml_tensor* tensor) {
  std::vector<Integer> values(ggml_nelements(tensor));
  ggml_backend_tensor_get(tensor, values.data(), 0, values.size() * sizeof(Integer));
  return values;
}

TEST_P(OptTraining, CrossEntropyHasItsTrueGradientForAnyLabels) {
  const Floats logits = {0, 1, 2, 3, 1, -INFINITY, 5, 5, 0}, labels = {0, 0, 1, 0.5, 2, 0, 0, 0, 0};
  double loss = 0;
  std::vector<double> gradient;
  for (int first = 0; first < 9; first += 3) {
    const double total =
        std::exp(logits[first]) + std::exp(logits[first + 1]) + std::exp(logits[first + 2]);
    const double weight = labels[first] + labels[first + 1] + labels[first + 2];
    for (int i = first; i < first + 3; ++i) {
      if (labels[i] != 0) loss -= labels[i] * (logits[i] - std::log(total)) / 3;
      gradient.push_back((weight * std::exp(logits[i]) / total - labels[i]) / 3 / 2);
    }
  }
  // A third axis, which ggml's argmax refuses.
  ggml_tensor* x = program.tensor({3, 1, 3}, logits);
  ggml_tensor* w = program.parameter({3, 1, 3}, {});
  program.options.loss_type = GGML_OPT_LOSS_TYPE_CROSS_ENTROPY;
  program.options.opt_period = 2;
  ggml_opt_context_t optimizer = program.start(x, ggml_add(program.compute(), x, w));
  set(ggml_opt_labels(optimizer), labels);
  const Result result;
  EXPECT_NEAR(program.run(true, result), loss / 2, 1e-6);
  EXPECT_TRUE(are_near(get(ggml_opt_grad_acc(optimizer, w)), gradient));
  EXPECT_EQ(integers_of<std::int32_t>(ggml_opt_pred(optimizer)), (std::vector{2, 0, 1}));
  EXPECT_EQ(integers_of<std::int64_t>(ggml_opt_ncorrect(optimizer))[0], 1);

  program.run(false, result);
  const Summary summary = result.summary();
  EXPECT_EQ(summary.count, 6);
  EXPECT_NEAR(summary.loss, loss, 1e-6);
  EXPECT_DOUBLE_EQ(summary.accuracy, 1.0 / 3);
  EXPECT_DOUBLE_EQ(summary.accuracy_uncertainty, std::sqrt(2.0 / 9 / 5));
  std::vector<std::int32_t> predictions(6);
  ggml_opt_result_pred(result, predictions.data());
  EXPECT_EQ(predictions, (std::vector{2, 0, 1, 2, 0, 1}));
}

TEST_P(OptTraining, BatchesOfDifferentSizesCountByTheirExamples) {
  ggml_tensor* w = program.parameter({2}, {1, 3});
  program.options.loss_type = GGML_OPT_LOSS_TYPE_MEAN_SQUARED_ERROR;
  ggml_opt_context_t optimizer = program.start();
  const Result result;
  for (const int batch : {1, 3}) {
    const ggml_context_ptr context = make_context();
    ggml_tensor* outputs = ggml_repeat_4d(context.get(), w, 2, batch, 1, 1);
    program.allocate(context.get(), w, outputs, /*backward=*/batch == 3);
    set(ggml_opt_labels(optimizer), Floats(2 * batch, batch == 1 ? 0 : 2));
    ggml_opt_eval(optimizer, result);
    EXPECT_EQ(ggml_opt_pred(optimizer), nullptr);
  }
  EXPECT_EQ(result.summary().count, 4);
  EXPECT_NEAR(result.summary().loss, (5 + 3 * 1) / 4.0, 1e-6);
  EXPECT_TRUE(are_near(get(w), {2, 2}));
}

TEST_P(OptTraining, HyperParametersAreFetchedForEachOptimizerStep) {
  for (const auto type : {GGML_OPT_OPTIMIZER_TYPE_ADAMW, GGML_OPT_OPTIMIZER_TYPE_SGD}) {
    for (const int period : {1, 2}) {
      int calls = 0;
      program.options.get_opt_pars_ud = &calls;
      program.options.get_opt_pars = [](void* count) -> ggml_opt_optimizer_params {
        const float rate = 0.125F / static_cast<float>(++*static_cast<int*>(count));
        return {.adamw = {rate, 0.5, 0.75, 0.25, 0.5}, .sgd = {rate, 0.5}};
      };
      program.options.optimizer = type;
      program.options.opt_period = period;
      ggml_tensor* w = program.parameter({1}, {2});
      ggml_opt_context_t optimizer = program.start(w, ggml_sqr(program.compute(), w));
      EXPECT_EQ(ggml_opt_context_optimizer_type(optimizer), type);

      double expected = 2, mean = 0, square = 0;
      for (int call = 1; call <= 4; ++call) {
        const int step = call == 4 ? 1 : call;
        if (call == 4) ggml_opt_reset(optimizer, /*optimizer=*/true);
        const double gradient = 2 * expected * period;
        mean = (step == 1 ? 0 : 0.5 * mean) + 0.5 * gradient;
        square = (step == 1 ? 0 : 0.75 * square) + 0.25 * gradient * gradient;
        const double adam = mean / (1 - std::pow(0.5, step)) /
                            (std::sqrt(square / (1 - std::pow(0.75, step))) + 0.25);
        expected -= 0.125 / call *
                    (0.5 * expected + (type == GGML_OPT_OPTIMIZER_TYPE_SGD ? gradient : adam));
        program.run(/*backward=*/false);
        for (int i = 0; i < period; ++i) program.run();
        EXPECT_EQ(calls, call);
        EXPECT_NEAR(get(w)[0], expected, 2e-6);
      }
    }
  }
}

TEST_P(OptTraining, AccumulatorsLastUntilTheNextAllocationAndCanBeSet) {
  ggml_tensor* x = program.tensor({1}, {1});
  ggml_tensor* w = program.parameter({1}, {0});
  ggml_tensor* outputs = ggml_mul(program.compute(), x, w);
  EXPECT_EQ(ggml_opt_grad_acc(program.start(x, outputs), w), nullptr) << "none with a period of 1";
  program.options.opt_period = 2;
  ggml_opt_context_t optimizer = program.start(x, outputs);
  EXPECT_EQ(ggml_opt_grad_acc(optimizer, x), nullptr);
  ggml_tensor* accumulator = ggml_opt_grad_acc(optimizer, w);
  program.run();
  set(accumulator, {10});
  set(ggml_opt_grad_acc(optimizer, ggml_opt_loss(optimizer)), {4});
  program.run();
  EXPECT_EQ(get(w)[0], -14);
  EXPECT_EQ(get(accumulator)[0], 14);
  ggml_opt_alloc(optimizer, true);
  EXPECT_EQ(get(accumulator)[0], 0);
  ggml_opt_eval(optimizer, nullptr);
  EXPECT_EQ(get(accumulator)[0], 1);
  ggml_opt_reset(optimizer, /*optimizer=*/false);
  EXPECT_EQ(get(accumulator)[0], 0);
}

TEST_P(OptTraining, TheGradientBuildTypeLeavesTheParameters) {
  ggml_tensor* w = program.parameter({2}, {1, 2});
  program.options.build_type = GGML_OPT_BUILD_TYPE_GRAD;
  ggml_opt_context_t optimizer = program.start(w, ggml_sqr(program.compute(), w));
  for (int i = 0; i < 2; ++i) program.run();
  EXPECT_EQ(get(ggml_opt_grad_acc(optimizer, w)), (Floats{2, 4}));
  EXPECT_EQ(get(w), (Floats{1, 2}));
}

TEST_P(OptTraining, AParameterBesideTheLossHasNoGradient) {
  ggml_context* c = program.compute();
  ggml_tensor* w = program.parameter({1}, {1});
  ggml_tensor* aside = program.parameter({1}, {5});
  ggml_opt_context_t optimizer = program.start();
  ggml_cgraph* graph = ggml_new_graph(c);
  ggml_tensor* outputs = ggml_sqr(c, w);
  for (ggml_tensor* node : {ggml_sqr(c, aside), outputs}) ggml_build_forward_expand(graph, node);
  ggml_opt_prepare_alloc(optimizer, c, graph, w, outputs);
  ggml_opt_alloc(optimizer, true);
  ggml_opt_eval(optimizer, nullptr);
  EXPECT_EQ(get(w)[0], -1);
  EXPECT_EQ(get(aside)[0], 5);
}

TEST_P(OptTraining, GradientsPassThroughFrozenWeightsOfAnyStorage) {
  for (const ggml_type type : {GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_Q8_0}) {
    Floats values(64, 127);  // exact in each type
    values[1] = values[33] = -64;
    ggml_tensor* frozen = program.tensor({32, 2}, values, type);
    ggml_tensor* w = program.parameter({32}, {});
    program.start(frozen, ggml_mul_mat(program.compute(), frozen, w));
    program.run();
    EXPECT_EQ(get(w)[0], -254) << ggml_type_name(type);
    EXPECT_EQ(get(w)[1], 128) << ggml_type_name(type);
  }
}

TEST_P(OptTraining, AHalfPrecisionParameterGathersStepsBelowItsPrecision) {
  ggml_tensor* x = program.tensor({1}, {0x1p-13F});
  ggml_tensor* w = program.tensor({1}, {1}, GGML_TYPE_F16);
  ggml_set_param(w);
  ggml_context* c = program.compute();
  program.start(x, ggml_mul(c, x, ggml_cast(c, w, GGML_TYPE_F32)));
  for (int i = 0; i < 16; ++i) program.run();
  EXPECT_EQ(ggml_fp16_to_fp32(integers_of<ggml_fp16_t>(w)[0]), 1 - 0x1p-9F);
}

TEST_P(OptTraining, ABatchWithoutAFiniteLossTrainsNothingAndIsReportedOnce) {
  for (const int period : {1, 2}) {
    ggml_context* c = program.compute();
    ggml_tensor* x = program.tensor({1});
    ggml_tensor* w = program.parameter({1}, {0});
    program.options.opt_period = period;
    ggml_tensor* outputs = ggml_mul(c, ggml_set_name(ggml_sqrt(c, x), "root"), w);
    program.start(x, outputs);
    const Log log;
    for (const float value : {4, -1, -1, -1, -1, 9}) {
      set(x, {value});
      EXPECT_EQ(std::isnan(program.run()), value < 0);
      EXPECT_EQ(std::isnan(get(outputs)[0]), value < 0);
    }
    EXPECT_EQ(get(w)[0], -5);
    EXPECT_EQ(log.count("trains nothing"), 1);
    EXPECT_EQ(log.count("the graph (root): sqrt"), 1) << log.text();
  }
}

TEST_P(OptTraining, FitTakesClassIndicesAndReportsItsProgress) {
  const DatasetPtr dataset(ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_I32, 1, 1, 8, 1),
                           ggml_opt_dataset_free);
  set(ggml_opt_dataset_data(dataset.get()), {-4, -3, -2, -1, 1, 2, 3, 4});
  set(ggml_opt_dataset_labels(dataset.get()), {0, 0, 0, 0, 1, 1, 1, 1});
  EXPECT_EQ(ggml_opt_dataset_ndata(dataset.get()), 8);
  ggml_tensor* x = program.tensor({1, 2});
  ggml_tensor* w = program.parameter({1, 2}, {});
  static std::vector<std::int64_t> epochs;
  epochs.clear();
  const auto noting_epochs = [](void* epoch) {
    epochs.push_back(*static_cast<std::int64_t*>(epoch));
    return unit_steps();
  };
  ::testing::internal::CaptureStderr();
  ggml_opt_fit(program.scheduler(), program.compute(), x, ggml_mul_mat(program.compute(), w, x),
               dataset.get(), GGML_OPT_LOSS_TYPE_CROSS_ENTROPY, GGML_OPT_OPTIMIZER_TYPE_SGD,
               noting_epochs, 2, 2, 0.25, /*silent=*/false);
  const std::string text = ::testing::internal::GetCapturedStderr();
  EXPECT_EQ(epochs, (std::vector<std::int64_t>{1, 1, 1, 2, 2, 2}));
  EXPECT_LT(get(w)[0], get(w)[1]);
  for (const char* part :
       {"ggml_opt_fit: epoch 0002/0002:\n", "train: [██▋     ] data=0000002/0000006",
        "val:   [████████] data=0000002/0000002", "acc=100.00±0.00% t=00:00:0",
        "ggml_opt_fit: training took 00:00:"}) {
    EXPECT_NE(text.find(part), std::string::npos) << part << " in " << text;
  }
}

ON_EVERY_LEAD(OptTraining);

TEST(OptDataset, GivesBatchesToHostMemory) {
  const DatasetPtr dataset = make_dataset({0, 1, 2, 3, 4, 5, 6, 7}, 2, {10, 11, 12, 13});
  Floats data(4), labels(2);
  ggml_opt_dataset_get_batch_host(dataset.get(), data.data(), 4 * sizeof(float), labels.data(), 1);
  EXPECT_EQ(data, (Floats{4, 5, 6, 7}));
  EXPECT_EQ(labels, (Floats{12, 13}));
  EXPECT_EQ(ggml_opt_dataset_labels(make_dataset({1}).get()), nullptr);
}

}  // namespace
}  // namespace einloom::testing
