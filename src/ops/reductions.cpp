// Reductions, softmax and sorting.
#include <algorithm>

#include "base/dtype.h"
#include "ops/primitives.h"

namespace einloom {
namespace {

using ir::Combine;
using ir::Op;

/// A `Call` for a reduction, with its axes resolved.
struct ReduceCall : Call {
  ReduceCall(std::string_view name, const Tensor& x, const Axes& given, ReduceOptions options,
             Here here)
      : Call(x, name, here, given, options.keepdims), over(axes(x, given)) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      const bool reduced = std::ranges::count(over, axis) > 0;
      if (reduced) count *= x.shape()[axis];
      if (!reduced || options.keepdims) shape.push_back(reduced ? 1 : x.shape()[axis]);
    }
  }

  void require_elements(const Tensor& x) const {
    if (count == 0) fail("an empty axis of {} has no extreme", to_text(x));
  }
  /// In f32, with the reduced axes kept.
  Tensor average(Tensor x) const {
    return reduce(x.as(DType::f32), Combine::sum, over) / static_cast<double>(count);
  }
  Tensor variance(Tensor x) const { return average(pow(x.as(DType::f32) - average(x), 2)); }
  Tensor finish(Tensor reduced, DType dtype) const { return reshape(reduced.as(dtype), shape); }

  std::vector<int> over;
  std::int64_t count = 1;
  Shape shape;  // of the result
};

Tensor accumulate(const ReduceCall& call, Tensor x, Combine combine) {
  const DType dtype = is_float(x.dtype()) ? x.dtype() : DType::i32;
  return call.finish(reduce(widened(x), combine, call.over), dtype);
}

Tensor extreme(const ReduceCall& call, Tensor x, Combine combine) {
  call.require_elements(x);
  return call.finish(reduce(widened(x), combine, call.over), x.dtype());
}

Tensor count_true(const ReduceCall& call, Tensor condition) {
  return reduce(condition.as(DType::i32), Combine::sum, call.over);
}

Tensor first_largest(const ReduceCall& call, Tensor x) {
  call.require_elements(x);
  return call.finish(call.builder().add(Op::argmax, {Rows(x, call.over).rows()}), DType::i32);
}

Tensor along_rows(const Call& call, Op op, Tensor x, const Axes& axes) {
  const Rows rows(x.as(DType::f32), call.axes(x, axes));
  return rows.restore(call.builder().add(op, {rows.rows()})).as(float_type(x.dtype()));
}

Tensor sorting_order(const Call& call, Tensor x, WholeNumber axis, ir::SortOrder order) {
  const Rows rows(widened(x), {call.axis(x, axis)});
  return rows.restore(call.builder().add(Op::argsort, {rows.rows()}, order));
}

Sorted picked(const Call& call, Tensor x, Tensor indices, WholeNumber axis) {
  const std::vector<Tensor> both = call.numbered({gather(x, indices, axis, unchecked), indices});
  return {both[0], both[1]};
}

}  // namespace

Tensor sum(Tensor x, const Axes& axes, ReduceOptions options, Here here) {
  return accumulate({"sum", x, axes, options, here}, x, Combine::sum);
}

Tensor prod(Tensor x, const Axes& axes, ReduceOptions options, Here here) {
  return accumulate({"prod", x, axes, options, here}, x, Combine::product);
}

Tensor min(Tensor x, const Axes& axes, ReduceOptions options, Here here) {
  return extreme({"min", x, axes, options, here}, x, Combine::min);
}

Tensor max(Tensor x, const Axes& axes, ReduceOptions options, Here here) {
  return extreme({"max", x, axes, options, here}, x, Combine::max);
}

Tensor mean(Tensor x, const Axes& axes, ReduceOptions options, Here here) {
  const ReduceCall call("mean", x, axes, options, here);
  return call.finish(call.average(x), float_type(x.dtype()));
}

Tensor var(Tensor x, const Axes& axes, ReduceOptions options, Here here) {
  const ReduceCall call("var", x, axes, options, here);
  return call.finish(call.variance(x), float_type(x.dtype()));
}

Tensor stddev(Tensor x, const Axes& axes, ReduceOptions options, Here here) {
  const ReduceCall call("stddev", x, axes, options, here);
  // The root has no finite slope at 0, which would make the gradient of a constant row NaN.
  Tensor variance = call.variance(x);
  Tensor is_constant = variance == 0;
  Tensor root = where(is_constant, 0, sqrt(where(is_constant, 1, variance)));
  return call.finish(root, float_type(x.dtype()));
}

Tensor all(Tensor x, const Axes& axes, ReduceOptions options, Here here) {
  const ReduceCall call("all", x, axes, options, here);
  return call.finish(count_true(call, !x) == 0, DType::boolean);
}

Tensor any(Tensor x, const Axes& axes, ReduceOptions options, Here here) {
  const ReduceCall call("any", x, axes, options, here);
  return call.finish(count_true(call, x.as(DType::boolean)), DType::boolean);
}

Tensor logsumexp(Tensor x, const Axes& axes, ReduceOptions options, Here here) {
  const ReduceCall call("logsumexp", x, axes, options, here);
  Tensor rows = Rows(x.as(DType::f32), call.over).rows();
  return call.finish(call.builder().add(Op::logsumexp, {rows}), float_type(x.dtype()));
}

Tensor argmax(Tensor x, const Axes& axes, ReduceOptions options, Here here) {
  const ReduceCall call("argmax", x, axes, options, here);
  return first_largest(call, widened(x));
}

Tensor argmin(Tensor x, const Axes& axes, ReduceOptions options, Here here) {
  const ReduceCall call("argmin", x, axes, options, here);
  // The smallest i32 has no negative, but -1 - x reverses the order of them all.
  return first_largest(call, is_float(x.dtype()) ? -widened(x) : -1 - widened(x));
}

Tensor cumsum(Tensor x, WholeNumber axis, Here here) {
  const Call call(x, "cumsum", here, axis);
  // Not every device sums integers, but all can count in f32, which is exact this far.
  const bool counts = x.dtype() == DType::boolean && x.size(axis) <= 1 << 24;
  const Rows rows(counts ? x.as(DType::f32) : widened(x), {call.axis(x, axis)});
  return rows.restore(call.builder().add(Op::cumsum, {rows.rows()}))
      .as(is_float(x.dtype()) ? x.dtype() : DType::i32);
}

Tensor softmax(Tensor x, const Axes& axes, Here here) {
  return along_rows({x, "softmax", here, axes}, Op::softmax, x, axes);
}

Tensor log_softmax(Tensor x, const Axes& axes, Here here) {
  return along_rows({x, "log_softmax", here, axes}, Op::log_softmax, x, axes);
}

Sorted sort(Tensor x, WholeNumber axis, SortOptions options, Here here) {
  const Call call(x, "sort", here, axis, options.descending);
  Tensor indices = sorting_order(
      call, x, axis, options.descending ? ir::SortOrder::descending : ir::SortOrder::ascending);
  return picked(call, x, indices, axis);
}

Sorted top_k(Tensor x, WholeNumber k, WholeNumber axis, Here here) {
  const Call call(x, "top_k", here, k, axis);
  if (k < 0 || k > x.size(axis)) call.fail("axis {} of {} has no {} largest", axis, to_text(x), k);
  Tensor indices = slice(sorting_order(call, x, axis, ir::SortOrder::descending), axis, {0, k});
  return picked(call, x, indices, axis);
}

}  // namespace einloom
