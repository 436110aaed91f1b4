// Static and dynamic graphs, and the program's tensors between calls.

#include <cstring>
#include <deque>

#include "ggml_opt/program.h"

namespace einloom::testing {
namespace {

using OptGraphs = LeadTest;

/// One step on a new graph of `x * w`. Its context is kept, so the next has other addresses.
struct Product {
  Product(OptProgram& program, ggml_opt_context_t optimizer, ggml_tensor* w, const Floats& values,
          bool backward = true, ggml_opt_result_t result = nullptr) {
    ggml_tensor* x = ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, 1, std::ssize(values));
    outputs = ggml_mul(context.get(), x, w);
    program.allocate(context.get(), x, outputs, backward);
    set(x, values);
    ggml_opt_eval(optimizer, result);
  }

  ggml_context_ptr context = make_context();
  ggml_tensor* outputs;
};

TEST_P(OptGraphs, DynamicGraphsStartEachPeriodWithEmptyAccumulators) {
  for (const int period : {1, 2}) {
    ggml_tensor* w = program.parameter({1}, {0});
    program.options.opt_period = period;
    ggml_opt_context_t optimizer = program.start();
    EXPECT_FALSE(ggml_opt_static_graphs(optimizer));
    for (int batch = 1; batch <= 4; ++batch) {
      const Product step(program, optimizer, w, {1});
      EXPECT_EQ(get(w)[0], -(batch / period * period));
      EXPECT_EQ(get(ggml_opt_grad_acc(optimizer, w))[0], (batch - 1) % period + 1);
    }
  }
}

TEST_P(OptGraphs, AnEvaluationDoesNotCountTowardsThePeriod) {
  ggml_tensor* x = program.tensor({1}, {1});
  ggml_tensor* w = program.parameter({1}, {0});
  program.options.opt_period = 2;
  program.start(x, ggml_mul(program.compute(), x, w));
  for (const float expected : {0, -2, -2, -4}) {
    program.run();
    program.run(/*backward=*/false);
    EXPECT_EQ(get(w)[0], expected);
  }
}

TEST_P(OptGraphs, EachStructureIsCompiledOnceAndAllShareTheOptimizer) {
  program.options.optimizer = GGML_OPT_OPTIMIZER_TYPE_ADAMW;
  program.options.get_opt_pars = ggml_opt_get_default_optimizer_params;
  program.options.opt_period = 2;
  const std::vector<Floats> batches = {{1}, {2, 3}, {-4, 1}, {-6}, {0.5, 9}, {2, 2}, {-1}, {7}};
  ggml_tensor* expected = program.parameter({1}, {1});
  ggml_tensor* x = program.tensor({1, 2});
  program.start(x, ggml_mul(program.compute(), x, expected));
  for (Floats batch : batches) {
    batch.resize(2);
    set(x, batch);
    program.run();
  }

  const Log log;
  ggml_tensor* w = program.parameter({1}, {1});
  ggml_opt_context_t optimizer = program.start();
  std::deque<Product> graphs;
  const Result result;
  for (const Floats& batch : batches)
    graphs.emplace_back(program, optimizer, w, batch, true, result);
  EXPECT_NEAR(get(w)[0], get(expected)[0], 1e-7);
  EXPECT_LT(get(w)[0], 0.999);
  EXPECT_EQ(result.summary().count, 12);
  EXPECT_EQ(log.count("compiled"), 2) << log.text();
}

TEST_P(OptGraphs, StructuresThatWereForgottenStillTrain) {
  if (GetParam() != "CPU") GTEST_SKIP() << "the same on every device";
  ggml_tensor* w = program.parameter({1}, {0});
  ggml_opt_context_t optimizer = program.start();
  const Log log;
  for (int size = 1; size <= 257; ++size) Product(program, optimizer, w, Floats(size, 1));
  for (const int size : {257, 1}) Product(program, optimizer, w, Floats(size, 1));
  EXPECT_EQ(get(w)[0], -(257 * 258 / 2 + 258));
  EXPECT_EQ(log.count("compiled"), 258);
}

TEST_P(OptGraphs, AGraphMayBeUsedAgainWithoutBeingRebuilt) {
  ggml_tensor* w = program.parameter({1}, {0});
  ggml_opt_context_t optimizer = program.start();
  ggml_tensor* x = ggml_new_tensor_1d(program.compute(), GGML_TYPE_F32, 1);
  ggml_tensor* outputs = ggml_mul(program.compute(), x, w);
  const Log log;
  for (const float value : {1, 2, 3}) {
    program.allocate(program.compute(), x, outputs);
    set(x, {value});
    ggml_opt_eval(optimizer, nullptr);
  }
  EXPECT_EQ(get(w)[0], -6);
  EXPECT_EQ(log.count("compiled"), 1);
}

TEST_P(OptGraphs, TensorsThatMoveAreFollowed) {
  program.options.opt_period = 2;
  ggml_opt_context_t optimizer = program.start();
  const Log log;
  float value = 0;
  for (int batch = 1; batch <= 6; ++batch) {
    const ggml_context_ptr context = make_context();
    ggml_tensor* w = ggml_set_name(program.parameter({1}, {value}), "w");
    ggml_tensor* x = program.tensor({1}, {static_cast<float>(batch)});
    program.allocate(context.get(), x, ggml_mul(context.get(), x, w));
    ggml_opt_eval(optimizer, nullptr);
    value = get(w)[0];
  }
  EXPECT_EQ(value, -21);
  EXPECT_EQ(log.count("compiled"), 2) << "in place, then with copies";
}

TEST_P(OptGraphs, AParameterWithoutANameKeepsItsMomentsWhenItIsMadeAnew) {
  program.options.optimizer = GGML_OPT_OPTIMIZER_TYPE_ADAMW;
  program.options.get_opt_pars = ggml_opt_get_default_optimizer_params;
  const Floats inputs = {1, -5, 2, 3};
  ggml_tensor* lasting = program.parameter({1}, {1});
  ggml_opt_context_t optimizer = program.start();
  for (const float input : inputs) Product(program, optimizer, lasting, {input});

  for (const bool has_memory : {true, false}) {
    optimizer = program.start();
    std::vector<ggml_context_ptr> contexts;
    float value = 1;
    for (const float input : inputs) {
      ggml_context* c = contexts.emplace_back(make_context()).get();
      ggml_tensor* w =
          has_memory ? program.parameter({1}, {value}) : ggml_new_tensor_1d(c, GGML_TYPE_F32, 1);
      ggml_set_param(w);
      ggml_tensor* x = program.tensor({1}, {input});
      program.allocate(c, x, ggml_mul(c, x, w));
      set(w, {value});
      ggml_opt_eval(optimizer, nullptr);
      value = get(w)[0];
    }
    EXPECT_FLOAT_EQ(value, get(lasting)[0]) << has_memory;
  }
}

TEST_P(OptGraphs, TheParametersOfOneStructureKeepTheirOwnMoments) {
  program.options.optimizer = GGML_OPT_OPTIMIZER_TYPE_ADAMW;
  program.options.get_opt_pars = ggml_opt_get_default_optimizer_params;
  ggml_tensor* rising = program.parameter({1}, {0});
  ggml_tensor* falling = program.parameter({1}, {0});
  ggml_opt_context_t optimizer = program.start();
  for (int i = 0; i < 3; ++i) {
    const Product down(program, optimizer, falling, {1000});
    const Product up(program, optimizer, rising, {-1});
  }
  EXPECT_GT(get(rising)[0], 1e-3);
  EXPECT_LT(get(falling)[0], -1e-3);
}

TEST_P(OptGraphs, TheProgramsTensorsAreUsedWhereTheyLie) {
  ggml_tensor* x = program.tensor({2, 2}, {1, 2, 3, 4});
  ggml_tensor* w = program.parameter({2, 3}, {1, 0, 0, 1, 1, 1});
  program.options.loss_type = GGML_OPT_LOSS_TYPE_CROSS_ENTROPY;
  program.options.optimizer = GGML_OPT_OPTIMIZER_TYPE_ADAMW;
  program.options.opt_period = 2;
  ggml_tensor* outputs = ggml_mul_mat(program.compute(), w, x);
  ggml_opt_context_t optimizer = program.start(x, outputs);
  const Log log;
  program.run();
  EXPECT_EQ(log.count("copies nothing"), 1) << log.text();
  EXPECT_EQ(log.count(GetParam().starts_with("Vulkan") ? "for ggml:" + GetParam() : "for cpu"), 1);
  EXPECT_EQ(ggml_opt_inputs(optimizer), x);
  EXPECT_EQ(ggml_opt_outputs(optimizer), outputs);
  EXPECT_EQ(get(outputs), (Floats{1, 2, 3, 3, 4, 7}));
}

TEST_P(OptGraphs, TheCpuBackEndsThreadsAreUsed) {
  if (GetParam().starts_with("Vulkan")) GTEST_SKIP() << "no threads to tell";
  ggml_tensor* w = program.parameter({1}, {0});
  program.start(w, ggml_sqr(program.compute(), w));
  ggml_backend_reg_t registry =
      ggml_backend_dev_backend_reg(ggml_backend_get_device(program.cpu()));
  reinterpret_cast<ggml_backend_set_n_threads_t>(
      ggml_backend_reg_get_proc_address(registry, "ggml_backend_set_n_threads"))(program.cpu(), 1);
  const Log log;
  program.run();
  EXPECT_EQ(log.count(", 1 thread)"), 1) << log.text();
}

TEST_P(OptGraphs, HostTensorsWithoutABufferOrAlignmentTrain) {
  const ggml_context_ptr host(ggml_init({.mem_size = 4096}));
  ggml_tensor* x = ggml_new_tensor_1d(host.get(), GGML_TYPE_F32, 3);
  ggml_tensor* w = ggml_new_tensor_1d(host.get(), GGML_TYPE_F32, 3);
  ggml_set_param(w);
  const Floats values = {1, 2, 3};
  std::memcpy(x->data, values.data(), ggml_nbytes(x));
  for (const int offset : {4, 1}) {
    alignas(64) std::array<std::byte, 64> memory{};
    w->data = &memory[offset];
    program.start(x, ggml_mul(program.compute(), x, w));
    program.run();
    program.run();
    Floats trained(3);
    std::memcpy(trained.data(), w->data, ggml_nbytes(w));
    EXPECT_EQ(trained, (Floats{-2, -4, -6}));
  }
}

TEST_P(OptGraphs, AFrozenAliasOfAParameterShowsItsOldValue) {
  ggml_tensor* w = program.parameter({2}, {1, 2});
  ggml_context* c = program.compute();
  ggml_tensor* alias = ggml_dup_tensor(c, w);
  ggml_backend_tensor_alloc(w->buffer, alias, w->data);
  ggml_tensor* v = program.parameter({2}, {3, 3});
  program.start(alias, ggml_add(c, ggml_mul(c, v, alias), ggml_scale(c, w, 10)));
  program.run();
  EXPECT_EQ(get(w), (Floats{-9, -8}));
  EXPECT_EQ(get(v), (Floats{2, 1}));
}

TEST_P(OptGraphs, ViewsAndMarkedNodesCanBeRead) {
  ggml_context* c = program.compute();
  ggml_tensor* w = program.parameter({2, 2}, {1, 2, 3, 4});
  ggml_tensor* squares = ggml_sqr(c, w);
  ggml_set_output(squares);
  ggml_tensor* doubled = ggml_scale_inplace(c, ggml_neg(c, squares), 2);
  ggml_tensor* second_row = ggml_view_1d(c, doubled, 2, 2 * sizeof(float));
  for (const bool dynamic : {true, false}) {
    ggml_opt_context_t optimizer = dynamic ? program.start() : program.start(w, second_row);
    dynamic ? program.allocate(c, w, second_row, false) : ggml_opt_alloc(optimizer, false);
    ggml_opt_eval(optimizer, nullptr);
    EXPECT_EQ(get(squares), (Floats{1, 4, 9, 16}));
    EXPECT_EQ(get(second_row), (Floats{-18, -32}));
  }
}

TEST_P(OptGraphs, AStaticGraphOutlivesItsOptimizerOrDiesFirst) {
  ggml_tensor* w = program.parameter({2}, {1, 2});
  ggml_context_ptr context = make_context();
  ggml_tensor* outputs = ggml_sqr(context.get(), w);
  program.start(w, outputs);
  program.run();
  program.start();
  EXPECT_EQ(get(outputs), (Floats{1, 4}));

  set(w, {3, 4});
  ggml_cgraph* graph = ggml_new_graph(context.get());
  ggml_build_forward_expand(graph, outputs);
  ASSERT_EQ(ggml_backend_sched_graph_compute(program.scheduler(), graph), GGML_STATUS_SUCCESS);
  EXPECT_EQ(get(outputs), (Floats{9, 16}));

  program.start(w, outputs);
  EXPECT_EQ(program.run(), 25);
  context.reset();
}

TEST_P(OptGraphs, CacheWritesLastAndCarryGradients) {
  ggml_tensor* cache = program.tensor({2, 3});
  ggml_tensor* w = program.parameter({2}, {1, 2});
  ggml_opt_context_t optimizer = program.start();
  for (const std::int64_t row : {0, 2}) {
    const ggml_context_ptr context = make_context();
    ggml_context* c = context.get();
    ggml_tensor* index = ggml_new_tensor_1d(c, GGML_TYPE_I64, 1);
    ggml_tensor* outputs = ggml_scale(c, ggml_view_1d(c, cache, 6, 0), 3);
    ggml_cgraph* graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, ggml_set_rows(c, cache, w, index));
    ggml_build_forward_expand(graph, outputs);
    ggml_opt_prepare_alloc(optimizer, c, graph, index, outputs);
    ggml_opt_alloc(optimizer, /*backward=*/row == 2);
    *static_cast<std::int64_t*>(index->data) = row;  // inputs are on the host, as in ggml
    ggml_opt_eval(optimizer, nullptr);
  }
  EXPECT_EQ(get(cache), (Floats{1, 2, 0, 0, 1, 2}));
  EXPECT_EQ(get(w), (Floats{-2, -1}));
}

TEST_P(OptGraphs, AnInPlaceOpChangesAnInputButNoParameter) {
  ggml_context* c = program.compute();
  ggml_tensor* x = program.tensor({2}, {1, 1});
  ggml_tensor* w = program.parameter({2}, {0.5, 3});
  program.start(x, ggml_mul(c, ggml_scale_inplace(c, x, 2), ggml_clamp(c, w, 0, 1)));
  EXPECT_EQ(program.run(), 3);
  EXPECT_EQ(get(x), (Floats{2, 2}));
  EXPECT_EQ(get(w), (Floats{-1.5, 3}));
}

TEST_P(OptGraphs, AStaticGraphMayHaveMoreThan2048Nodes) {
  const int links = GetParam() == "CPU" ? 3000 : 800;
  ggml_tensor* x = program.tensor({1}, {1});
  ggml_tensor* w = program.parameter({1}, {1});
  ggml_tensor* chain = x;
  for (int i = 0; i < links; ++i) chain = ggml_mul(program.compute(), chain, w);
  program.start(x, chain);
  EXPECT_EQ(program.run(), 1);
  EXPECT_EQ(get(w)[0], 1 - links);
}

ON_EVERY_LEAD(OptGraphs);

}  // namespace
}  // namespace einloom::testing
