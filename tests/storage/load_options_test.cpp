// Skipping, renaming and converting tensors as they are loaded.
#include <einloom/einloom.h>

#include "support/errors.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

class LoadingOptions : public ::testing::Test {
 protected:
  void SetUp() override {
    Weights saved(weights.device());
    saved.set("model.norm.0.gamma", Array::of(DType::f16, {2}, {1, 2}));
    saved.set("model.ids", Array::of(DType::i32, {2}, {5, 6}));
    saved.set("fc.weight", Array({3, 2}, {1, 2, 3, 4, 5, 1e5}));
    saved.save(path);
  }

  ::testing::AssertionResult is_refused(const LoadOptions& options, std::string_view cause) {
    auto result = fails_with([&] { weights.load(path, options); }, {path, cause});
    EXPECT_TRUE(weights.names().empty());
    return result;
  }

  TemporaryFolder folder;
  const std::string path = folder / "model.safetensors";
  Weights weights{Device::open("reference")};
};

TEST_F(LoadingOptions, AHeadGivesWayToASmallerOne) {
  const auto model = [](Trace& t) {
    return linear(t.weight("model.norm.0.gamma", {2}, init::zeros),
                  t.weight("fc.weight", {1, 2}, init::ones));
  };
  Weights whole(weights.device());
  whole.load(path);
  EXPECT_TRUE(fails_with([&] { Program(model, whole)(); }, {"f32[3 2]", "skip and allow_missing"}));

  weights.load(path, {.skip = {"fc.*"}});
  EXPECT_TRUE(fails_with([&] { Program(model, weights)(); }, {"was skipped", "allow_missing"}));
  weights.load(path, {.skip = {"fc.*"}, .allow_missing = {"fc.*"}});
  EXPECT_EQ(Program(model, weights)()[0].item(), 3);
}

TEST_F(LoadingOptions, RenamingRulesApplyInTurn) {
  weights.load(path, {.rename = {{"model.*", "*"}, {"*.*.gamma", "blk.*.*.weight"}}});
  EXPECT_EQ(weights.names(), (std::vector<std::string>{"blk.norm.0.weight", "fc.weight", "ids"}));
  EXPECT_EQ(weights.get("blk.norm.0.weight"), Array::of(DType::f16, {2}, {1, 2}));
}

TEST_F(LoadingOptions, ConversionsChangeValuesShapesAndTypes) {
  const auto plus_one = [](const Array& values) {
    Array result = values.reshaped({1, -1});
    for (float& value : result.data<float>()) value += 1;
    return result;
  };
  weights.load(
      path,
      {.rename = {{"*.gamma", "scale"}}, .convert = {{"scale", plus_one}}, .dtype = DType::bf16});
  EXPECT_EQ(weights.get("scale"), Array::of(DType::bf16, {1, 2}, {2, 3}));
  EXPECT_EQ(weights.get("fc.weight").dtype(), DType::bf16);
  EXPECT_EQ(weights.get("model.ids").dtype(), DType::i32);
}

TEST_F(LoadingOptions, AMistakeInThemLoadsNothing) {
  const auto misshape = [](const Array& values) { return values.reshaped({7}); };
  EXPECT_TRUE(is_refused({.skip = {"head.*"}}, "\"head.*\" to skip matches no tensor"));
  EXPECT_TRUE(is_refused({.skip = {"*"}}, "all of its tensors are skipped"));
  EXPECT_TRUE(is_refused({.rename = {{"model.", ""}}}, "to rename matches no tensor"));
  EXPECT_TRUE(is_refused({.rename = {{"model.*", "*.*"}}}, "more stars"));
  EXPECT_TRUE(
      is_refused({.rename = {{"model.*", "one"}}}, "two tensors would be loaded as \"one\""));
  EXPECT_TRUE(is_refused({.rename = {{"fc.weight*", "*"}}}, "without a name"));
  EXPECT_TRUE(is_refused({.convert = {{"head", misshape}}}, "to convert matches no tensor"));
  EXPECT_TRUE(is_refused({.convert = {{"fc.*", misshape}}}, "converting \"fc.weight\""));
  EXPECT_TRUE(is_refused({.convert = {{"fc.*", nullptr}}}, "has no function"));
  EXPECT_TRUE(is_refused({.dtype = DType::f16}, "does not fit f16"));
  EXPECT_TRUE(is_refused({.dtype = DType::i32}, "must be f32, f16 or bf16"));
}

TEST(AdapterLoading, KeepsAlphaAndTheCheckOfTheBaseInEitherFormat) {
  const TemporaryFolder folder;
  const Device device = Device::open("reference");
  const auto model = [](Trace& t) { return sum(t.weight("w", {2, 2}, init::ones)); };
  const LoraOptions lora{.rank = 1, .alpha = 4};
  Weights trained(device);
  Program(model, trained)();
  trained.save(folder / "base.gguf");
  Trainer(model, trained, SGD{.rate = 0.1}, {.lora = lora}).step();

  for (const char* name : {"adapters.gguf", "adapters.safetensors"}) {
    for (int times = 0; times < 2; ++times) save_adapters(trained, folder / name);
    Weights weights(device);
    weights.load(folder / "base.gguf");
    EXPECT_EQ(Program(model, weights)()[0].item(), 4);
    weights.load(folder / name);
    EXPECT_EQ(Program(model, weights, {lora})(), Program(model, trained, {lora})());
    EXPECT_TRUE(fails_with([&] { Program(model, weights, {LoraOptions{.rank = 1}})(); },
                           {"trained with alpha 4"}));
    const auto misspelt = [](Trace& t) { return t.weight("v", {2, 2}, init::ones); };
    EXPECT_TRUE(
        fails_with([&] { Program(misspelt, weights)(); }, {"base.gguf", "no weight \"v\""}));
  }
  trained.save(folder / "whole.safetensors");
  EXPECT_TRUE(fails_with([&] { save_adapters(trained, folder / "whole.safetensors"); },
                         {"is not a file of adapters"}));
}

}  // namespace
}  // namespace einloom::testing
