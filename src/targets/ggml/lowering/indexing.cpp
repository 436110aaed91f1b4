#include "targets/ggml/lowering/indexing.h"

#include <algorithm>
#include <climits>
#include <cmath>

#include "targets/ggml/host.h"
#include "targets/ggml/lowering/arithmetic.h"

namespace einloom::ggml_target {
namespace {

/// `shape` as three axes, with `axis` in the middle.
Shape around(const Shape& shape, int axis) {
  const std::span sizes(shape);
  return {element_count(sizes.first(axis)), shape[axis], element_count(sizes.subspan(axis + 1))};
}

/// Whether `x` holds integers that f32 would round.
bool needs_i32(const Value& x) { return x.storage() == GGML_TYPE_I32 && !x.bounds.fits_f32(); }

ggml_type common_storage(const std::vector<Value>& values) {
  if (std::ranges::any_of(values, needs_i32)) return GGML_TYPE_I32;
  const ggml_type first = values[0].storage();
  const bool alike = std::ranges::count(values, first, &Value::storage) == std::ssize(values);
  return alike && !ggml_is_quantized(first) ? first : GGML_TYPE_F32;
}

Value concat_pair(const Value& a, const Value& b, int axis) {
  const bool folds = a.shape.size() > GGML_MAX_DIMS;
  const auto operand = [&](const Value& x) {
    return tensor_of(x, folds ? around(x.shape, axis) : x.shape, Need::strides);
  };
  const int dimension = folds ? 1 : static_cast<int>(a.shape.size()) - 1 - axis;
  ggml_tensor* first = operand(a);
  ggml_tensor* result = a.emitter->call(ggml_concat, first, operand(b), dimension);
  if (!a.emitter->dialect().supports(result) && ggml_element_size(result) < sizeof(float)) {
    return concat_pair(as_f32(a), as_f32(b), axis);
  }
  Shape shape = a.shape;
  shape[axis] += b.shape[axis];
  return value_of(*a.emitter, result, shape, either(a.bounds, b.bounds));
}

/// By halves, so that no element is copied more than log n times.
Value concat_all(std::span<const Value> pieces, int axis) {
  if (pieces.size() == 1) return pieces[0];
  const Value front = concat_all(pieces.first(pieces.size() / 2), axis);
  return concat_pair(front, concat_all(pieces.subspan(pieces.size() / 2), axis), axis);
}

/// `x[b n c]` with `before` and `after` rows of `fill` around its own.
Value surrounded(const Value& x, std::int64_t before, std::int64_t after, const Value& fill) {
  std::vector<Value> pieces;
  if (before > 0) pieces.push_back(expand(fill, {x.shape[0], before, x.shape[2]}));
  pieces.push_back(x);
  if (after > 0) pieces.push_back(expand(fill, {x.shape[0], after, x.shape[2]}));
  return concat(pieces, 1);
}

/// One `ggml_pad_ext`, if that can do it.
std::optional<Value> padded_with_zeros(const Value& x, const ir::Padding& padding) {
  const ir::Lattice& lattice = padding.lattice;
  if (x.storage() != GGML_TYPE_F32 || x.shape.size() > GGML_MAX_DIMS) return std::nullopt;
  std::array<int, GGML_MAX_DIMS> before{};
  std::array<int, GGML_MAX_DIMS> after{};
  for (std::size_t axis = 0; axis < x.shape.size(); ++axis) {
    if (lattice.step[axis] != 1 && x.shape[axis] != 1) return std::nullopt;
    const std::size_t i = x.shape.size() - 1 - axis;
    before[i] = static_cast<int>(lattice.start[axis]);
    after[i] = static_cast<int>(padding.shape[axis] - x.shape[axis]) - before[i];
  }
  ggml_tensor* result =
      x.emitter->call(ggml_pad_ext, tensor_of(x, x.shape, Need::aligned_rows), before[0], after[0],
                      before[1], after[1], before[2], after[2], before[3], after[3]);
  if (!x.emitter->dialect().supports(result)) return std::nullopt;
  return value_of(*x.emitter, result, padding.shape, either(x.bounds, {0, 0}));
}

/// How many neighbouring elements share a condition, in whole axes.
std::int64_t shared_width(const Value& condition) {
  constexpr std::int64_t widest = 1 << 20;  // Vulkan limits the length of a row
  if (condition.runs.empty() || condition.runs.back().stride != 0) return 1;
  std::int64_t width = 1;
  for (auto size = condition.shape.rbegin(); size != condition.shape.rend(); ++size) {
    if (width * *size > widest || condition.runs.back().size % (width * *size) != 0) break;
    width *= *size;
  }
  return width;
}

}  // namespace

Value concat(std::vector<Value> pieces, int axis) {
  const ggml_type type = common_storage(pieces);
  for (Value& piece : pieces) piece = stored_as(piece, type);
  return concat_all(pieces, axis);
}

Value flip(const Value& x, int axis) {
  const Shape rows = around(x.shape, axis);
  if (rows[1] == 1) return x;
  if (rows[1] >= exact_integers) {
    return on_host("flip", "the axis has 2^24 elements or more", {reshape(x, rows)}, x.shape);
  }
  const Value backwards =
      expand(counting(*x.emitter, rows[1] - 1, rows[1], -1), {rows[0], rows[1]});
  return reshape(rows_at(reshape(x, rows), backwards), x.shape);
}

Value pad(Value x, const ir::Padding& padding, const Value& fill) {
  if (padding.shape == x.shape) return x;
  if (padding.fill == ir::Exact{0} && element_count(padding.shape) <= INT_MAX) {
    if (auto padded = padded_with_zeros(x, padding)) return *padded;
  }
  Shape shape = x.shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const Shape rows = around(shape, axis);
    const std::int64_t step = rows[1] == 1 ? 1 : padding.lattice.step[axis];
    const std::int64_t covered = (rows[1] - 1) * step + 1;
    x = surrounded(reshape(x, {rows[0] * rows[1], 1, rows[2]}), 0, step - 1, fill);
    x = slice(reshape(x, {rows[0], rows[1] * step, rows[2]}), 1, 0, covered);
    const std::int64_t before = padding.lattice.start[axis];
    shape[axis] = padding.shape[axis];
    x = surrounded(x, before, shape[axis] - before - covered, fill);
  }
  return reshape(x, shape);
}

Value select(const Value& condition, const Value& if_true, const Value& if_false) {
  if (condition.bounds.is_constant()) return condition.bounds.low != 0 ? if_true : if_false;
  const Bounds bounds = either(if_true.bounds, if_false.bounds);
  if (bounds.is_finite() && !needs_i32(if_true) && !needs_i32(if_false)) {
    return (condition * if_true + !condition * if_false).bounded(bounds);
  }
  const bool is_mask = if_true.bounds.is_constant() && if_false.bounds.is_constant() &&
                       bounds == Bounds{-INFINITY, 0};
  if (is_mask) {
    const Value is_zero = if_true.bounds.low == 0 ? condition : !condition;
    return (is_zero + -1) / is_zero;
  }
  // A product with the condition would turn infinities into NaN, so it serves as an index.
  const std::int64_t width = shared_width(condition);
  const std::int64_t rows = condition.elements() / width;
  const Value sides =
      concat({reshape(if_false, {1, rows, width}), reshape(if_true, {1, rows, width})}, 0);
  const Value side = slice(reshape(condition, {rows, width}), 1, 0, 1);
  return reshape(rows_at(permute(sides, {1, 0, 2}), side), condition.shape);
}

Value rows_at(const Value& table, const Value& indices) {
  const Shape shape = {indices.shape[0], indices.shape[1], table.shape[2]};
  Value source = table;
  const Runs batch = runs_by_axis(source)[0];
  if (repeats(batch) && without_repeats(batch).empty()) {
    const Value flat = reshape(indices, {1, indices.elements()});
    return reshape(rows_at(slice(source, 0, 0, 1), flat), shape);
  }
  ggml_tensor* rows = tensor_of(source, source.shape, Need::aligned_rows);
  ggml_tensor* picks = tensor_of(stored_as(indices, GGML_TYPE_I32), indices.shape, Need::dense);
  return value_of(*table.emitter, table.emitter->call(ggml_get_rows, rows, picks), shape,
                  table.bounds);
}

Value gather(const Value& table, const Value& indices) {
  const auto last = static_cast<double>(table.shape[1] - 1);
  if (indices.bounds.within(0, last)) return rows_at(table, indices);
  const Shape shape = {indices.shape[0], indices.shape[1], table.shape[2]};
  if (!Bounds{0, last}.fits_f32()) {
    return on_host("gather", "the indexed axis has 2^24 elements or more",
                   {table, stored_as(indices, GGML_TYPE_I32)}, shape);
  }
  const Value safe = clamped(indices, 0, last);
  const Value inside = reshape(is_equal(as_f32(indices), safe), {shape[0], shape[1], 1});
  return select(expand(inside, shape), rows_at(table, safe), constant(*table.emitter, 0, shape));
}

}  // namespace einloom::ggml_target
