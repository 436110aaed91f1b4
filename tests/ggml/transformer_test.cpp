// A llama-style model trains and decodes with nothing on the host.
#include <einloom/einloom.h>

#include "ggml/ggml_devices.h"
#include "support/samples.h"
#include "support/tolerance.h"

namespace einloom::testing {
namespace {

using StrictTransformer = DeviceTest;
ON_EVERY_GGML_DEVICE(StrictTransformer);

constexpr std::int64_t vocabulary = 256;
constexpr std::int64_t context = 8;
constexpr std::int64_t width = 32;
constexpr std::int64_t head = 8;
constexpr Init small = init::normal(0.2);

Tensor normalize(Trace& t, std::string_view name, Tensor x) {
  return rms_norm(x, t.weight(name, {width}, init::ones));
}

Tensor remember(Trace& t, std::string_view name, Tensor fresh, Tensor positions, DType dtype) {
  Tensor cache = t.state(name, {fresh.size(0), context, fresh.size(2), head}, dtype);
  Tensor updated = set_at("b [s] h d, t, b t h d", cache, positions, fresh);
  t.update(cache, updated);
  return updated;
}

/// With `start`, the tokens continue a cache of that type.
Tensor predict(Trace& t, Tensor tokens, Tensor start = {}, DType cache = DType::f32) {
  Tensor table = t.weight("embedding", {vocabulary, width}, small);
  Tensor x = get_at("[v] c, b t -> b t c", table, tokens);
  Tensor h = normalize(t, "attention_norm", x);
  const auto project = [&](std::string_view name, std::int64_t heads) {
    return dot("b t [c], (h d) [c] -> b t h d", h, t.weight(name, small), axis("h", heads),
               axis("d", head));
  };
  Tensor positions = start.defined() ? start + t.arange(x.size(1)) : t.arange(x.size(1));
  Tensor queries = rope(project("query", 4), {.positions = positions});
  Tensor keys = rope(project("key", 2), {.positions = positions});
  Tensor values = project("value", 2);
  if (start.defined()) {
    keys = remember(t, "keys", keys, positions, cache);
    values = remember(t, "values", values, positions, cache);
  }
  Tensor mixed = attention(queries, keys, values, {.causal = true, .offset = start});
  x = x + dot("b t [h d], c ([h d]) -> b t c", mixed, t.weight("output", small), axis("c", width));
  h = normalize(t, "mlp_norm", x);
  h = silu(linear(h, t.weight("gate", {48, width}, small))) *
      linear(h, t.weight("up", {48, width}, small));
  x = x + linear(h, t.weight("down", {width, 48}, small));
  return linear(normalize(t, "norm", x), table);
}

Loss masked_loss(Trace& t, Tensor tokens, Tensor next, Tensor mask) {
  return cross_entropy_loss(predict(t, tokens), next, mask);
}

Array bytes(const Shape& shape, std::uint64_t key) { return integers(shape, 0, 255).draw(key); }

TEST_P(StrictTransformer, TrainsAsTheReferenceDoes) {
  const auto losses_on = [](const Device& device) {
    Trainer trainer(masked_loss, Weights(device), AdamW{.rate = 1e-2}, {.clip_norm = 1});
    std::vector<double> losses;
    double accuracy = 0;
    for (int step = 0; step < 12; ++step) {
      const Results results =
          trainer.step(bytes({2, context}, 0), bytes({2, context}, 1), flags({2, context}).draw(2));
      losses.push_back(results.loss());
      accuracy = results.accuracy();
    }
    return std::pair(losses, accuracy);
  };
  const auto [expected, expected_accuracy] = losses_on(Device::open("reference"));
  const auto [actual, accuracy] = losses_on(Device::open(GetParam(), {.strict = true}));
  EXPECT_TRUE(are_within(actual, expected, 1e-3));
  EXPECT_LT(actual.back(), actual.front() / 2);
  EXPECT_EQ(accuracy, expected_accuracy);
}

TEST_P(StrictTransformer, DecodesWithACacheAsItPredictsWithout) {
  const Array tokens = bytes({2, context}, 0);
  for (const auto& [dtype, share] : {std::pair(DType::f32, 1e-5), std::pair(DType::f16, 4e-3)}) {
    const ComputePrecision precision =
        dtype == DType::f16 ? ComputePrecision::native : ComputePrecision::f32;
    const Weights weights(Device::open(GetParam(), {.strict = true, .precision = precision}));
    const auto window = [](Tensor x, std::int64_t start, std::int64_t count) {
      return x[{Slice{}, Slice{start, start + count}}];
    };
    for (const auto& [start, count] : {std::pair(0, 5), {5, 1}, {6, 1}, {7, 1}}) {
      Program whole([&](Trace& t, Tensor x) { return window(predict(t, x), start, count); },
                    Device::open("reference"));
      Program decode(
          [&](Trace& t, Tensor x, Tensor offset) {
            return predict(t, window(x, start, count), offset, dtype);
          },
          weights);
      const Array offset = Array::of(DType::i32, {}, {static_cast<double>(start)});
      EXPECT_TRUE(has_values(decode(tokens, offset)[0], whole(tokens)[0], share)) << start;
      const bool fuses = GetParam() == "ggml:CPU" || dtype == DType::f16;
      const std::string text = decode.explain({tokens, offset});
      EXPECT_NE(text.find(fuses ? "ggml_flash_attn_ext" : "ggml_soft_max_ext"), std::string::npos);
    }
  }
}

}  // namespace
}  // namespace einloom::testing
