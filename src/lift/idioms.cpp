// The layers that ggml spells in several nodes, of which the last is a MUL_MAT.
#include <algorithm>

#include "lift/lifted_node.h"
#include "lift/rule.h"

namespace einloom::lift {
namespace {

Operands operands_of(Builder& builder, const LiftedNode& lifted) {
  return {builder, lifted.node, lifted.sources};
}

/// The MUL_MAT of IM2COL's patches, in the source `side`, with kernels in the other. The kernels
/// are one matrix, or one for each of the neighbouring images that are the channels of one image.
Tensor convolution_ending_in(Builder& builder, const LiftedNode& product, int side) {
  const LiftedNode* columns = product.producers[side];
  if (columns == nullptr || columns->node.op != "IM2COL" || columns->node.type.elements() == 0)
    return {};
  const Shape& patches = product.sources[side].shape();
  const Tensor& kernels = product.sources[1 - side];
  const std::int64_t groups = kernels.shape()[1];
  const std::int64_t outputs = kernels.shape()[2];
  const Sliding sliding = sliding_of_columns(operands_of(builder, *columns));
  const Shape& grid = columns->node.type.shape;
  const std::int64_t taps = grid[3];
  const std::int64_t places = columns->node.type.elements() / taps / sliding.images[0];
  if (!sliding.fits() || kernels.shape()[0] != 1 || patches[3] != taps) return {};
  if (groups > 1 && (patches[1] != groups || patches[2] != places)) return {};

  const std::int64_t batch = sliding.images[0] / groups;
  const std::int64_t channels = sliding.images[1];
  Tensor images = reshape(rounded(columns->sources[1], columns->stored),
                          {batch, groups * channels, sliding.images[2], sliding.images[3]});
  Tensor weight =
      reshape(kernels, {groups * outputs, channels, sliding.down.kernel, sliding.across.kernel});
  Tensor y = convolution(images, weight, {},
                         {.stride = {sliding.down.stride, sliding.across.stride},
                          .padding = {sliding.down.padding, sliding.across.padding},
                          .dilation = {sliding.down.dilation, sliding.across.dilation},
                          .groups = groups});
  if (groups > 1) {
    y = reshape(y, {batch, groups, outputs, places});
    return side == 0 ? y : transposed(y);
  }
  y = side == 0 ? permute(y, {1, 0, 2, 3}) : permute(y, {0, 2, 3, 1});
  return reshape(y, product.node.type.shape);
}

/// The node that made a source in the shape in which it is read, without rounding it.
const LiftedNode* exact_producer(const LiftedNode& lifted, int source) {
  const LiftedNode* producer = lifted.producers[source];
  const bool fits = producer != nullptr && producer->stored == DType::f32 &&
                    producer->node.type == type_of(lifted.sources[source]);
  return fits ? producer : nullptr;
}

/// What happens to the scores on their way into a softmax.
class Scores {
 public:
  Scores(Builder& builder, const LiftedNode& softmax) : builder_(builder) {
    const Operands x = operands_of(builder, softmax);
    options_.scale = x.real(0);
    if (x.has(1)) options_.mask = score_bias(x, 1, x.shape());
  }

  /// Takes in the node before those so far. False if attention cannot do what it does.
  bool absorb(const LiftedNode& lifted) {
    const Operands x = operands_of(builder_, lifted);
    const std::string& op = lifted.node.op;
    if (op == "SCALE" && x.real(1) == 0) {
      *options_.scale *= x.real(0);
    } else if (op == "ADD") {
      Tensor bias = x.broadcastable(x[1], x.shape()) * *options_.scale;
      options_.mask = options_.mask.defined() ? options_.mask + bias : bias;
    } else if (op == "DIAG_MASK_INF" && !options_.causal && *options_.scale > 0) {
      options_.causal = true;
      options_.offset = literal(builder_, static_cast<double>(x.integer(0)), {DType::i32, {}});
    } else {
      return op == "CONT" || op == "DUP" || op == "CPY";
    }
    return true;
  }

  const AttentionOptions& options() const { return options_; }

 private:
  Builder& builder_;
  AttentionOptions options_;
};

/// MUL_MAT of keys and queries, any scales and masks, SOFT_MAX, and the MUL_MAT with the values.
Tensor attention_ending_in(Builder& builder, const LiftedNode& product) {
  const LiftedNode* softmax = exact_producer(product, 1);
  if (softmax == nullptr || softmax->node.op != "SOFT_MAX" || softmax->sources[2].defined()) {
    return {};
  }
  Scores scores(builder, *softmax);
  const LiftedNode* lifted = exact_producer(*softmax, 0);
  while (lifted != nullptr && lifted->node.op != "MUL_MAT") {
    const bool absorbed =
        lifted->sources[0].shape() == lifted->node.type.shape && scores.absorb(*lifted);
    lifted = absorbed ? exact_producer(*lifted, 0) : nullptr;
  }
  if (lifted == nullptr) return {};
  Tensor out = attention_by_heads(lifted->sources[1], lifted->sources[0],
                                  transposed(product.sources[0]), scores.options());
  return out.defined() ? permute(out, {0, 2, 1, 3}) : out;
}

}  // namespace

Tensor lift_idiom(Builder& builder, const LiftedNode& lifted) {
  if (lifted.node.op != "MUL_MAT") return {};
  Tensor result = attention_ending_in(builder, lifted);
  for (int side = 0; side < 2 && !result.defined(); ++side) {
    result = convolution_ending_in(builder, lifted, side);
  }
  return result;
}

}  // namespace einloom::lift
