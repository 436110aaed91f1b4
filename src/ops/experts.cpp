// Products with the matrices that run-time indices pick, and their bodies.
#include <einloom/layers.h>

#include <algorithm>

#include "ops/adapters.h"
#include "ops/composites.h"

namespace einloom {
namespace {

/// For `counts[e]`, the sum of those before each.
Tensor sums_before(const Tensor& counts) {
  const Shape square = {counts.shape()[0], counts.shape()[0]};
  Tensor is_before = positions_along(counts, square, 1) < positions_along(counts, square, 0);
  return sum(where(is_before, counts, 0), 1);
}

/// The rows of `indices[t u]`, sorted by expert into blocks of one size, each of which has one
/// expert. However they are routed, that takes less than twice their room.
class ExpertBlocks {
 public:
  ExpertBlocks(const Tensor& indices, std::int64_t experts)
      : shape_(indices.shape()),
        rows_(element_count(shape_)),
        size_(divide_up(rows_, experts)),
        count_(std::min(rows_, (rows_ + experts * (size_ - 1)) / size_)) {
    const auto integers = [&](double value, std::int64_t count) {
      return literal(indices, value, {DType::i32, {count}});
    };
    Tensor flat = reshape(indices, {rows_});
    Tensor numbers = positions_along(flat, {rows_}, 0);
    const Sorted sorted = sort(where(flat >= 0 && flat < experts, flat, experts));
    Tensor counts =
        scatter_reduce(integers(0, experts), sorted.values, 1, 0, {.ignore_out_of_range = true});
    Tensor gaps = sums_before(floor_divide(counts + (size_ - 1), size_) * size_ - counts);
    Tensor places =
        where(sorted.values < experts, numbers + take(gaps, sorted.values, 0, unchecked), -1);
    places_ = scatter(integers(-1, rows_), sorted.indices, places, 0, unchecked);
    sources_ = scatter(integers(-1, count_ * size_), places, sorted.indices, 0, unchecked);
    experts_ = take(flat, slice(sources_, 0, {.step = size_}), 0, unchecked);
    experts_ = where(slice(sources_, 0, {.step = size_}) < 0, -1, experts_);
  }

  /// `[blocks]`, with -1 for one that is empty.
  const Tensor& experts() const { return experts_; }

  /// `x[t u|1 c]` as `[blocks size c]`, with zeros in the gaps.
  Tensor sorted(const Tensor& x) const {
    const std::int64_t width = x.shape()[2];
    Tensor rows = x.shape()[1] == shape_[1] ? sources_ : floor_divide(sources_, shape_[1]);
    return reshape(take(reshape(x, {-1, width}), rows, 0, unchecked), {count_, size_, width});
  }

  /// `y[blocks size c]` as `[t u c]`.
  Tensor restored(const Tensor& y) const {
    return take(reshape(y, {-1, y.shape()[2]}), reshape(places_, shape_), 0, unchecked);
  }

 private:
  Shape shape_;
  std::int64_t rows_, size_, count_;
  Tensor places_;   // of each row among the blocks, or -1
  Tensor sources_;  // the row at each place, or -1
  Tensor experts_;
};

bool any_is_empty(Tensors inputs) {
  return std::ranges::any_of(inputs, [](const Tensor& x) { return type_of(x).elements() == 0; });
}

}  // namespace

Tensor expert_linear(Tensor x, Tensor weight, Tensor indices, IndexOptions options, Here here) {
  const Call call(x, "expert_linear", here, weight, indices);
  call.check(weight);
  call.check(indices);
  Shape shape = indices.shape();
  if (indices.dtype() != DType::i32 || weight.rank() != 3 || shape.empty() ||
      x.rank() != indices.rank() + 1 || x.shape().back() != weight.shape()[2] ||
      !std::equal(shape.begin(), shape.end() - 1, x.shape().begin()) ||
      (x.shape().end()[-2] != 1 && x.shape().end()[-2] != shape.back())) {
    call.fail(
        "x is [... used in] or [... 1 in], the weight [experts out in] and the indices integers "
        "[... used], but they are {}, {} and {}",
        to_text(x), to_text(weight), to_text(indices));
  }
  if (is_adapted_as_matrix(weight)) {
    call.fail("LoRA takes the weight for one matrix. Name it in LoraOptions::experts");
  }
  const std::int64_t tokens = element_count(std::span(shape).first(shape.size() - 1));
  Tensor rows = reshape(x, {tokens, x.shape().end()[-2], x.shape().back()});
  indices = reshape(checked_indices(indices, weight.shape()[0], options), {tokens, shape.back()});
  shape.push_back(weight.shape()[1]);
  return reshape(expert_matmul(rows, weight, indices), shape).as(result_type(call, x, {weight}));
}

Tensor expert_matmul_body(Tensors inputs, const ir::Experts& experts) {
  const Tensor& weight = inputs[1];
  const Shape& routes = inputs[2].shape();
  Tensor products = literal(weight, 0, {DType::f32, {routes[0], routes[1], weight.shape()[1]}});
  if (!any_is_empty(inputs)) {
    const ExpertBlocks blocks(inputs[2], experts.count);
    Tensor matrices = take(weight, blocks.experts(), 0, unchecked);
    products = blocks.restored(matmul(blocks.sorted(inputs[0]), matrices));
  }
  return experts.sums ? sum(products, 1, {.keepdims = true}) : products;
}

Tensor expert_weight_gradient_body(Tensors inputs, const ir::Experts& experts) {
  const Shape shape = {experts.count, inputs[1].shape()[2], inputs[0].shape()[2]};
  Tensor zeros = literal(inputs[0], 0, {DType::f32, shape});
  if (any_is_empty(inputs)) return zeros;
  const ExpertBlocks blocks(inputs[2], experts.count);
  Tensor x = transposed(blocks.sorted(inputs[0]));
  Tensor parts = matmul(transposed(blocks.sorted(inputs[1])), x);
  return scatter_reduce(zeros, reshape(blocks.experts(), {-1, 1, 1}), parts, 0,
                        {.ignore_out_of_range = true});
}

}  // namespace einloom
