// `ggml_mul_mat(weights, rows)`. Only the weights may repeat, or be narrower than f32 unless both
// are f16. Both operands have two dimensions for the batch.
#include <ranges>

#include "ggml_ops/linked.h"
#include "targets/ggml/lowering/contraction.h"

namespace einloom::ggml_target {
namespace {

// The limits below apply where products may round.

/// GPUs round the operands of a tiled product, whatever precision it asks for, but not those of a
/// matrix-vector product. Up to this many multiplications, tiles would save nothing.
constexpr double small_product = 1 << 21;
/// The CPU rounds the rows to the type of the weights. Up to this many, widening them is free.
constexpr std::int64_t few_weights = 1 << 14;

/// One dimension of the ggml call. Each of the weights' matrices serves neighbouring rows.
struct Dimension {
  Run rows, weights;
};

/// The fewest dimensions for the outer runs of both operands, innermost first. The first is the
/// one within a matrix, and has size 1 unless `tiled`.
std::vector<Dimension> dimensions_of(const Runs& rows, const Runs& weights, bool tiled) {
  std::vector<Dimension> dimensions(1);
  for (auto i = std::ssize(rows) - 1; i >= 0; --i) {
    const Run weight = weights[i].stride == 0 ? Run() : weights[i];
    const Dimension& inner = dimensions.back();
    const Runs both_rows = merged({rows[i], inner.rows});
    const Runs both_weights = merged({weights[i], inner.weights});
    const bool fits = dimensions.size() == 1 ? tiled && weight.size == 1 : both_weights.size() <= 1;
    if (!fits || both_rows.size() > 1) {
      dimensions.push_back({rows[i], weight});
    } else {
      dimensions.back() = {both_rows[0], weight.size == 1 ? Run() : both_weights[0]};
    }
  }
  return dimensions;
}

/// Vulkan takes a tensor with dense matrices to have no gaps between them either.
bool hides_gaps(const ggml_tensor* tensor) {
  return tensor->nb[1] == ggml_row_size(tensor->type, tensor->ne[0]) && !ggml_is_contiguous(tensor);
}

ggml_tensor* operand(const Value& x, const Shape& shape, bool tiled) {
  const Dialect& dialect = x.emitter->dialect();
  // A GPU would copy a strided operand itself, and round it to f16 on the way.
  const Need need = dialect.is_gpu() || !tiled ? Need::dense : Need::aligned_rows;
  ggml_tensor* tensor = tensor_of(x, shape, need);
  return !dialect.is_cpu() && hides_gaps(tensor) ? tensor_of(x, shape, Need::dense) : tensor;
}

ggml_tensor* multiply(ggml_context* context, ggml_tensor* weights, ggml_tensor* rows) {
  ggml_tensor* product = ggml_mul_mat(context, weights, rows);
  ggml_ops::add_in_f32(*product);
  return product;
}

/// `rows[b m k]` and `weights[b n k]` give a dense `[b m n]`.
Value product(Value rows, Value weights, bool tiled) {
  const Shape shape = {rows.shape[0], rows.shape[1], weights.shape[1]};
  const std::int64_t depth = rows.shape[2];
  const std::vector<Runs> row_runs = runs_by_axis(rows);
  const std::vector<Runs> weight_runs = runs_by_axis(weights);
  const Runs outer_rows = merged(joined({row_runs[0], row_runs[1]}));
  const Runs outer_weights = merged(joined({weight_runs[0], {{shape[1], 0}}}));

  std::vector<Dimension> dimensions;
  const auto axes = common_refinement(sizes_of(outer_rows), sizes_of(outer_weights));
  if (axes && !repeats(rows.runs) && is_dense(row_runs[2])) {
    dimensions = dimensions_of(joined(*split(outer_rows, *axes)),
                               joined(*split(outer_weights, *axes)), tiled);
  }
  // Vulkan cannot repeat the weights along the last dimension.
  const bool repeats_last =
      dimensions.size() == 3 && dimensions[2].rows.size != dimensions[2].weights.size;
  if (dimensions.empty() || dimensions.size() > 3 || repeats_last) {
    return is_dense(rows.runs) ? product(rows, copied(weights), tiled)
                               : product(copied(rows), weights, tiled);
  }
  dimensions.resize(3);
  const Value distinct =
      weights.visiting(joined({without_repeats(weight_runs[0]), weight_runs[1], weight_runs[2]}));
  ggml_tensor* first = operand(
      distinct, {dimensions[2].weights.size, dimensions[1].weights.size, shape[2], depth}, tiled);
  ggml_tensor* second = operand(
      rows, {dimensions[2].rows.size, dimensions[1].rows.size, dimensions[0].rows.size, depth},
      tiled);
  Emitter& emitter = *rows.emitter;
  ggml_tensor* result = emitter.call(multiply, first, second);
  if (emitter.dialect().is_gpu() && second->ne[1] > 1) {
    emitter.explain_rounding(result, "its operands to f16 in tiles");
  } else if (emitter.dialect().is_cpu() && first->type != GGML_TYPE_F32 &&
             emitter.dialect().may_round()) {
    emitter.explain_rounding(result, ggml_is_quantized(first->type)
                                         ? "its second operand to 8 bits"
                                         : "its second operand to the type of the first");
  }
  return value_of(emitter, result, shape);
}

/// How much is lost if `x[b n k]` does not take the place of the weights.
int claim_to_be_weights(Value x) {
  const std::vector<Runs> runs = runs_by_axis(x);
  if (x.storage() != GGML_TYPE_F32 && is_dense(runs[2])) {
    return ggml_is_quantized(x.storage()) ? 4 : 3;
  }
  if (repeats(runs[0])) return 2;
  return runs[1].size() > 1 && is_dense(runs[2]) ? 0 : 1;  // only rows may have several runs
}

/// Quantized weights make every device round the rows too, and other narrow ones the CPU. Where
/// that is allowed, it is worth it only if it saves copying a large input of the graph.
bool should_widen(Value weights, const Value& rows, bool exact) {
  if (!is_dense(runs_by_axis(weights)[2])) return true;
  if (ggml_is_quantized(weights.storage())) return exact;
  const Dialect& dialect = weights.emitter->dialect();
  if (dialect.is_gpu() || weights.storage() == rows.storage()) return false;
  const bool is_large_input =
      owner_of(weights.base)->op == GGML_OP_NONE && weights.elements() > few_weights;
  return exact || (dialect.is_cpu() && !is_large_input);
}

}  // namespace

Value matmul(const Value& a, const Value& b, MatmulOptions options) {
  Shape shape = a.shape;
  shape.back() = b.shape[b.shape.size() - 2];
  const std::int64_t batch = element_count(std::span(shape).first(shape.size() - 2));
  const std::int64_t depth = a.shape.back();
  Value rows = reshape(a, {batch, shape[shape.size() - 2], depth});
  Value weights = reshape(b, {batch, shape.back(), depth});

  const bool swapped = claim_to_be_weights(rows) > claim_to_be_weights(weights);
  if (swapped) std::swap(rows, weights);
  const Dialect& dialect = a.emitter->dialect();
  const bool exact = options.exact || !dialect.may_round();
  if (should_widen(weights, rows, exact)) weights = as_f32(weights);
  const bool is_small =
      static_cast<double>(element_count(shape)) * static_cast<double>(depth) <= small_product;
  const bool tiled = dialect.is_cpu() || !(exact || (dialect.is_gpu() && is_small));
  const bool both_half = rows.storage() == GGML_TYPE_F16 && weights.storage() == GGML_TYPE_F16 &&
                         !exact && is_dense(MemoryOrder(rows.runs).sorted());
  const Value result = product(both_half ? rows : as_f32(rows), weights, tiled);
  return reshape(swapped ? permute(result, {0, 2, 1}) : result, shape);
}

}  // namespace einloom::ggml_target
