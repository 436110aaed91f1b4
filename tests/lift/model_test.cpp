// `ggml::Model`, as its users meet it.
#include <einloom/ggml_model.h>
#include <einloom/trainer.h>
#include <ggml-alloc.h>

#include <cmath>

#include "lifted.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/samples.h"

namespace einloom::testing {
namespace {

using ggml::Model;
using ggml::ModelOptions;
using T = ggml_tensor*;

Device reference() { return Device::open("reference"); }

Program program_of(const Model& model) {
  return {[model](Trace& t, const std::vector<Tensor>& inputs) { return model(t, inputs); },
          model.weights()};
}

/// y = w x + b, for batches of 8.
struct Regression {
  Model model(const Device& device) { return {y, device, {.inputs = {x}, .batch = 8}}; }

  static Trainer trainer(const Model& model) {
    const auto loss = [model](Trace& t, Tensor inputs, Tensor targets) {
      return squared_error_loss(model(t, {inputs}), targets);
    };
    return {loss, model.weights(), AdamW{.rate = 0.1, .weight_decay = 0}};
  }

  /// Of 2 x0 - x1 + 3, with a last batch of 5.
  static Dataset data() {
    const Array inputs = reals({21, 2}).draw(1);
    Array targets(DType::f32, {21, 1});
    for (int i = 0; i < 21; ++i) {
      targets.data<float>()[i] =
          2 * inputs.data<float>()[2 * i] - inputs.data<float>()[2 * i + 1] + 3;
    }
    return Dataset({inputs, targets});
  }

  Scene s;
  T x = ggml_set_name(s.reals({2, 8}), "x");
  T w = ggml_set_name(parameter(s, {2}), "w");
  T b = parameter(s, {1});
  T y = ggml_add(s, ggml_mul_mat(s, w, x), b);
};

using TrainedModel = DeviceTest;

TEST_P(TrainedModel, FitsAndGivesItsValuesBack) {
  Regression line;
  const Model model = line.model(device());
  const Values before = values_of(line.w);
  Regression::trainer(model).fit(Regression::data(), {.batch = 8, .epochs = 80, .progress = false});
  EXPECT_EQ(values_of(line.w), before);
  model.copy_to_ggml();
  EXPECT_TRUE(is_near(values_of(line.w), {2, -1}, 1e-3));
  EXPECT_TRUE(is_near(values_of(line.b), {3}, 1e-3));
}

TEST_P(TrainedModel, KeepsACacheFromCallToCall) {
  Scene s;
  T cache = s.listed({2, 3}, f16, {0});
  T row = s.reals({2});
  T place = s.listed({1}, GGML_TYPE_I64, {0});
  s.add(ggml_set_rows(s, cache, row, place));
  const Model model(ggml_sum(s, ggml_cast(s, cache, f32)), device(),
                    {.inputs = {row, place}, .graph = s.graph()});
  Program decode = program_of(model);
  EXPECT_EQ(decode(Array({2}, {1, 2}), Array::of(DType::i32, {1}, {2}))[0].item(), 3);
  EXPECT_EQ(decode(Array({2}, {4, 8}), Array::of(DType::i64, {1}, {0}))[0].item(), 15);
  model.copy_to_ggml();
  EXPECT_EQ(values_of(cache), (Values{4, 8, 0, 0, 1, 2}));
}

TEST_P(TrainedModel, SeesAMaskThatChangesBetweenSteps) {
  Scene s;
  T mask = s.listed({2}, f32, {0, -INFINITY});
  T shares = ggml_soft_max_ext(s, ggml_mul_mat(s, s.reals({4, 2}), s.reals({4})), mask, 1, 0);
  Model model(ggml_mul_mat(s, s.listed({2}, f32, {5, 7}), shares), device());
  Program attend = program_of(model);
  EXPECT_EQ(attend()[0].item(), 5);
  std::swap(static_cast<float*>(mask->data)[0], static_cast<float*>(mask->data)[1]);
  model.copy_from_ggml(mask);
  EXPECT_EQ(attend()[0].item(), 7);
}

TEST_P(TrainedModel, TakesAdaptersOnQuantizedWeights) {
  Scene s;
  T up = ggml_set_name(s.reals({32, 8}, GGML_TYPE_Q8_0), "up");
  const Model model(ggml_mul_mat(s, up, s.reals({32, 2})), device(), {.parameters = {{up}}});
  const auto loss = [&](Trace& t) { return mean(pow(model(t, {}), 2)); };
  Trainer trainer(loss, model.weights(), AdamW{.rate = 0.02}, {.lora = LoraOptions{.rank = 2}});
  const double first = trainer.step().loss();
  for (int step = 0; step < 60; ++step) trainer.step();
  EXPECT_LT(trainer.step().loss(), first / 10);
  EXPECT_TRUE(fails_with([&] { model.copy_to_ggml(); }, {"\"up.lora_a\"", "save_adapters"}));
}

ON_EVERY_DEVICE(TrainedModel);

TEST(Model, ResumesFromACheckpoint) {
  const TemporaryFolder folder;
  const auto run = [&](std::int64_t epochs, const std::string& checkpoint) {
    Regression line;
    const Model model = line.model(reference());
    Regression::trainer(model).fit(
        Regression::data(),
        {.batch = 8, .epochs = epochs, .checkpoint = folder / checkpoint, .progress = false});
    model.copy_to_ggml();
    return values_of(line.w);
  };
  const Values halfway = run(2, "interrupted.gguf");
  const Values whole = run(4, "whole.gguf");
  EXPECT_NE(halfway, whole);
  EXPECT_EQ(run(4, "interrupted.gguf"), whole);
}

TEST(Model, ReadsAndWritesABackEndsBuffersAndNeedsNoDataForTheRest) {
  const ggml_context_ptr weights(ggml_init({.mem_size = 1 << 16, .no_alloc = true}));
  const ggml_context_ptr nodes(ggml_init({.mem_size = 1 << 16, .no_alloc = true}));
  ggml_context* c = nodes.get();
  T w = ggml_new_tensor_1d(weights.get(), f16, 2);
  const ggml_backend_buffer_ptr buffer(
      ggml_backend_alloc_ctx_tensors_from_buft(weights.get(), ggml_backend_cpu_buffer_type()));
  ggml_backend_buffer_clear(buffer.get(), 0);
  T x = ggml_new_tensor_1d(c, f32, 2);
  T scratch = ggml_set_1d_inplace(c, ggml_new_tensor_1d(c, f32, 3),
                                  ggml_mul(c, x, ggml_cast(c, w, f32)), 4);
  const Model model(ggml_sum(c, scratch), reference(), {.inputs = {x}, .parameters = {{w}}});
  const auto loss = [&](Trace& t, Tensor input) { return model(t, {input}); };
  Trainer(loss, model.weights(), SGD{.rate = 1}).step(Array({2}, {1, -2}));
  model.copy_to_ggml();
  EXPECT_EQ(values_of(w), (Values{-1, 2}));
}

TEST(Model, GivesEachLeafANameOfItsOwn) {
  Scene s;
  T sum = ggml_set_name(parameter(s, {1}), "head.bias");
  for (const char* name : {"twice", "twice", "", "leaf_7", "twice.1"}) {
    sum = ggml_add(s, sum, ggml_set_name(s.reals({1}), name));
  }
  EXPECT_EQ(Model(sum, reference()).weights().names(),
            (std::vector<std::string>{"head.bias", "leaf.3", "leaf.4", "twice.1", "twice.1.1",
                                      "twice.2"}));
}

TEST(Model, SaysWhatIsWrongWithItsTensors) {
  Regression line;
  const auto making = [&](const ModelOptions& options) {
    return [&line, options] { Model(line.y, reference(), options); };
  };
  T stray = ggml_set_name(line.s.reals({1}), "stray");
  EXPECT_TRUE(fails_with([] { Model(nullptr, reference()); }, {"model_test.cpp:", "null"}));
  EXPECT_TRUE(fails_with(making({.inputs = {nullptr}}), {"null"}));
  EXPECT_TRUE(fails_with(making({.inputs = {line.y}}), {"the result of an op"}));
  EXPECT_TRUE(fails_with(making({.inputs = {line.x, line.x}}), {"\"x\" is named twice"}));
  EXPECT_TRUE(fails_with(making({.inputs = {stray}}), {"does not read the input \"stray\""}));
  EXPECT_TRUE(fails_with(making({.parameters = {{stray}}}), {"the parameter \"stray\""}));
  EXPECT_TRUE(fails_with(making({.inputs = {line.w}}), {"both an input and a parameter"}));
  EXPECT_TRUE(fails_with(making({.inputs = {line.x}, .batch = 3}), {"\"x\" is [8 2]", "of 3"}));
  EXPECT_TRUE(fails_with(making({.inputs = {line.x}, .batch = 16}), {"output is [8 1]"}));
  EXPECT_TRUE(fails_with([&] { line.model(reference()).name_of(line.x); }, {"\"x\" is not among"}));
  line.x->data = nullptr;
  EXPECT_TRUE(fails_with(making({}), {"\"x\", f32[8 2], has no data", "among the inputs"}));

  T counts = ggml_set_name(line.s.listed({2}, i32, {1}), "counts");
  T reals = ggml_cast(line.s, counts, f32);
  EXPECT_TRUE(fails_with([&] { Model(reals, reference(), {.parameters = {{counts}}}); },
                         {"\"counts\" is i32"}));
  EXPECT_TRUE(fails_with([&] { Model(ggml_step(line.s, line.w), reference()); },
                         {"model_test.cpp:", "STEP \"tensor 1 after w\""}));
}

TEST(Model, SaysWhatIsWrongWithACall) {
  Regression line;
  const Model fixed(line.y, reference(), {.inputs = {line.x}});
  const Model model = line.model(reference());
  const auto calling = [](const Model& called, const std::vector<Array>& inputs) {
    return [&called, inputs] { program_of(called)(inputs); };
  };
  const auto zeros = [](const Shape& shape) { return Array(DType::f32, shape); };
  EXPECT_TRUE(fails_with(calling(model, {}), {"model_test.cpp:", "1 inputs, but was given 0"}));
  EXPECT_TRUE(fails_with(calling(fixed, {zeros({5, 2})}), {"f32[8 2]", "f32[5 2]", "::batch"}));
  EXPECT_TRUE(fails_with(calling(model, {zeros({9, 2})}), {"1 to 8 examples"}));
  EXPECT_TRUE(fails_with(calling(model, {zeros({5, 3})}), {"f32[8 2]", "f32[5 3]"}));
  Trainer elsewhere([&](Trace& t, Tensor x) { return sum(model(t, {x})); }, Weights(reference()));
  EXPECT_TRUE(fails_with([&] { elsewhere.step(zeros({8, 2})); }, {"lack the leaf \"w\""}));
}

}  // namespace
}  // namespace einloom::testing
