#include "targets/ggml/value.h"

#include <algorithm>
#include <cmath>

namespace einloom::ggml_target {
namespace {

bool lies_on_blocks(const Value& x, const Runs& axes) {
  const std::int64_t block = ggml_blck_size(x.storage());
  if (block == 1) return true;
  if (axes.empty() || axes.back().stride != 1 || axes.back().size % block != 0) return false;
  return x.offset % block == 0 && std::all_of(axes.begin(), axes.end() - 1,
                                              [&](Run run) { return run.stride % block == 0; });
}

bool is_aligned(const Value& x) {
  const Dialect& dialect = x.emitter->dialect();
  const std::size_t offset = x.base->view_offs + ggml_row_size(x.storage(), x.offset);
  // In an export, the number of rows that an offset passes may change with the sizes.
  if (dialect.is_export() && offset != 0 && x.base->nb[1] % dialect.alignment() != 0) return false;
  return offset % dialect.alignment() == 0;
}

bool meets(const Value& x, const Runs& axes, Need need) {
  if (repeats(axes) || !lies_on_blocks(x, axes)) return false;
  if (need >= Need::dense_rows && !axes.empty() && !is_dense({axes.back()})) return false;
  if (need >= Need::aligned_rows && !is_aligned(x)) return false;
  return need < Need::dense || is_dense(axes);
}

}  // namespace

Bounds either(Bounds a, Bounds b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

Value Value::visiting(const Runs& others) const {
  return {emitter, base, offset, merged(others), sizes_of(others), bounds};
}

Value Value::bounded(Bounds known) const { return {emitter, base, offset, runs, shape, known}; }

Value value_of(Emitter& emitter, ggml_tensor* tensor, Shape shape, Bounds bounds) {
  Runs runs = merged({{element_count(shape), 1}});
  return {&emitter, tensor, 0, std::move(runs), std::move(shape), bounds};
}

Value constant(Emitter& emitter, double number, const Shape& shape) {
  const auto single = static_cast<float>(number);
  // A context without data cannot hold a number, so a node computes it.
  ggml_tensor* one = emitter.call(ggml_fill, emitter.call(ggml_arange, 0.F, 1.F, 1.F), single);
  const Bounds bounds = std::isnan(single) ? Bounds() : Bounds{single, single};
  return {&emitter, one, 0, merged({{element_count(shape), 0}}), shape, bounds};
}

Value constant_like(const Value& x, double number) { return constant(*x.emitter, number, x.shape); }

Value counting(Emitter& emitter, std::int64_t start, std::int64_t count, std::int64_t step) {
  ggml_tensor* tensor = emitter.call(ggml_arange, 0.F, static_cast<float>(count), 1.F);
  if (start != 0 || step != 1) {
    tensor =
        emitter.call(ggml_scale_bias, tensor, static_cast<float>(step), static_cast<float>(start));
  }
  const auto first = static_cast<double>(start);
  const auto last = static_cast<double>(start + (count - 1) * step);
  return value_of(emitter, tensor, {count}, {std::min(first, last), std::max(first, last)});
}

std::vector<Runs> runs_by_axis(Value& x) {
  if (auto groups = split(x.runs, x.shape)) return *groups;
  x = copied(x);
  return *split(x.runs, x.shape);
}

Value reshape(Value x, Shape shape) {
  x.shape = std::move(shape);
  return x;
}

Value expand(Value x, const Shape& shape) {
  x.shape.insert(x.shape.begin(), shape.size() - x.shape.size(), 1);
  if (x.shape == shape) return x;
  std::vector<Runs> groups = runs_by_axis(x);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (x.shape[axis] != shape[axis]) groups[axis] = {{shape[axis], 0}};
  }
  return reshape(x.visiting(joined(groups)), shape);
}

Value permute(Value x, const std::vector<int>& axes) {
  if (std::ranges::is_sorted(axes)) return x;
  const std::vector<Runs> groups = runs_by_axis(x);
  std::vector<Runs> permuted;
  Shape shape;
  for (int axis : axes) {
    permuted.push_back(groups[axis]);
    shape.push_back(x.shape[axis]);
  }
  return reshape(x.visiting(joined(permuted)), shape);
}

Value slice(Value x, int axis, std::int64_t start, std::int64_t count, std::int64_t step) {
  if (count == x.shape[axis]) return x;
  std::vector<Runs> groups = runs_by_axis(x);
  if (groups[axis].size() == 1) {
    const std::int64_t stride = groups[axis][0].stride;
    groups[axis] = {{count, count == 1 ? 0 : stride * step}};
    Value part = reshape(x.visiting(joined(groups)), x.shape);
    part.shape[axis] = count;
    part.offset += start * stride;
    if (merged(MemoryOrder(part.runs).sorted()).size() <= GGML_MAX_DIMS) return part;
  }
  return slice(copied(x), axis, start, count, step);
}

ggml_tensor* view_of(const Value& x, const Shape& shape, Need need) {
  const auto groups = split(x.runs, shape);
  if (!groups) return nullptr;
  Runs axes;
  for (const Runs& group : *groups) {
    if (group.size() > 1) return nullptr;
    axes.push_back(group.empty() ? Run() : group[0]);
  }
  return meets(x, axes, need) ? x.emitter->view(x.base, axes, x.offset) : nullptr;
}

ggml_tensor* tensor_of(const Value& x, const Shape& shape, Need need) {
  ggml_tensor* view = view_of(x, shape, need);
  return view != nullptr ? view : view_of(copied(x), shape, need);
}

Shape with_axes_of_base(const Value& x, const Shape& axes, std::size_t limit) {
  const std::int64_t* ne = x.base->ne;
  Shape own = {ne[3], ne[2], ne[1], ne[0]};
  if (element_count(own) != element_count(axes)) own.pop_back();  // `axes` count rows
  if (element_count(own) != element_count(axes)) return axes;
  const std::optional<Shape> refined = common_refinement(axes, own);
  return refined && refined->size() <= limit ? *refined : axes;
}

Elements::Elements(const Value& x, Need need)
    : emitter_(x.emitter), shape_(x.shape), order_(x.runs) {
  const Value distinct = x.visiting(merged(order_.sorted()));
  tensor_ = tensor_of(distinct, with_axes_of_base(x, distinct.shape), need);
}

Value Elements::restore(ggml_tensor* result, std::int64_t width, std::int64_t first) const {
  return {emitter_, result, first, merged(order_.restored(width)), shape_};
}

DistinctRows::DistinctRows(Value x, Need need) : emitter_(x.emitter), shape_(x.shape) {
  const std::int64_t length = shape_.back();
  x.shape = {x.elements() / length, length};
  const std::vector<Runs> groups = runs_by_axis(x);
  order_ = MemoryOrder(groups[0]);
  const Runs outer = merged(order_.sorted());
  Shape axes = sizes_of(outer);
  if (axes.size() >= GGML_MAX_DIMS) axes = {element_count(axes)};
  axes = with_axes_of_base(x, axes, GGML_MAX_DIMS - 1);
  axes.push_back(length);
  tensor_ = tensor_of(x.visiting(joined({outer, groups[1]})), axes, need);
}

Value DistinctRows::restore(ggml_tensor* result) const {
  Shape shape = shape_;
  shape.back() = result->ne[0];
  Runs runs = order_.restored(shape.back());
  runs.push_back({shape.back(), 1});
  return {emitter_, result, 0, merged(runs), shape};
}

}  // namespace einloom::ggml_target
