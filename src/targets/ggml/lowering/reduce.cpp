#include <algorithm>

#include "targets/ggml/host.h"
#include "targets/ggml/lowering/arithmetic.h"
#include "targets/ggml/lowering/contraction.h"
#include "targets/ggml/lowering/indexing.h"
#include "targets/ggml/lowering/integers.h"

namespace einloom::ggml_target {
namespace {

using ir::Combine;

/// `[kept reduced]`, with the reduced elements in the order of memory.
Value as_rows(Value x, const std::vector<int>& axes) {
  const std::vector<Runs> groups = runs_by_axis(x);
  Runs kept;
  Runs reduced;
  for (int axis = 0; axis < groups.size(); ++axis) {
    Runs& side = std::ranges::count(axes, axis) > 0 ? reduced : kept;
    side.insert(side.end(), groups[axis].begin(), groups[axis].end());
  }
  std::ranges::sort(reduced, std::greater(), &Run::stride);
  return reshape(x.visiting(joined({kept, reduced})),
                 {element_count(sizes_of(kept)), element_count(sizes_of(reduced))});
}

Shape reduced_shape(Shape shape, const std::vector<int>& axes) {
  for (int axis : axes) shape[axis] = 1;
  return shape;
}

Bounds bounds_of_sums(const Value& rows) {
  const auto length = static_cast<double>(rows.shape.back());
  return rows.bounds * Bounds{length, length};
}

Value reduced_rows(const Value& rows, Combine combine, bool integers) {
  const Bounds bounds = combine == Combine::sum ? bounds_of_sums(rows) : rows.bounds;
  const bool is_small = rows.emitter->dialect().is_export() && rows.bounds.fits_f32();
  if (integers && is_small && combine == Combine::sum) return assumed_small(sum_of_rows(rows));
  if (combine == Combine::product || (integers && !bounds.fits_f32())) {
    return on_host("reduce " + std::string(name_of(combine)),
                   integers ? "ggml reduces no integers" : "ggml has no product of a row",
                   {stored_as(rows, integers ? GGML_TYPE_I32 : GGML_TYPE_F32)}, {rows.shape[0]});
  }
  if (combine == Combine::sum) return sum_of_rows(rows);
  return combine == Combine::max ? largest_of_rows(rows) : -largest_of_rows(-rows);
}

}  // namespace

Value sum_of_rows(const Value& x) {
  const DistinctRows rows(as_f32(x), Need::dense_rows);
  return rows.restore(x.emitter->call(ggml_sum_rows, rows.tensor())).bounded(bounds_of_sums(x));
}

// `ggml_argmax` finds a largest element, infinite or not, but passes over NaN.
Value largest_of_rows(const Value& x) {
  Emitter& emitter = *x.emitter;
  const std::int64_t length = x.shape.back();
  const std::int64_t count = x.elements() / length;
  ggml_tensor* matrix = tensor_of(as_f32(x), {count, length}, Need::dense);
  const Value dense = value_of(emitter, matrix, {count, length}, x.bounds);
  const Value places = value_of(emitter, emitter.call(ggml_argmax, matrix), {count, 1});
  Value largest = reshape(rows_at(reshape(dense, {count, length, 1}), places), {count, 1});
  if (x.bounds.may_be_nan() && !emitter.dialect().is_export()) {
    largest = largest + nan_unless(!is_positive(sum_of_rows(!is_number(dense))));
  }
  Shape shape = x.shape;
  shape.back() = 1;
  return reshape(largest, shape);
}

Value reduce(const Value& x, const ir::Reduction& reduction, DType dtype) {
  return reshape(reduced_rows(as_rows(x, reduction.axes), reduction.combine, dtype == DType::i32),
                 reduced_shape(x.shape, reduction.axes));
}

Value mean(const Value& x, const std::vector<int>& axes) {
  const DistinctRows rows(as_f32(as_rows(x, axes)), Need::dense);
  return reshape(rows.restore(x.emitter->call(ggml_mean, rows.tensor())),
                 reduced_shape(x.shape, axes));
}

}  // namespace einloom::ggml_target
