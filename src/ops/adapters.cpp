#include "ops/adapters.h"

#include <einloom/layers.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/names.h"
#include "ops/primitives.h"

namespace einloom {
namespace {

using ir::Op;

constexpr const char* a_suffix = ".lora_a";
constexpr const char* b_suffix = ".lora_b";
constexpr std::int64_t largest_rank = 1 << 16;

LowRank transposed(const LowRank& matrix) {
  return {transposed(matrix.base), transposed(matrix.b), transposed(matrix.a), matrix.scale,
          matrix.dropout};
}

/// Seen as a matrix, how many rows the operand of a `permute` has if that transposes it. 1 if the
/// elements keep their order, and nothing for any other rearrangement.
std::optional<std::int64_t> rows_exchanged(const Shape& shape, std::vector<int> axes) {
  std::erase_if(axes, [&](int axis) { return shape[axis] == 1; });
  if (std::ranges::is_sorted(axes)) return 1;
  const int first = axes.front();
  std::ranges::rotate(axes, std::ranges::min_element(axes));
  if (!std::ranges::is_sorted(axes)) return std::nullopt;
  return element_count(std::span(shape).first(first));
}

/// The adapted matrix, or stack of them, whose elements `value` holds in row-major order.
std::optional<LowRank> behind_views(Builder& builder, ir::Value value) {
  if (auto parts = builder.adapters()->parts_of(builder, value)) return parts;
  const ir::Node node = builder.graph().producer(value);  // a copy, since the graph grows
  if (node.op == Op::reshape || (node.op == Op::cast && node.type().dtype == DType::f32)) {
    return behind_views(builder, node.inputs[0]);
  }
  if (node.op != Op::permute) return std::nullopt;
  const std::optional<std::int64_t> rows =
      rows_exchanged(builder.graph().type(node.inputs[0]).shape, node.get<ir::AxisList>().axes);
  std::optional<LowRank> matrix = rows ? behind_views(builder, node.inputs[0]) : std::nullopt;
  if (!matrix || rows == 1) return matrix;
  if (matrix->base.rank() != 2 || rows != matrix->base.shape()[0]) return std::nullopt;
  return transposed(*matrix);
}

std::optional<LowRank> adapted_with_rank(const Tensor& x, int rank) {
  Builder& builder = Builder::of(x);
  if (builder.adapters() == nullptr) return std::nullopt;
  std::optional<LowRank> parts = behind_views(builder, builder.value(x));
  return parts && parts->base.rank() == rank ? parts : std::nullopt;
}

}  // namespace

bool is_adapter_name(std::string_view name) {
  return name.ends_with(a_suffix) || name.ends_with(b_suffix);
}

bool picks_adapter(const LoraOptions& options, const std::string& name) {
  return matches_any(options.targets, adapted_weight_of(name));
}

void check_lora_options(const LoraOptions& options, std::string_view owner) {
  if (options.targets.empty()) fail("{}: LoRA has no targets. \"*\" picks every matrix", owner);
  if (options.rank < 1 || options.rank > largest_rank) {
    fail("{}: LoRA's rank is {}, but must be from 1 to {}", owner, options.rank, largest_rank);
  }
  if (!(options.alpha > 0) || !std::isfinite(options.alpha)) {
    fail("{}: LoRA's alpha is {}, but must be finite and above 0", owner, options.alpha);
  }
  if (!(options.dropout >= 0 && options.dropout < 1)) {
    fail("{}: LoRA's dropout is {}, but must be at least 0 and below 1", owner, options.dropout);
  }
}

Tensor LowRank::times(Tensor x) const {
  Shape shape = x.shape();
  const std::int64_t count = element_count(std::span(shape).first(shape.size() - 1));
  const Tensor flat = reshape(x.as(DType::f32), {count, shape.back()});
  const Tensor thin = matmul(einloom::dropout(flat, dropout), a) * scale;
  const Tensor plain = matmul(flat, base);
  shape.back() = base.shape()[0];
  return reshape(plain + matmul(thin, b), shape);
}

Tensor LowRank::rows(Tensor indices) const {
  const auto stacked = [](const Tensor& x) { return reshape(x, {1, x.shape()[0], x.shape()[1]}); };
  const Tensor thin = gather_rows(stacked(b), indices).as(DType::f32) * scale;
  const Tensor plain = gather_rows(stacked(base), indices);
  return plain + matmul(thin, stacked(transposed(a)));
}

Tensor LowRank::routed(Tensor x, Tensor indices, bool sums) const {
  x = x.as(DType::f32);
  const Tensor thin = expert_matmul(einloom::dropout(x, dropout), a, indices) * scale;
  const Tensor plain = expert_matmul(x, base, indices, sums);
  return plain + expert_matmul(thin, b, indices, sums);
}

std::optional<LowRank> as_low_rank_experts(const Tensor& x) {
  std::optional<LowRank> stack = adapted_with_rank(x, 3);
  return stack && stack->base.shape() == x.shape() ? stack : std::nullopt;
}

bool is_adapted_as_matrix(const Tensor& x) { return adapted_with_rank(x, 2).has_value(); }

std::optional<LowRank> as_low_rank(const Tensor& x) {
  if (x.rank() < 2) return std::nullopt;
  std::optional<LowRank> matrix = adapted_with_rank(x, 2);
  const Shape last_two(x.shape().end() - 2, x.shape().end());
  if (!matrix || matrix->base.shape() == last_two) return matrix;
  // A single row or column is its own transpose, with no `permute` to show it.
  const bool is_vector = last_two[0] == 1 || last_two[1] == 1;
  if (!is_vector || matrix->base.shape() != Shape{last_two[1], last_two[0]}) return std::nullopt;
  return transposed(*matrix);
}

Tensor Adapters::adapt(const std::string& name, const Tensor& weight) {
  if (is_suspended_) return weight;
  Builder& builder = Builder::of(weight);
  if (auto known = sums_.find(name); known != sums_.end()) return builder.tensor(known->second);
  if (weight.rank() < 2 || type_of(weight).elements() == 0 || is_adapter_name(name)) return weight;
  if (std::ranges::count(matrices_, name) == 0) matrices_.push_back(name);
  if (!matches_any(options_.targets, name)) return weight;

  const bool is_stack = matches_any(options_.experts, name);
  const std::int64_t elements = type_of(weight).elements();
  const std::int64_t out = is_stack ? weight.shape().end()[-2] : weight.shape()[0];
  const std::int64_t in = is_stack ? weight.shape().back() : elements / out;
  const auto matrices = [&](std::int64_t rows, std::int64_t columns) {
    return is_stack ? Shape{elements / (out * in), rows, columns} : Shape{rows, columns};
  };
  const Tensor base = reshape(weight, matrices(out, in));
  // The first values are those of PEFT.
  const Tensor a =
      builder.declare(ir::Role::weight, name + a_suffix, {DType::f32, matrices(options_.rank, in)},
                      init::uniform(1 / std::sqrt(in)));
  const Tensor b = builder.declare(ir::Role::weight, name + b_suffix,
                                   {DType::f32, matrices(out, options_.rank)}, init::zeros);
  const double scale = options_.alpha / static_cast<double>(options_.rank);
  const Tensor change = matmul(b.as(DType::f32) * scale, transposed(a));
  const Tensor sum = (base + change).as(weight.dtype());
  parts_[builder.value(sum).node] = {builder.value(base), builder.value(a), builder.value(b)};
  Tensor adapted = reshape(sum, weight.shape());
  sums_[name] = builder.value(adapted);
  return adapted;
}

std::optional<LowRank> Adapters::parts_of(Builder& builder, ir::Value sum) const {
  const auto found = parts_.find(sum.node);
  if (found == parts_.end()) return std::nullopt;
  const auto& [base, a, b] = found->second;
  return LowRank{builder.tensor(base), builder.tensor(a), builder.tensor(b),
                 options_.alpha / static_cast<double>(options_.rank), options_.dropout};
}

void Adapters::check_targets(std::string_view owner) const {
  if (const std::string* target = unmatched_pattern(options_.targets, matrices_)) {
    fail("{}: LoRA's target {:?} matches no weight with two axes or more. The model has {}", owner,
         *target, listed_names(matrices_));
  }
}

}  // namespace einloom
