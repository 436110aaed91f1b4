// A tensor that was loaded and is never used points at a mistake in a port.
#include <einloom/einloom.h>

#include "support/errors.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

using Names = std::vector<std::string>;

/// The sum of these scalar weights.
Traced<Outputs> adding(const Names& names) {
  return [=](Trace& t) {
    Tensor total = t.full({}, 0);
    for (const std::string& name : names) total = total + t.weight(name, {}, init::zeros);
    return total;
  };
}

class UnusedTensors : public ::testing::Test {
 protected:
  /// Weights from a file in which each of `names` is 1, beside an integer counter.
  Weights loaded(const Names& names, const LoadOptions& options = {}) const {
    Weights saved(device), weights(device);
    for (const std::string& name : names) saved.set(name, Array({}, {1}));
    saved.set("bn.num_batches_tracked", Array::of(DType::i64, {}, {7}));
    saved.save(path);
    weights.load(path, options);
    return weights;
  }

  const Device device = Device::open("reference");
  TemporaryFolder folder;
  const std::string path = folder / "model.safetensors";
};

TEST_F(UnusedTensors, PartOfALayerIsAnErrorWhateverTheNamingScheme) {
  for (const auto& [used, forgotten] : {std::pair<std::string, std::string>("fc.weight", "fc.bias"),
                                        {"fc.bias", "fc.weight"},
                                        {"weight", "bias"},
                                        {"bn.weight", "bn.running_var"},
                                        {"norm.gamma", "norm.beta"},
                                        {"rnn.weight_hh_l0", "rnn.bias_hh_l0"},
                                        {"attn.in_proj_weight", "attn.in_proj_bias"},
                                        {"block.0.up", "block.0.up_bias"}}) {
    const Weights weights = loaded({used, forgotten});
    Program incomplete(adding({used}), weights);
    weights.get(forgotten);  // as a listing of the shapes does
    for (int attempt = 0; attempt < 2; ++attempt)
      EXPECT_TRUE(fails_with([&] { incomplete(); }, {path, used, forgotten, "allow_unused"}));
    EXPECT_EQ(Program(adding({used, forgotten}), weights)()[0].item(), 2);
    EXPECT_EQ(incomplete()[0].item(), 1);
  }
}

TEST_F(UnusedTensors, ABiasThatIsAskedForAndNeverAddedIsUnused) {
  const Weights weights = loaded({"fc.weight", "fc.bias"});
  const auto model = [](Trace& t) {
    t.weight("fc.bias", {}, init::zeros);
    return t.weight("fc.weight", {}, init::zeros) * 2;
  };
  EXPECT_TRUE(fails_with([&] { Program(model, weights)(); }, {"but not \"fc.bias\""}));
  EXPECT_TRUE(fails_with([&] { Trainer(model, weights).step(); }, {"but not \"fc.bias\""}));
}

TEST_F(UnusedTensors, ALoadAfterTheFirstRunIsCheckedToo) {
  loaded({"fc.weight", "fc.bias"});
  Weights weights(device);
  Program program(adding({"fc.weight"}), weights);
  program();
  EXPECT_TRUE(fails_with([&] { weights.load(path); }, {path, "but not \"fc.bias\""}));
  EXPECT_EQ(program()[0].item(), 0);
  weights.load(path, {.allow_unused = {"*.bias"}});
  EXPECT_EQ(program()[0].item(), 1);
}

TEST_F(UnusedTensors, ProgramsThatShareTheWeightsMayComeOneAfterTheOther) {
  ::testing::internal::CaptureStderr();
  {
    const Weights weights = loaded({"encoder.weight", "bn.weight", "decoder.weight"});
    Program(adding({"encoder.weight", "bn.weight"}), weights)();
    EXPECT_EQ(weights.unused(), Names{"decoder.weight"});
    Program(adding({"decoder.weight"}), weights)();
    EXPECT_EQ(weights.unused(), Names{});
  }
  loaded({"never.run"});
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
}

TEST_F(UnusedTensors, WholeLayersAreNamedAtTheEnd) {
  // GPT-2's files hold a causal mask as "attn.bias", which belongs to no layer.
  const Names names = {"attn.bias", "attn.c_attn.weight", "pooler.weight", "replaced"};
  ::testing::internal::CaptureStderr();
  {
    Weights weights = loaded(names, {.allow_unused = {"pooler.*"}});
    weights.set("replaced", Array({}, {2}));
    Program(adding({"attn.c_attn.weight"}), weights)();
  }
  EXPECT_EQ(::testing::internal::GetCapturedStderr(),
            "einloom: warning: " + path +
                ": no program used \"attn.bias\". If that is meant, name it in "
                "LoadOptions::allow_unused\n");
}

TEST_F(UnusedTensors, OnlyTheNamedWeightsMayBeNew) {
  const Weights weights = loaded({"body.weight"}, {.allow_missing = {"head.*"}});
  EXPECT_TRUE(fails_with([&] { Program(adding({"head.weight", "body.wieght"}), weights)(); },
                         {path, "no weight \"body.wieght\"", "\"body.weight\"", "allow_missing"}));
  EXPECT_FALSE(weights.contains("head.weight"));
  EXPECT_EQ(Program(adding({"head.weight", "body.weight"}), weights)()[0].item(), 1);
}

}  // namespace
}  // namespace einloom::testing
