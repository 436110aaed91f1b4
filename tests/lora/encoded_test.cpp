// Weights that stay quantized or in half precision, and in the pages of their file.
#include <ggml.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "comparisons.h"
#include "runtime/store.h"
#include "support/devices.h"
#include "support/files.h"

namespace einloom {
namespace {

using testing::all_agree;
using testing::noise;

bool has_cpu() { return Device::why_missing("cpu").empty(); }

/// Those that ggml can write without knowing which weights matter.
std::vector<std::string> formats() {
  std::vector<std::string> names = {"f16", "bf16"};
  for (int index = 0; index < GGML_TYPE_COUNT; ++index) {
    const auto type = static_cast<ggml_type>(index);
    const ggml_type_traits& traits = *ggml_get_type_traits(type);
    if (traits.is_quantized && traits.to_float != nullptr && traits.from_float_ref != nullptr &&
        !std::string_view(traits.type_name).starts_with("iq"))
      names.emplace_back(traits.type_name);
  }
  names.insert(names.end(), {"iq4_nl", "iq4_xs"});
  return names;
}

class Encoded : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!has_cpu()) GTEST_SKIP() << Device::why_missing("cpu");
  }

  Weights loaded(const std::string& format, const Shape& shape, int threads) const {
    Weights weights(Device::open("cpu", {.threads = threads}));
    weights.load(
        testing::write_encoded(folder / (format + ".gguf"), {{"w", noise(shape, 1)}}, format));
    return weights;
  }

  /// Runs `function` on the weight as it is stored, and as f32. Gives the plan.
  static std::string compare(const Traced<Outputs>& function, const Weights& weights,
                             const std::vector<Array>& inputs) {
    const Weights decoded =
        testing::weights_with(weights.device(), {{"w", weights.get("w").as(DType::f32)}});
    Program program(function, weights);
    EXPECT_TRUE(all_agree(program(inputs), Program(function, decoded)(inputs), "cpu"));
    const std::string text = program.explain(inputs);
    return text.substr(text.find("on cpu:"));
  }

  testing::TemporaryFolder folder;
};

TEST_F(Encoded, EveryFormatDecodesToTheBitsThatGgmlGives) {
  for (const std::string& format : formats()) {
    const Weights weights = loaded(format, {5, 512}, 1);
    const auto rows = [](Trace& t) {
      return embedding(t.arange(5), t.weight("w", {5, 512}, init::he).as(DType::f32));
    };
    EXPECT_EQ(Program(rows, weights)()[0], weights.get("w").as(DType::f32)) << format;
  }
}

TEST_F(Encoded, EveryHalfPrecisionValueDecodes) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    Array all(dtype, {256, 256});
    for (std::size_t i = 0; i < all.bytes().size(); ++i)
      all.bytes()[i] = static_cast<std::byte>(i % 2 == 0 ? i / 2 : i / 512);
    const auto rows = [](Trace& t, Tensor table) {
      return embedding(t.arange(256), table.as(DType::f32));
    };
    const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
    EXPECT_TRUE(std::ranges::equal(Program(rows, Device::open("cpu"))(all)[0].values(),
                                   all.values(), same));
  }
}

TEST_F(Encoded, ProductsAndLookupsNeverDecodeTheWholeWeight) {
  const auto uses = [](Trace& t, Tensor x, Tensor y) {
    const Tensor w = t.weight("w", {810, 1024}, init::he);
    const Tensor experts = reshape(w, {3, 270, 1024});
    return Outputs{
        linear(x, w),
        dot("b [d], [d] c -> b c", y, w),
        dot("d [c], b [c] -> d b", w, x),
        dot("[d] c, b [d] -> c b", w, y),
        linear(x[{Slice{}, Slice{0, 512}}], w[{Slice{7, 100}, Slice{256, 768}}]),
        dot("e b [c], e d [c] -> e b d", expand(x, {3, x.size(0), 1024}), experts),
        embedding(t.arange(-1, 900, 101), w, {.ignore_out_of_range = true}).as(DType::f32)};
  };
  for (const char* format : {"q4_K", "q5_0", "q2_K", "f16"}) {
    for (const auto& [rows, threads] : {std::pair(1, 1), {37, 2}, {130, 6}}) {
      const std::string plan = compare(uses, loaded(format, {810, 1024}, threads),
                                       {noise({rows, 1024}, 2), noise({rows, 810}, 3)});
      EXPECT_EQ(plan.find("dequantize"), std::string::npos) << plan;
      EXPECT_EQ(plan.find("loop [829440]"), std::string::npos) << plan;
    }
  }
}

TEST_F(Encoded, AProductOfLowRankAndALoopJoinTheProduct) {
  const auto uses = [](Trace& t, Tensor x, Tensor y, Tensor a, Tensor b) {
    const Tensor w = t.weight("w", {810, 512}, init::he);
    const Tensor back = dot("m [r], [r] c -> m c", dot("m [d], [d] r -> m r", y, b), a);
    return Outputs{tanh((linear(x, w) + linear(linear(x, a), b)) / 100),
                   tanh((back + dot("m [d], [d] c -> m c", y, w)) / 100)};
  };
  for (const auto& [rows, threads] : {std::pair(1, 1), {37, 3}, {775, 2}}) {
    const std::string plan = compare(
        uses, loaded("q4_K", {810, 512}, threads),
        {noise({rows, 512}, 2), noise({rows, 810}, 3), noise({5, 512}, 4), noise({810, 5}, 5)});
    EXPECT_NE(plan.find("[810 5] from q4_K"), std::string::npos) << plan;
    EXPECT_NE(plan.find("[512 5] from q4_K"), std::string::npos) << plan;
  }
}

TEST_F(Encoded, OtherUsesDecodeIt) {
  const auto uses = [](Trace& t, Tensor x) {
    const Tensor w = t.weight("w", {6, 64}, init::he).as(DType::f32);
    return Outputs{linear(x[{Slice{}, Slice{0, 40}}], w[{Slice{}, Slice{3, 43}}]),
                   linear(x, flip(w, 0)),
                   linear(x, w * w),
                   linear(w, w),
                   take(w, t.arange(3), 1),
                   w};
  };
  for (const char* format : {"q8_0", "bf16"})
    compare(uses, loaded(format, {6, 64}, 2), {noise({3, 64}, 2)});
}

class Mapped : public testing::DeviceTest {
 protected:
  static bool is_in_file(const Weights& weights) {
    return Access::store(weights).find("w")->buffer->is_lent();
  }

  static Tensor loss(Trace& t, Tensor x) {
    return mean(tanh(linear(x, t.weight("w", {64, 256}, init::he))));
  }

  const testing::TemporaryFolder folder;
  const std::string path = folder / "base.gguf";
  const Array x = noise({2, 256}, 2);
  const bool on_host = GetParam() == "cpu" || GetParam() == "reference" || GetParam() == "ggml:CPU";
};

TEST_P(Mapped, AFrozenWeightStaysInItsFileWhichMayBeSavedOver) {
  Weights weights(device());
  weights.load(testing::write_encoded(path, {{"w", noise({64, 256}, 1)}}, "q8_0"));
  const Array before = weights.get("w");
  Trainer(loss, weights, SGD{}, {.lora = LoraOptions{}}).step(x);
  EXPECT_EQ(is_in_file(weights), on_host);
  Weights other(device());
  other.set("w", noise({64, 256}, 2));
  other.save(path);
  EXPECT_EQ(weights.get("w"), before);
}

TEST_P(Mapped, AWeightThatIsWrittenOrCopiedOutlivesItsFile) {
  const std::function<void(Weights&)> writes[] = {
      [&](Weights& weights) { Trainer(loss, weights, SGD{.rate = 1}).step(x); },
      [&](Weights& weights) { weights.set("w", noise({64, 256}, 3)); },
      [&](Weights& weights) { weights.load(path); },
      [&](Weights& weights) { (weights = Weights(device())).load(path, {.copy = true}); }};
  for (const auto& write : writes) {
    Weights weights(device());
    weights.load(testing::write_encoded(path, {{"w", noise({64, 256}, 1)}}, "f32"));
    const std::string contents = testing::read_file(path);
    write(weights);
    EXPECT_FALSE(is_in_file(weights));
    EXPECT_EQ(testing::read_file(path), contents);
    const Array written = weights.get("w");
    ASSERT_EQ(truncate(path.c_str(), 0), 0);
    EXPECT_EQ(weights.get("w"), written);
  }
}

TEST_P(Mapped, AHalfPrecisionModelTrainsInStepsBelowItsSpacing) {
  for (const char* format : {"f16", "bf16"}) {
    Weights weights(device());
    weights.load(testing::write_encoded(
        folder / format, {{"w", Array({64, 256}, std::vector<float>(64 * 256, 1))}}, format));
    const auto total = [](Trace& t, Tensor rows) {
      return sum(linear(rows, t.weight("w", {64, 256}, init::he)));
    };
    Trainer trainer(total, weights, SGD{.rate = 0x1p-13});
    for (int step = 0; step < 64; ++step) trainer.step(Array({1, 256}, std::vector<float>(256, 1)));
    EXPECT_EQ(weights.get("w").values(), std::vector<double>(64 * 256, 1 - 0x1p-7)) << format;
  }
}

ON_EVERY_DEVICE(Mapped);

}  // namespace
}  // namespace einloom
