// What ops, composite bodies and gradients are written with, beyond the public `Tensor` ops.
// Call these inside a `Call` or an `OriginScope`.
#pragma once

#include <span>

#include "ops/builder.h"

namespace einloom {

// Types.

/// The type in which tensors of two types meet.
DType promote(DType a, DType b);
/// The float type of a function of `dtype`: itself, or f32 for integers and bool.
DType float_type(DType dtype);
/// The type in which arithmetic on `dtype` is done: f32 or i32.
DType compute_type(DType dtype);
/// Throws for the types that only arrays have.
void check_tensor_type(const Call& call, DType dtype);
/// The float type in which `x` and those of `others` that are defined meet.
DType result_type(const Call& call, const Tensor& x, std::initializer_list<Tensor> others);
/// `x` in the type in which arithmetic on it is done.
Tensor widened(Tensor x);

// Sources, in the trace of `beside`.

Tensor literal(Builder& builder, double value, const Type& type);
Tensor literal(const Tensor& beside, double value, const Type& type);
Tensor full_like(const Tensor& x, double value);
Tensor constant_of(Builder& builder, const Type& type, std::span<const double> values);
/// Each element's position along `axis`, as i32 of the given shape.
Tensor positions_along(const Tensor& beside, const Shape& shape, int axis);

// Shapes.

/// The shape that all of `tensors` broadcast to. Throws at the current site if there is none.
Shape broadcast_shape(std::span<const Tensor> tensors);
/// Throws unless `x`, which a message calls `what`, has the four axes `[b t h d]`.
void check_heads(const Call& call, std::string_view what, const Tensor& x);
/// `x`, which is the option `name`, broadcast to `shape`. Throws if it does not fit.
Tensor broadcast_option(const Call& call, std::string_view name, const Tensor& x,
                        const Shape& shape);
/// `x` with the last two axes exchanged.
Tensor transposed(Tensor x);
/// Each place along `axis` as many times in a row as makes `size`, which is a multiple of theirs.
Tensor each_repeated(Tensor x, int axis, std::int64_t size);
std::vector<int> inverse_permutation(const std::vector<int>& axes);

/// A tensor with some axes moved to the end and merged into one, and the way back.
class Rows {
 public:
  Rows(Tensor x, const std::vector<int>& axes);

  const Tensor& rows() const { return rows_; }
  /// A result of the rows' shape, in the shape of the original.
  Tensor restore(Tensor result) const;

 private:
  std::vector<int> order_;
  Shape permuted_shape_;
  Tensor rows_;
};

// Single nodes, with the contracts of ir/op.h.

/// A scalar function of operands of one shape and type.
Tensor apply(ir::Scalar scalar, std::initializer_list<Tensor> operands);
/// The reduced axes keep size 1.
Tensor reduce(Tensor x, ir::Combine combine, std::vector<int> axes);
/// Over the last axis, which keeps size 1.
Tensor reduce_rows(Tensor x, ir::Combine combine);
/// `indices`, marked so that one outside an axis of `size` is reported (runtime/index_check.h).
Tensor checked_indices(Tensor indices, std::int64_t size, IndexOptions options);
/// For indices that are in range by construction, or that stand for padding.
inline constexpr IndexOptions unchecked = {.ignore_out_of_range = true};
/// `x[b n c]` and `indices[b m]` give `[b m c]`.
Tensor gather_rows(Tensor x, Tensor indices);
Tensor scatter_rows(Tensor x, Tensor indices, Tensor updates, ir::Combine combine);

/// `a[batch... m k]` and `b[batch... n k]` give `[batch... m n]`, in their promoted type. Floats
/// accumulate in f32, and bool uses "or".
Tensor matmul(Tensor a, Tensor b);
/// `x[t u|1 k]`, `weight[e n k]` and `indices[t u]` give f32 `[t u n]`, or with `sums`, `[t 1 n]`.
Tensor expert_matmul(Tensor x, Tensor weight, Tensor indices, bool sums = false);

}  // namespace einloom
