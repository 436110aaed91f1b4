// The nodes that an export gets: their kinds, their values, and that no size changes them.
#include <einloom/einloom.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/array.h"
#include "ggml/ggml_devices.h"
#include "support/graphs.h"
#include "support/samples.h"
#include "targets/ggml/lowering/scalars.h"
#include "targets/ggml/lowering/translate.h"

namespace einloom::testing {
namespace {

using ExportNodes = DeviceTest;
ON_EVERY_GGML_DEVICE(ExportNodes);

/// A function translated for an export, on tensors of a plain ggml program.
class Translated {
 public:
  /// Weights of several axes are stored as `type`. Integer arguments must be valid indices.
  Translated(const std::string& device, const Traced<Outputs>& function,
             const std::vector<Array>& arguments, ggml_type type = GGML_TYPE_F32)
      : host_(device),
        device_(ggml_backend_dev_by_name(device.substr(ggml_target::name_prefix.size()).c_str())) {
    using namespace ggml_target;
    std::vector<Type> types;
    types.reserve(arguments.size());
    for (const Array& argument : arguments) types.push_back(type_of(argument));
    const ir::Graph graph = lowered(traced(function, types), emitter_.dialect());
    const Weights weights(Device::open("reference"));
    Program(function, weights).explain(arguments);  // makes the weights and the state

    Sources sources = {.upload = [&](const Array& array, ggml_type as,
                                     const Shape&) { return host_.input(array, as); },
                       .has_safe_indices = [](const ir::Node&) { return true; }};
    std::size_t next = 0;
    for (const ir::Input& input : graph.inputs) {
      const Array values =
          input.role == ir::Role::argument ? arguments[next++] : weights.get(input.name);
      const bool is_matrix = input.role == ir::Role::weight && input.type.rank() > 1;
      ggml_tensor* tensor = host_.input(values, is_matrix ? type : storage_for(values.dtype()));
      if (input.role == ir::Role::weight) fixed_.insert(tensor);
      const Bounds bounds =
          values.dtype() == DType::i32 ? Bounds{0, 1 << 20} : bounds_of(values.dtype());
      sources.inputs.push_back(value_of(emitter_, tensor, input.type.shape, bounds));
    }
    const Value result = as_f32(translate(graph, emitter_, sources)[0]);
    result_ = tensor_of(result, {result.elements()}, Need::dense);
    expect_ = [=] { return Program(function, weights)(arguments)[0]; };
  }

  /// The ops of the nodes, less those that an export computes ahead from the weights.
  std::string ops(bool with_views = false) {
    std::vector<std::string> names;
    for (const ggml_target::EmittedNode& step : emitter_.steps_for(std::array{result_})) {
      const ggml_tensor* node = step.tensor;
      EXPECT_EQ(step.fallback, "");
      EXPECT_TRUE(ggml_backend_dev_supports_op(device_, node)) << ggml_op_desc(node);
      const auto is_fixed = [&](const ggml_tensor* source) {
        return source == nullptr || source == node || fixed_.contains(source);
      };
      if (std::ranges::all_of(node->src, is_fixed)) fixed_.insert(node);
      if (with_views || !(fixed_.contains(node) || ggml_target::is_view(node)))
        names.emplace_back(ggml_op_desc(node));
    }
    return fmt::to_string(fmt::join(names, " "));
  }

  /// To the digits of f16, in which GPUs multiply and the CPU looks up GELU.
  ::testing::AssertionResult is_right(double share = 3e-3) {
    return has_values(host_.run({result_})[0], expect_(), share);
  }

 private:
  HostProgram host_;
  ggml_backend_dev_t device_;
  ggml_target::Emitter emitter_{ggml_target::Dialect::for_export()};
  std::set<const ggml_tensor*> fixed_;
  ggml_tensor* result_ = nullptr;
  std::function<Array()> expect_;
};

using ArgumentsAt = std::function<std::vector<Array>(std::int64_t batch, std::int64_t length)>;

/// Checks the ops, that other sizes give the same nodes, and the values.
void expect_nodes(const std::string& device, const Traced<Outputs>& function,
                  const ArgumentsAt& arguments, const std::string& ops,
                  ggml_type type = GGML_TYPE_F16) {
  Translated small(device, function, arguments(3, 7), type);
  EXPECT_EQ(small.ops(), ops);
  for (const auto& [batch, length] : {std::pair(11, 5), std::pair(2, 67)}) {
    EXPECT_EQ(Translated(device, function, arguments(batch, length), type).ops(true),
              small.ops(true));
  }
  EXPECT_TRUE(small.is_right(ggml_is_quantized(type) ? 3e-2 : 3e-3));
}

std::vector<Array> some_images(std::int64_t batch, std::int64_t length) {
  return {reals({batch, 8, 6, length}).draw(0)};
}

std::vector<Array> some_signals(std::int64_t batch, std::int64_t length) {
  return {reals({batch, 8, length}).draw(0)};
}

Tensor random_weight(Trace& t, const std::string& name, const Shape& shape) {
  return t.weight(name, shape, init::uniform(0.3));
}

Tensor normalized_convolution(Trace& t, const std::string& name, Tensor x, std::int64_t size) {
  const Group group = t.group(name);
  const auto channels = [&](const char* what) {
    return reshape(random_weight(t, what, {8}), {8, 1, 1});
  };
  Tensor y =
      convolution(x, random_weight(t, "weight", {8, 8, size, size}), {}, {.padding = size / 2});
  y = (y - channels("mean")) / sqrt(channels("variance") + 1);
  return y * channels("scale") + channels("shift");
}

TEST_P(ExportNodes, HardSigmoidAndHardSwishAreOneNodeEach) {
  const auto ramp = [](Tensor x) { return clamp(x + 3, 0, 6); };
  const auto wide = [](std::int64_t batch, std::int64_t length) {
    return std::vector{reals({batch, length}, -5, 5).draw(0)};
  };
  expect_nodes(GetParam(), [&](Trace&, Tensor x) { return ramp(x) / 6; }, wide, "HARDSIGMOID");
  expect_nodes(GetParam(), [&](Trace&, Tensor x) { return x * (ramp(x) / 6); }, wide, "HARDSWISH");
  expect_nodes(GetParam(), [&](Trace&, Tensor x) { return x * ramp(x) / 6; }, wide, "HARDSWISH");
}

TEST_P(ExportNodes, AResidualNetworkIsConvolutionsAdditionsAndRelus) {
  const auto network = [](Trace& t, Tensor x) {
    x = max_pool(relu(normalized_convolution(t, "stem", x, 3)), 3, {.stride = 2, .padding = 1});
    x = relu(normalized_convolution(t, "block", x, 1) + x);
    return linear(mean(x, {2, 3}), random_weight(t, "head", {5, 8}), random_weight(t, "bias", {5}));
  };
  expect_nodes(GetParam(), network, some_images,
               "CONV_2D POOL_2D ADD RELU CONV_2D ADD ADD RELU MEAN MUL_MAT ADD");
}

TEST_P(ExportNodes, AConvolutionThatIsAlsoReadUnscaledIsComputedOnce) {
  const auto both = [](Trace& t, Tensor x) {
    Tensor y = convolution(x, random_weight(t, "weight", {4, 8, 3, 3}));
    return y * random_weight(t, "scale", {4, 1, 1}) + y;
  };
  expect_nodes(GetParam(), both, some_images, "CONV_2D MUL ADD", GGML_TYPE_F32);
}

TEST_P(ExportNodes, LayersWithManyChannelsAreProductsOfHalfPrecisionPatches) {
  const auto wide = [](Trace& t, Tensor x) {
    x = convolution(x, random_weight(t, "first", {72, 8, 1, 1}));
    x = relu(convolution(x, random_weight(t, "second", {72, 72, 3, 3}), {}, {.padding = 1}));
    return convolution(x, random_weight(t, "pointwise", {4, 72, 1, 1}));
  };
  expect_nodes(GetParam(), wide, some_images, "CONT MUL_MAT CONT IM2COL MUL_MAT RELU MUL_MAT CONT");
}

TEST_P(ExportNodes, InterpolationIsOneNode) {
  using enum Interpolation;
  for (const InterpolateOptions options :
       {InterpolateOptions{nearest}, InterpolateOptions{linear}, InterpolateOptions{cubic, true}}) {
    const auto doubled = [&](Trace&, Tensor x) {
      return interpolate(x, {2 * x.size(2), 2 * x.size(3)}, options);
    };
    expect_nodes(GetParam(), doubled, some_images, "UPSCALE");
  }
}

TEST_P(ExportNodes, ASignalReachesATransformerWithoutACopy) {
  const auto stem = [](Trace& t, Tensor x) {
    Tensor y = convolution(x, random_weight(t, "weight", {12, 8, 3}),
                           random_weight(t, "bias", {12}), {.stride = 2, .padding = 1});
    return layer_norm(permute(gelu(y), {0, 2, 1}));
  };
  expect_nodes(GetParam(), stem, some_signals, "IM2COL MUL_MAT ADD GELU_ERF NORM");
}

TEST_P(ExportNodes, ADepthwiseConvolutionIsOneNode) {
  const auto depthwise = [](Trace& t, Tensor x) {
    return convolution(x, random_weight(t, "weight", {8, 1, 3, 2}), {},
                       {.padding = 1, .groups = 8});
  };
  expect_nodes(GetParam(), depthwise, some_images, "CONV_2D_DW");
}

TEST_P(ExportNodes, ATransposedConvolutionIsRightForABatch) {
  const auto upsample = [](Trace& t, Tensor x) {
    return transposed_convolution(x, random_weight(t, "weight", {8, 4, 4}), {},
                                  {.stride = 2, .padding = 1});
  };
  expect_nodes(GetParam(), upsample, some_signals, "CONT MUL_MAT PAD CONT PAD ADD CONT");
}

TEST_P(ExportNodes, EachActivationIsGgmlsOwn) {
  const std::vector<std::pair<std::string, Tensor (*)(Tensor)>> activations = {
      {"RELU", [](Tensor x) { return maximum(x, 0); }},
      {"SILU", [](Tensor x) { return silu(x); }},
      {"GELU", [](Tensor x) { return gelu_tanh(x); }},
      {"GELU_QUICK", [](Tensor x) { return gelu_quick(x); }},
      {"ELU", [](Tensor x) { return elu(x); }},
      {"SOFTPLUS", [](Tensor x) { return softplus(x); }},
      {"LEAKY_RELU", [](Tensor x) { return leaky_relu(x, 0.2); }},
      {"TANH", [](Tensor x) { return tanh(x); }},
      {"CONT CLAMP", [](Tensor x) { return clamp(x, -0.5, 1); }},  // in place in ggml 0.12
      {"CONT CLAMP", [](Tensor x) { return minimum(1, x); }},
      {"CONT CLAMP", [](Tensor x) { return maximum(x, -1); }},
      {"SCALE", [](Tensor x) { return x / 8; }}};
  for (const auto& activation : activations) {
    const auto function = [&](Trace&, Tensor x) { return activation.second(x); };
    expect_nodes(GetParam(), function, some_signals, activation.first);
  }
}

Tensor projected_heads(Trace& t, const std::string& name, Tensor x, std::int64_t size) {
  return reshape(linear(x, random_weight(t, name, {2 * size, 32})),
                 {x.size(0), x.size(1), 2, size});
}

Tensor embedded(Trace& t, Tensor tokens) {
  return embedding(tokens, random_weight(t, "table", {50, 32}));
}

TEST_P(ExportNodes, MaskedAttentionIsOneKernelAtTheCommonHeadSizes) {
  const auto padded_tokens = [](std::int64_t batch, std::int64_t length) {
    return std::vector{integers({batch, length}, 0, 49).draw(0),
                       flags({batch, 1, 1, length}).draw(1)};
  };
  const auto encoder = [](std::int64_t size) {
    return [size](Trace& t, Tensor tokens, Tensor mask) {
      Tensor x = embedded(t, tokens);
      Tensor queries = projected_heads(t, "q", x, size);
      Tensor keys = projected_heads(t, "k", x, size);
      return attention(queries, keys, projected_heads(t, "v", x, size), {.mask = mask});
    };
  };
  const std::string start = "GET_ROWS MUL_MAT MUL_MAT MUL_MAT SCALE DIV ";
  expect_nodes(GetParam(), encoder(64), padded_tokens, start + "REPEAT CPY FLASH_ATTN_EXT",
               GGML_TYPE_Q8_0);
  expect_nodes(GetParam(), encoder(32), padded_tokens,
               start + "MUL_MAT REPEAT SOFT_MAX CONT MUL_MAT CONT");
}

TEST_P(ExportNodes, ACacheIsWrittenByOneNodeAndReadAsItIsStored) {
  const auto decoder = [](Trace& t, Tensor tokens, Tensor start) {
    Tensor x = projected_heads(t, "kv", embedded(t, tokens), 64);
    Tensor cache = t.state("cache", {1, 96, 2, 64}, DType::f16, init::uniform(1));
    Tensor updated = set_at("b [s] h d, t, b t h d", cache, start + t.arange(x.size(1)), x);
    t.update(cache, updated);
    return attention(x, updated, updated, {.causal = true, .offset = start});
  };
  const auto prompt = [](std::int64_t, std::int64_t length) {
    return std::vector{integers({1, length}, 0, 49).draw(0), integers({}, 9, 9).draw(0)};
  };
  expect_nodes(GetParam(), decoder, prompt,
               "GET_ROWS MUL_MAT CPY ADD CPY SET_ROWS SUB REPEAT SUB RELU SGN SCALE SCALE DIV CPY "
               "FLASH_ATTN_EXT");
}

TEST_P(ExportNodes, TopKNeedsNoCustomOp) {
  const auto largest = [](Trace&, Tensor x) { return top_k(x, 2).values; };
  Translated translated(GetParam(), largest, {distinct({3, 9}).draw(0)});
  EXPECT_TRUE(translated.ops().starts_with("ARGSORT"));
  EXPECT_TRUE(translated.is_right(0));
}

// The offset of the last row is a multiple of 256 bytes only at some lengths.
TEST_P(ExportNodes, AViewIsAlignedAtEveryLengthOrCopied) {
  const auto last = [](Trace&, Tensor x) { return exp(x[-1]); };
  for (const std::int64_t length : {9, 10})
    EXPECT_EQ(Translated(GetParam(), last, {reals({length, 8}).draw(0)}).ops(), "CONT EXP");
  EXPECT_EQ(Translated(GetParam(), last, {reals({10, 64}).draw(0)}).ops(), "EXP");
}

}  // namespace
}  // namespace einloom::testing
