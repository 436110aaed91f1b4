// LoRA on any use of a weight, against the same model with W + scale B A written out.
#include "comparisons.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/tolerance.h"

namespace einloom {
namespace {

using testing::all_agree;
using testing::fails_with;
using testing::noise;
using Lora = testing::DeviceTest;

const LoraOptions lora{.targets = {"w"}, .rank = 2, .alpha = 3};

/// `x` is `[4 6]`.
struct Application {
  const char* name;
  Shape weight;
  bool stays_apart;
  Tensor (*apply)(Trace& t, Tensor x, Tensor w);
};

const Application uses[] = {
    {"linear", {10, 6}, true, [](Trace&, Tensor x, Tensor w) { return linear(x, w); }},
    {"first operand",
     {10, 6},
     true,
     [](Trace&, Tensor x, Tensor w) { return dot("d [c], b [c] -> d b", w, x); }},
    {"transposed",
     {6, 10},
     true,
     [](Trace&, Tensor x, Tensor w) { return dot("b [c], [c] d -> b d", x, w); }},
    {"square, transposed",
     {6, 6},
     true,
     [](Trace&, Tensor x, Tensor w) { return dot("b [c], [c] d -> b d", x, w); }},
    {"one column",
     {6, 1},
     true,
     [](Trace&, Tensor x, Tensor w) { return dot("b [c], [c] d -> b d", x, w); }},
    {"heads",
     {10, 6},
     true,
     [](Trace&, Tensor x, Tensor w) {
       return dot("b [c], (h d) [c] -> b h d", x, w, axis("h", 2));
     }},
    {"three axes",
     {10, 2, 3},
     true,
     [](Trace&, Tensor x, Tensor w) {
       return dot("b [p q], d [p q] -> b d", reshape(x, {4, 2, 3}), w);
     }},
    {"tied embedding",
     {10, 6},
     true,
     [](Trace& t, Tensor x, Tensor w) { return linear(x * embedding(t.arange(1, 9, 2), w), w); }},
    {"rows in another order",
     {10, 6},
     false,
     [](Trace&, Tensor x, Tensor w) {
       return linear(x, reshape(permute(reshape(w, {2, 5, 6}), {1, 0, 2}), {10, 6}));
     }},
    {"reshaped",
     {6, 10},
     false,
     [](Trace&, Tensor x, Tensor w) { return linear(x, reshape(w, {10, 6})); }},
    {"sliced",
     {10, 6},
     false,
     [](Trace&, Tensor x, Tensor w) { return linear(x, w[Slice{2, 7}]); }},
    {"convolution",
     {5, 2, 2},
     false,
     [](Trace&, Tensor x, Tensor w) { return convolution(reshape(x, {4, 2, 3}), w); }},
};

TEST_P(Lora, EveryUseActsAsTheSumOfTheWeightAndItsAdapters) {
  for (const Application& use : uses) {
    SCOPED_TRACE(use.name);
    const Array w = noise(use.weight, 1);
    const std::int64_t out = use.weight[0], in = w.size() / out;
    const testing::Arrays arrays = {
        {"w", w}, {"w.lora_a", noise({2, in}, 2)}, {"w.lora_b", noise({out, 2}, 3)}};
    const auto plain = [&](Trace& t, Tensor x) {
      return mean(tanh(use.apply(t, x, t.weight("w", use.weight, init::he))));
    };
    const auto written_out = [&](Trace& t, Tensor x) {
      const Tensor change = dot("o [r], [r] i -> o i", t.weight("w.lora_b", {out, 2}, init::he),
                                t.weight("w.lora_a", {2, in}, init::he));
      const Tensor sum = t.weight("w", use.weight, init::he) + 1.5 * reshape(change, use.weight);
      return mean(tanh(use.apply(t, x, sum)));
    };
    const Weights ours = testing::weights_with(device(), arrays);
    const Weights theirs = testing::weights_with(Device::open("reference"), arrays);
    const std::vector batch = {noise({4, 6}, 4)};
    const std::vector<std::string> names = {"w.lora_a", "w.lora_b"};
    EXPECT_TRUE(all_agree(testing::gradients_of(plain, ours, batch, names, {.lora = lora}),
                          testing::gradients_of(written_out, theirs, batch, names), GetParam()));

    Program program(plain, ours, {.lora = lora});
    EXPECT_TRUE(all_agree(program(batch), Program(written_out, theirs)(batch), GetParam()));
    // If the sum is formed, B A is the first product.
    const std::string text = program.explain(batch);
    const std::size_t first_product = text.find("= matmul");
    const std::string product =
        text.substr(first_product, text.find('\n', first_product) - first_product);
    const std::string whole = "f32[" + std::to_string(out) + " " + std::to_string(in) + "]";
    EXPECT_EQ(product.find(whole) == std::string::npos, use.stays_apart) << text;
  }
}

Loss regression(Trace& t, Tensor x, Tensor y) {
  Tensor calls = t.state("calls", {});
  t.update(calls, calls + 1);
  Tensor hidden =
      tanh(linear(x, t.weight("up", {32, 32}, init::he), t.weight("bias", {32}, init::ones)));
  return squared_error_loss(linear(hidden, t.weight("down", {4, 32}, init::he)), y);
}

testing::Arrays base(std::uint64_t seed = 1) {
  return {{"up", noise({32, 32}, seed)}, {"bias", noise({32}, 2)}, {"down", noise({4, 32}, 3)}};
}

const std::vector<Array> batch = {noise({8, 32}, 4), noise({8, 4}, 5)};

TEST_P(Lora, StartsAsTheBaseAndTrainsOnlyTheAdapters) {
  const testing::TemporaryFolder folder;
  Weights weights(device());
  weights.load(testing::write_encoded(folder / "base.gguf", base(), "q8_0"));
  const Array bias = weights.get("bias");
  const double before = Trainer(regression, weights).evaluate(batch).loss();
  Trainer trainer(regression, weights, AdamW{.rate = 0.01}, {.lora = LoraOptions{}});
  EXPECT_NEAR(trainer.evaluate(batch).loss(), before, 1e-6 * before);
  for (int step = 0; step < 30; ++step) trainer.step(batch);
  EXPECT_LT(trainer.evaluate(batch).loss(), before / 2);
  EXPECT_EQ(weights.get("bias"), bias);
  EXPECT_EQ(weights.get("down.lora_a").shape(), (Shape{8, 32}));
  EXPECT_EQ(weights.get("down.lora_b").shape(), (Shape{4, 8}));
  EXPECT_FALSE(weights.contains("bias.lora_a"));

  save_adapters(weights, folder / "adapters.gguf");
  Weights later(device());
  later.load(folder / "adapters.gguf");
  EXPECT_EQ(later.names().size(), 5);  // with the state
  later.load(folder / "base.gguf");
  EXPECT_EQ(Trainer(regression, later, SGD{}, {.lora = LoraOptions{}}).evaluate(batch).loss(),
            trainer.evaluate(batch).loss());
}

TEST_P(Lora, AGroupTrainsANewHeadWhichIsSavedWithTheAdapters) {
  const testing::TemporaryFolder folder;
  const LoraOptions body{.targets = {"up"}};
  const TrainerOptions options{.groups = {{.names = "down", .frozen = false}}, .lora = body};
  const Weights weights = testing::weights_with(device(), base());
  Trainer trainer(regression, weights, AdamW{.rate = 0.01}, options);
  trainer.step(batch);
  EXPECT_NE(weights.get("down"), base().at("down"));
  EXPECT_EQ(weights.get("bias"), base().at("bias"));
  save_adapters(weights, folder / "adapters.gguf");
  trainer.save(folder / "run.gguf");

  for (const char* file : {"adapters.gguf", "run.gguf"}) {
    Weights later = testing::weights_with(device(), base());
    later.load(folder / file, {.partial = true});
    EXPECT_EQ(Trainer(regression, later, SGD{}, {.lora = body}).evaluate(batch).loss(),
              trainer.evaluate(batch).loss());
  }
  const TrainerOptions only_a_rate{.groups = {{.names = "down", .rate_factor = 10}}, .lora = body};
  EXPECT_TRUE(fails_with([&] { Trainer(regression, weights, SGD{}, only_a_rate).step(batch); },
                         {"\"down\" has no effect", ".frozen = false"}));
}

TEST_P(Lora, DropoutActsOnlyOnWhatFeedsTheAdapterAndOnlyInTraining) {
  const Weights weights = testing::weights_with(device(), {{"w", Array({1, 1}, {10})},
                                                           {"w.lora_a", Array({1, 1}, {1})},
                                                           {"w.lora_b", Array({1, 1}, {1})}});
  const auto square = [](Trace& t, Tensor x) {
    const Tensor change = linear(x, t.weight("w", {1, 1}, init::he)) - 10;
    return mean(change * change);
  };
  Trainer trainer(square, weights, SGD{.rate = 0},
                  {.lora = LoraOptions{.rank = 1, .alpha = 1, .dropout = 0.75}});
  const Array ones({4000, 1}, std::vector<float>(4000, 1));
  EXPECT_NEAR(trainer.evaluate(ones).loss(), 1, 1e-5);
  EXPECT_NEAR(trainer.step(ones).loss(), 4, 0.4);  // a quarter of the changes are 4, the rest 0
}

TEST_P(Lora, ACheckpointLeavesOutTheBaseAndResumesExactly) {
  const testing::TemporaryFolder folder;
  const TrainerOptions options{.lora = LoraOptions{.targets = {"up"}, .rank = 1, .dropout = 0.5}};
  const Weights first = testing::weights_with(device(), base());
  Trainer original(regression, first, AdamW{}, options);
  original.step(batch);
  original.save(folder / "run.gguf");
  original.step(batch);

  const Weights second = testing::weights_with(device(), base());
  Trainer resumed(regression, second, AdamW{}, options);
  resumed.load(folder / "run.gguf");
  resumed.save(folder / "again.gguf");
  EXPECT_EQ(testing::read_file(folder / "again.gguf"), testing::read_file(folder / "run.gguf"));
  resumed.step(batch);
  for (const std::string& name : first.names()) EXPECT_EQ(second.get(name), first.get(name));

  Weights contents(device());
  contents.load(folder / "run.gguf");
  EXPECT_EQ(contents.names(), (std::vector<std::string>{"calls", "up.lora_a", "up.lora_b"}));
}

// The file holds the first 2 of these 4 steps, as format version 2 wrote them. A checkpoint knows
// its base by a checksum, so these values are exact in f32.
TEST_P(Lora, ACheckpointOfVersion2Resumes) {
  const auto loss = [](Trace& t, Tensor x, Tensor y) {
    return squared_error_loss(linear(x, t.weight("w", {2, 3}, init::zeros)), y);
  };
  const testing::Arrays frozen = {{"w", Array({2, 3}, {1, -2, 0.5, 0.25, 3, -1})}};
  const Array x({2, 3}, {1, 2, -1, 0.5, -1, 2}), y({2, 2}, {1, 0, -1, 2});
  const Weights unbroken = testing::weights_with(device(), frozen);
  Trainer original(loss, unbroken, AdamW{.rate = 0.05}, {.lora = lora});
  for (int step = 0; step < 4; ++step) original.step(x, y);

  const Weights resumed = testing::weights_with(device(), frozen);
  Trainer trainer(loss, resumed, AdamW{.rate = 0.05}, {.lora = lora});
  trainer.load(EINLOOM_SOURCE_DIR "/tests/data/checkpoint-v2.gguf");
  EXPECT_EQ(trainer.steps(), 2);
  for (int step = 2; step < 4; ++step) trainer.step(x, y);
  for (const char* name : {"w.lora_a", "w.lora_b"}) {
    EXPECT_TRUE(testing::are_within(resumed.get(name).values(), unbroken.get(name).values(), 1e-5));
  }
}

ON_EVERY_DEVICE(Lora);

TEST(LoraErrors, ACheckpointRefusesAnotherRun) {
  const testing::TemporaryFolder folder;
  const std::string path = folder / "run.gguf";
  const Device device = Device::open("reference");
  Trainer trainer(regression, testing::weights_with(device, base()), AdamW{},
                  {.lora = LoraOptions{}});
  trainer.step(batch);
  trainer.save(path);
  const auto loading = [&](const testing::Arrays& arrays,
                           const std::optional<LoraOptions>& options) {
    return [=] {
      Trainer(regression, testing::weights_with(device, arrays), AdamW{}, {.lora = options})
          .load(path);
    };
  };
  EXPECT_TRUE(fails_with(loading(base(9), LoraOptions{}), {path, "another base", "\"up\""}));
  EXPECT_TRUE(fails_with(loading({}, LoraOptions{}), {path, "Load that base first"}));
  EXPECT_TRUE(fails_with(loading(base(), LoraOptions{.alpha = 4}), {"alpha 16", "has 4"}));
  EXPECT_TRUE(fails_with(loading(base(), std::nullopt), {"a run with LoRA"}));
}

TEST(LoraErrors, EveryFileKeepsTheAlphaOfItsAdapters) {
  const testing::TemporaryFolder folder;
  const Device device = Device::open("reference");
  const LoraOptions trained_with{.alpha = 64};
  const Weights weights = testing::weights_with(device, base());
  Trainer trainer(regression, weights, AdamW{}, {.lora = trained_with});
  trainer.step(batch);
  save_adapters(weights, folder / "adapters.gguf");
  weights.save(folder / "all.gguf");
  trainer.save(folder / "run.gguf");

  const auto value = [](Trace& t, Tensor x, Tensor y) { return regression(t, x, y).value; };
  for (const char* file : {"adapters.gguf", "all.gguf", "run.gguf"}) {
    SCOPED_TRACE(file);
    Weights later = testing::weights_with(device, base());
    later.load(folder / file, {.partial = true});
    EXPECT_TRUE(fails_with([&] { Program(value, later, {.lora = LoraOptions{}})(batch); },
                           {"alpha", "64", "16"}));
    EXPECT_EQ(Program(value, later, {.lora = trained_with})(batch)[0].item(),
              trainer.evaluate(batch).loss());
  }
}

class AdapterFiles : public ::testing::Test {
 protected:
  void SetUp() override {
    testing::Arrays headless = base();
    headless.erase("down");
    testing::weights_with(device, headless).save(base_path);
  }

  Weights loaded(std::initializer_list<std::string> paths, std::uint64_t seed = 0) const {
    Weights weights(device, {.seed = seed});
    for (const std::string& each : paths) weights.load(each, {.partial = true});
    return weights;
  }

  static Trainer adapting(const Weights& weights, const char* target = "up") {
    return {regression, weights, AdamW{}, {.lora = LoraOptions{.targets = {target}}}};
  }

  const Device device = Device::open("reference");
  const testing::TemporaryFolder folder;
  const std::string base_path = folder / "base.gguf", path = folder / "adapters.gguf";
};

TEST_F(AdapterFiles, HoldAHeadThatTheBaseLacksEvenIfItIsFrozen) {
  for (const bool head_first : {false, true}) {
    const Weights weights = loaded({base_path});
    const TrainerOptions only_head{
        .groups = {{.names = "down", .frozen = false}, {.names = "*", .frozen = true}}};
    if (head_first) Trainer(regression, weights, AdamW{}, only_head).step(batch);
    adapting(weights).step(batch);
    save_adapters(weights, path);
    EXPECT_EQ(adapting(loaded({base_path, path}, 7)).evaluate(batch).loss(),
              adapting(weights).evaluate(batch).loss());
    EXPECT_FALSE(loaded({path}).contains("up"));

    weights.save(folder / "whole.gguf");
    save_adapters(weights, path);
    EXPECT_FALSE(loaded({path}).contains("down"));
  }
}

TEST_F(AdapterFiles, NeedTheirBaseAndTheirTargets) {
  const Weights weights = loaded({base_path});
  Trainer trainer = adapting(weights);
  trainer.step(batch);
  save_adapters(weights, path);
  trainer.save(folder / "run.gguf");
  for (const std::string& file : {path, folder / "run.gguf"}) {
    EXPECT_TRUE(
        fails_with([&] { adapting(loaded({file})).evaluate(batch); }, {"\"up\"", "Load the base"}));
    EXPECT_TRUE(fails_with([&] { adapting(loaded({base_path, file}), "down").evaluate(batch); },
                           {"\"up\" has adapters"}));
  }
}

TEST_F(AdapterFiles, NeverReplaceAModel) {
  const Weights weights = loaded({base_path});
  Trainer trainer = adapting(weights);
  trainer.step(batch);
  const std::string before = testing::read_file(base_path);
  EXPECT_TRUE(fails_with([&] { save_adapters(weights, base_path); }, {base_path, "would be lost"}));
  EXPECT_TRUE(fails_with([&] { trainer.save(base_path); }, {base_path, "would be lost"}));
  EXPECT_TRUE(testing::read_file(base_path) == before);
}

TEST(LoraErrors, BadOptionsAreNamed) {
  const Weights weights(Device::open("reference"));
  const auto stepping = [&](const LoraOptions& options) {
    return [=] { Trainer(regression, weights, SGD{}, {.lora = options}).step(batch); };
  };
  EXPECT_TRUE(fails_with(stepping({.targets = {"up", "bias"}}),
                         {"\"bias\" matches no weight", "\"up\", \"down\""}));
  EXPECT_TRUE(fails_with(stepping({.targets = {}}), {"no targets"}));
  EXPECT_TRUE(fails_with(stepping({.rank = 0}), {"rank is 0"}));
  EXPECT_TRUE(fails_with(stepping({.alpha = -1}), {"alpha is -1"}));
  EXPECT_TRUE(fails_with(stepping({.dropout = 1}), {"dropout is 1"}));
  Program program([](Trace& t) { return t.weight("v", {2, 2}, init::he); }, weights,
                  {.lora = lora});
  EXPECT_TRUE(fails_with([&] { program(); }, {"Program", "\"w\" matches no weight"}));
  EXPECT_TRUE(fails_with([&] { save_adapters(weights, "none.gguf"); }, {"no adapters"}));
}

}  // namespace
}  // namespace einloom
