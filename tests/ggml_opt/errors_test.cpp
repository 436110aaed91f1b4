// A mistake ends in ggml's abort, with one message that says what to change.
#include <einloom/error.h>

#include <utility>

#include "ggml_opt/program.h"
#include "support/errors.h"

namespace einloom::testing {
namespace {

/// Leaves `ggml_abort` by an exception. One that gets out in any other way fails the test.
::testing::AssertionResult aborts_with(const std::function<void()>& action,
                                       std::initializer_list<std::string_view> parts) {
  struct Aborted {};
  static std::string message;
  message.clear();
  ggml_set_abort_callback([](const char* text) {
    if (message.empty()) message = text;
    throw Aborted();
  });
  try {
    action();
  } catch (const Aborted&) {
    ggml_set_abort_callback(nullptr);
    return fails_with([] { throw Error(message); }, parts);
  }
  ggml_set_abort_callback(nullptr);
  return ::testing::AssertionFailure() << "it did not abort";
}

class OptErrors : public ::testing::Test {
 protected:
  OptProgram program{"CPU"};
  ggml_context* c = program.compute();
  ggml_tensor* x = ggml_set_name(program.tensor({1, 2}), "x");
  ggml_tensor* w = ggml_set_name(program.parameter({1}, {1}), "w");
  ggml_tensor* outputs = ggml_mul(c, x, w);

  ggml_tensor* custom(ggml_tensor* operand, const std::string& name) const {
    const auto nothing = [](ggml_tensor*, const ggml_tensor*, int, int, void*) {};
    return ggml_set_name(ggml_map_custom1(c, operand, nothing, 1, nullptr), name.c_str());
  }

  std::function<void()> training(ggml_tensor* last) {
    return [this, last] {
      program.start(x, last);
      program.run();
    };
  }
};

TEST_F(OptErrors, OneMessageListsEveryOpThatBlocks) {
  EXPECT_TRUE(aborts_with(training(custom(ggml_sqr(c, custom(outputs, "first")), "second")),
                          {"einloom: ggml_opt_alloc:", "MAP_CUSTOM1 \"first\"", "\"second\""}));
}

TEST_F(OptErrors, AListThatGgmlWouldCutGoesWholeToStandardError) {
  for (int i = 0; i < 100; ++i) outputs = custom(outputs, "op " + std::to_string(i));
  ::testing::internal::CaptureStderr();
  EXPECT_TRUE(aborts_with(training(outputs), {"ggml_opt_alloc failed, as standard error says"}));
  EXPECT_NE(::testing::internal::GetCapturedStderr().find("\"op 99\""), std::string::npos);
}

TEST_F(OptErrors, GraphsThatCannotTrain) {
  EXPECT_TRUE(aborts_with(training(ggml_sqr(c, x)), {"nothing to train", "ggml_set_param"}));
  ggml_tensor* bare = ggml_set_name(ggml_new_tensor_1d(c, GGML_TYPE_F32, 1), "bare");
  EXPECT_TRUE(aborts_with(training(ggml_add(c, outputs, bare)), {"\"bare\"", "has no memory"}));

  ggml_backend_tensor_alloc(w->buffer, bare, w->data);
  ggml_set_param(bare);
  EXPECT_TRUE(aborts_with(training(ggml_add(c, outputs, bare)), {"\"w\"", "share memory"}));

  ggml_tensor* blocks = program.tensor({32}, {}, GGML_TYPE_Q8_0);
  ggml_set_param(blocks);
  EXPECT_TRUE(aborts_with(training(ggml_mul_mat(c, blocks, program.tensor({32}))),
                          {"q8_0 [32]", "can be trained"}));
  ggml_tensor* term = ggml_sum(c, outputs);
  ggml_set_loss(term);
  EXPECT_TRUE(aborts_with(training(term), {"ggml_opt_init", "one loss"}));
}

TEST_F(OptErrors, OptionsThatMakeNoSense) {
  const auto with = [&](const auto& change) {
    return [&] {
      const ggml_opt_params before = program.options;
      change(program.options);
      program.options.ctx_compute = c;
      program.options.inputs = x;
      program.options.outputs = outputs;
      ggml_opt_context_t optimizer = ggml_opt_init(std::exchange(program.options, before));
      const OptimizerPtr owner(optimizer, ggml_opt_free);
      ggml_opt_alloc(optimizer, true);
      ggml_opt_eval(optimizer, nullptr);
    };
  };
  EXPECT_TRUE(aborts_with(with([](auto& o) { o.opt_period = 0; }), {"opt_period is 0"}));
  EXPECT_TRUE(aborts_with(with([](auto& o) { o.backend_sched = nullptr; }), {"sched is NULL"}));
  EXPECT_TRUE(aborts_with(with([](auto& o) { o.get_opt_pars = nullptr; }), {"pars is NULL"}));
  EXPECT_TRUE(aborts_with(with([](auto& o) { o.optimizer = GGML_OPT_OPTIMIZER_TYPE_COUNT; }),
                          {"optimizer is 2"}));
  EXPECT_TRUE(aborts_with(with([](auto& o) { o.build_type = GGML_OPT_BUILD_TYPE_FORWARD; }),
                          {"a backward pass needs"}));
  EXPECT_TRUE(aborts_with([&] { program.start(x, nullptr); }, {"set all of ctx_compute"}));

  program.options.get_opt_pars = [](void*) -> ggml_opt_optimizer_params { return {.sgd = {-1}}; };
  EXPECT_TRUE(aborts_with(training(outputs), {"ggml_opt_eval", "rate is -1"}));
  program.options.get_opt_pars = [](void*) -> ggml_opt_optimizer_params { throw 1; };
  EXPECT_TRUE(aborts_with(training(outputs), {"a callback threw"}));
  EXPECT_EQ(get(w)[0], 1);
}

TEST_F(OptErrors, CallsOutOfOrder) {
  ggml_opt_context_t optimizer = program.start(x, outputs);
  EXPECT_TRUE(aborts_with([&] { ggml_opt_eval(optimizer, nullptr); }, {"needs a ggml_opt_alloc"}));
  EXPECT_TRUE(aborts_with([&] { program.allocate(c, x, outputs); }, {"for dynamic graphs"}));
  ggml_opt_alloc(optimizer, true);
  EXPECT_TRUE(aborts_with([&] { ggml_opt_alloc(optimizer, true); }, {"called twice"}));

  program.options.opt_period = 2;
  optimizer = program.start();
  EXPECT_EQ(ggml_opt_loss(optimizer), nullptr);
  EXPECT_TRUE(aborts_with([&] { ggml_opt_alloc(optimizer, true); }, {"ggml_opt_prepare_alloc"}));
  program.allocate(c, x, outputs);
  ggml_opt_eval(optimizer, nullptr);
  ggml_tensor* other = ggml_mul(c, x, program.parameter({1}, {1}));
  EXPECT_TRUE(aborts_with([&] { program.allocate(c, x, other); }, {"other parameters"}));
}

TEST_F(OptErrors, DatasetsThatDoNotFit) {
  const auto make = [](ggml_type type, std::int64_t width, std::int64_t size) {
    return [=] { ggml_opt_dataset_init(type, type, width, 0, size, 1); };
  };
  EXPECT_TRUE(aborts_with(make(GGML_TYPE_F32, 1, 0), {"ggml_opt_dataset_init: ndata is 0"}));
  EXPECT_TRUE(aborts_with(make(GGML_TYPE_COUNT, 1, 1), {"no ggml_type"}));
  EXPECT_TRUE(aborts_with(make(GGML_TYPE_Q8_0, 5, 1), {"multiple of 32"}));
  EXPECT_TRUE(aborts_with(make(GGML_TYPE_F32, 1LL << 40, 1LL << 40), {"out of memory"}));

  const DatasetPtr six = make_dataset({0, 1, 2, 3, 4, 5}, 1, {}, 1, 2);
  const auto batch = [&](ggml_tensor* data, ggml_tensor* labels, std::int64_t index) {
    return [=, &six] { ggml_opt_dataset_get_batch(six.get(), data, labels, index); };
  };
  EXPECT_TRUE(aborts_with(batch(x, nullptr, 3), {"ibatch is 3", "3 whole batches"}));
  EXPECT_TRUE(aborts_with(batch(x, nullptr, -1), {"ibatch is -1"}));
  EXPECT_TRUE(aborts_with(batch(w, nullptr, 0), {"no multiple of a shard"}));
  EXPECT_TRUE(aborts_with(batch(x, x, 0), {"ne_label of 0"}));
  EXPECT_TRUE(aborts_with(batch(program.tensor({2}, {}, GGML_TYPE_I32), nullptr, 0), {"i32 [2]"}));

  ggml_opt_context_t optimizer = program.start(x, outputs);
  EXPECT_TRUE(aborts_with([&] { ggml_opt_dataset_shuffle(optimizer, six.get(), 3); }, {"is 3"}));
  for (const int split : {3, 8}) {
    EXPECT_TRUE(aborts_with(
        [&] { ggml_opt_epoch(optimizer, six.get(), nullptr, nullptr, split, nullptr, nullptr); },
        {"ggml_opt_epoch: idata_split is"}));
  }
  const auto fit = [&](std::int64_t logical_batch, float split) {
    return [&, logical_batch, split] {
      ggml_opt_fit(program.scheduler(), c, x, outputs, six.get(), GGML_OPT_LOSS_TYPE_SUM,
                   GGML_OPT_OPTIMIZER_TYPE_SGD, unit_steps, 1, logical_batch, split, true);
    };
  };
  EXPECT_TRUE(aborts_with(fit(0, 0), {"no multiple of nbatch_logical, 0"}));
  EXPECT_TRUE(aborts_with(fit(3, 0), {"nbatch_logical is 3"}));
  EXPECT_TRUE(aborts_with(fit(2, 1), {"val_split is 1"}));
}

}  // namespace
}  // namespace einloom::testing
