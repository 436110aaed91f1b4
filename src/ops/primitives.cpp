#include "ops/primitives.h"

#include <algorithm>
#include <numeric>

#include "base/array.h"
#include "base/dtype.h"
#include "base/error.h"
#include "ops/adapters.h"

namespace einloom {

using ir::Op;

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (is_float(a) && is_float(b)) return DType::f32;
  if (is_float(a) || is_float(b)) return is_float(a) ? a : b;
  return DType::i32;
}

DType float_type(DType dtype) { return is_float(dtype) ? dtype : DType::f32; }

DType compute_type(DType dtype) { return is_float(dtype) ? DType::f32 : DType::i32; }

void check_tensor_type(const Call& call, DType dtype) {
  if (dtype != tensor_type(dtype)) {
    call.fail("a Tensor cannot be {}; use i32", name_of(dtype));
  }
}

DType result_type(const Call& call, const Tensor& x, std::initializer_list<Tensor> others) {
  DType dtype = x.dtype();
  for (const Tensor& other : others) {
    if (!other.defined()) continue;
    call.check(other);
    dtype = promote(dtype, other.dtype());
  }
  return float_type(dtype);
}

Tensor widened(Tensor x) { return x.as(compute_type(x.dtype())); }

Tensor literal(Builder& builder, double value, const Type& type) {
  // An f32 literal keeps its digits, for the float64 reference.
  const double fill = type.dtype == DType::f32 ? value : convert(value, type.dtype);
  return builder.add(Op::literal, {}, ir::Literal{{fill}, type});
}

Tensor literal(const Tensor& beside, double value, const Type& type) {
  return literal(Builder::of(beside), value, type);
}

Tensor full_like(const Tensor& x, double value) { return literal(x, value, type_of(x)); }

Tensor constant_of(Builder& builder, const Type& type, std::span<const double> values) {
  auto array = std::make_shared<const Array>(rounded_array(type.dtype, type.shape, values));
  return builder.add(Op::constant, {}, ir::Constant{std::move(array)});
}

Tensor positions_along(const Tensor& beside, const Shape& shape, int axis) {
  Shape lone(shape.size(), 1);
  lone[axis] = shape[axis];
  Tensor counting = Builder::of(beside).add(Op::iota, {}, Type{DType::i32, {shape[axis]}});
  return expand(reshape(counting, lone), shape);
}

Shape broadcast_shape(std::span<const Tensor> tensors) {
  Shape result;
  for (const Tensor& tensor : tensors) {
    const Shape& shape = tensor.shape();
    if (shape.size() > result.size())
      result.insert(result.begin(), shape.size() - result.size(), 1);
    for (std::size_t back = 1; back <= shape.size(); ++back) {
      const std::int64_t size = shape[shape.size() - back];
      std::int64_t& common = result[result.size() - back];
      if (common == 1) common = size;
      if (size == 1 || size == common) continue;
      std::string inputs;
      for (const Tensor& input : tensors) inputs += (inputs.empty() ? "" : ", ") + to_text(input);
      throw Error(Builder::of(tensor).located(
          fmt::format("the shapes do not broadcast: axis -{} is {} in one and {} in another\n"
                      "  inputs: {}",
                      back, common, size, inputs)));
    }
  }
  return result;
}

void check_heads(const Call& call, std::string_view what, const Tensor& x) {
  call.check(x);
  if (x.rank() != 4) call.fail("{} must be [batch time heads channels], not {}", what, to_text(x));
}

Tensor broadcast_option(const Call& call, std::string_view name, const Tensor& x,
                        const Shape& shape) {
  call.check(x);
  const auto grows_to = [](std::int64_t from, std::int64_t to) { return from == 1 || from == to; };
  if (x.rank() > std::ssize(shape) ||
      !std::equal(x.shape().rbegin(), x.shape().rend(), shape.rbegin(), grows_to)) {
    call.fail(".{} is {}, which does not broadcast to {}", name, to_text(x), to_text(shape));
  }
  return expand(x, shape);
}

Tensor transposed(Tensor x) {
  std::vector<int> axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[axes.size() - 1], axes[axes.size() - 2]);
  return permute(x, axes);
}

Tensor each_repeated(Tensor x, int axis, std::int64_t size) {
  Shape once = x.shape();
  if (once[axis] == size) return x;
  Shape all = once;
  all[axis] = size;
  once.insert(once.begin() + axis + 1, 1);
  Shape repeated = once;
  repeated[axis + 1] = size / once[axis];
  return reshape(expand(reshape(x, once), repeated), all);
}

std::vector<int> inverse_permutation(const std::vector<int>& axes) {
  std::vector<int> inverse(axes.size());
  for (int i = 0; i < axes.size(); ++i) inverse[axes[i]] = i;
  return inverse;
}

Rows::Rows(Tensor x, const std::vector<int>& axes) {
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) > 0) continue;
    order_.push_back(axis);
    shape.push_back(x.shape()[axis]);
  }
  shape.push_back(1);
  for (int axis : axes) {
    order_.push_back(axis);
    shape.back() *= x.shape()[axis];
  }
  Tensor permuted = permute(x, order_);
  permuted_shape_ = permuted.shape();
  rows_ = reshape(permuted, shape);
}

Tensor Rows::restore(Tensor result) const {
  return permute(reshape(result, permuted_shape_), inverse_permutation(order_));
}

Tensor apply(ir::Scalar scalar, std::initializer_list<Tensor> operands) {
  return Builder::of(*operands.begin()).add(Op::scalar, operands, scalar);
}

Tensor reduce(Tensor x, ir::Combine combine, std::vector<int> axes) {
  std::erase_if(axes, [&](int axis) { return x.shape()[axis] == 1; });
  if (axes.empty()) return x;
  std::ranges::sort(axes);
  return Builder::of(x).add(Op::reduce, {x}, ir::Reduction{combine, std::move(axes)});
}

Tensor reduce_rows(Tensor x, ir::Combine combine) { return reduce(x, combine, {x.rank() - 1}); }

Tensor checked_indices(Tensor indices, std::int64_t size, IndexOptions options) {
  if (options.ignore_out_of_range) return indices;
  return Builder::of(indices).add(Op::checked_index, {indices}, ir::Bound{size});
}

Tensor gather_rows(Tensor x, Tensor indices) {
  if (const auto adapted = as_low_rank(x)) return adapted->rows(indices).as(x.dtype());
  return Builder::of(x).add(Op::gather, {x, indices});
}

Tensor scatter_rows(Tensor x, Tensor indices, Tensor updates, ir::Combine combine) {
  return Builder::of(x).add(Op::scatter, {x, indices, updates}, combine);
}

Tensor matmul(Tensor a, Tensor b) {
  const DType dtype = promote(a.dtype(), b.dtype());
  if (is_float(dtype)) {
    if (const auto adapted = as_low_rank(b)) return adapted->times(a).as(dtype);
    if (const auto adapted = as_low_rank(a)) return transposed(adapted->times(b)).as(dtype);
    return Builder::of(a).add(Op::matmul, {a.as(DType::f32), b.as(DType::f32)}).as(dtype);
  }
  const auto with_new_axis = [](Tensor x, int from_end) {
    Shape shape = x.shape();
    shape.insert(shape.end() - from_end, 1);
    return reshape(widened(x), shape);
  };
  return sum(with_new_axis(a, 1) * with_new_axis(b, 2), -1).as(dtype);
}

Tensor expert_matmul(Tensor x, Tensor weight, Tensor indices, bool sums) {
  if (const auto adapted = as_low_rank_experts(weight)) return adapted->routed(x, indices, sums);
  return Builder::of(x).add(Op::expert_matmul, {x.as(DType::f32), weight.as(DType::f32), indices},
                            ir::Experts{weight.shape()[0], sums});
}

}  // namespace einloom
