// Making a view dense, and changing the type in which it is stored.
#include <numeric>

#include "targets/ggml/value.h"

namespace einloom::ggml_target {
namespace {

/// One `ggml_cont`, of at most four runs.
Value copied_at_once(const Value& x) {
  const Shape axes = is_dense(x.runs) ? with_axes_of_base(x, sizes_of(x.runs)) : sizes_of(x.runs);
  ggml_tensor* copy = x.emitter->call(ggml_cont, view_of(x, axes, Need::strides));
  return value_of(*x.emitter, copy, x.shape, x.bounds);
}

/// Closes the gaps between the elements, and keeps their order in memory.
Value compacted(Value x) {
  const MemoryOrder order(x.runs);
  if (is_dense(order.sorted())) return x;
  x.base = copied_at_once(x.visiting(order.sorted())).base;
  x.offset = 0;
  x.runs = merged(order.restored());
  return x;
}

/// Brings the outermost run that is out of place into it. Memory, which has no gaps, goes from
/// [settled passed moving inner] to [settled moving passed inner].
Value with_next_run_settled(Value x) {
  const std::int64_t total = x.elements();
  const bool first_settled = x.runs[0].size * x.runs[0].stride == total;
  const std::int64_t unsettled = first_settled ? x.runs[0].stride : total;
  const Run moving = x.runs[first_settled ? 1 : 0];
  const Run passed = {unsettled / (moving.size * moving.stride), moving.size * moving.stride};
  const Runs exchange = {{total / unsettled, unsettled}, moving, passed, {moving.stride, 1}};
  x.base = copied_at_once(x.visiting(exchange)).base;
  x.offset = 0;
  for (Run& run : x.runs) {
    if (run == moving) {
      run.stride = unsettled / moving.size;
    } else if (run.stride > moving.stride && run.stride < unsettled) {
      run.stride /= moving.size;
    }
  }
  x.runs = merged(x.runs);
  return x;
}

/// Each dimension of `ggml_repeat` tiles a stretch of distinct elements, so it takes two runs.
Value repeated(const Value& x) {
  const Value distinct = x.visiting(without_repeats(x.runs));
  Value dense = is_dense(distinct.runs) ? distinct : copied(distinct);
  Runs left = x.runs;
  const auto take = [&](bool repeating) {
    std::int64_t size = 1;
    for (; !left.empty() && (left.back().stride == 0) == repeating; left.pop_back()) {
      size *= left.back().size;
    }
    return size;
  };
  for (std::int64_t finished = 1; repeats(left);) {
    Extents from = {finished, 1, 1, 1};
    Extents to = from;
    for (int i = 0; i < GGML_MAX_DIMS - 1; ++i) {
      from[i] *= take(false);
      to[i] = from[i] * take(true);
    }
    from[3] = to[3] = dense.elements() / (from[0] * from[1] * from[2]);
    ggml_tensor* source = view_of(dense, {from.rbegin(), from.rend()}, Need::dense_rows);
    ggml_tensor* tiled = x.emitter->call(ggml_repeat_4d, source, to[0], to[1], to[2], to[3]);
    if (!x.emitter->dialect().supports(tiled) && ggml_element_size(tiled) < sizeof(float)) {
      return stored_as(repeated(as_f32(x)), x.storage());
    }
    dense = value_of(*x.emitter, tiled, {ggml_nelements(tiled)}, x.bounds);
    finished = to[0] * to[1] * to[2];
  }
  return reshape(dense, x.shape);
}

/// Decodes the memory that `x` spans. `ggml_get_rows` knows more formats than `ggml_cast`.
Value decoded(Value x) {
  constexpr std::int64_t longest_row = 4096;  // a multiple of every block
  std::int64_t span = x.offset + 1;
  for (const Run& run : x.runs) span += (run.size - 1) * run.stride;
  span = round_up(span, ggml_blck_size(x.storage()));
  const std::int64_t length = std::gcd(span, longest_row);
  const std::int64_t rows = span / length;
  if (rows > exact_integers) x.emitter->refuse("the tensor is too large to decode");
  ggml_tensor* table = x.emitter->view(x.base, {{rows, length}, {length, 1}}, 0);
  const Value every_row = stored_as(counting(*x.emitter, 0, rows), GGML_TYPE_I32);
  x.base = x.emitter->call(ggml_get_rows, table, every_row.base);
  return x;
}

}  // namespace

Value copied(const Value& x) {
  if (ggml_is_quantized(x.storage())) {
    const Value values = decoded(x);
    return values.offset == 0 && is_dense(values.runs) ? values : copied(values);
  }
  if (repeats(x.runs)) return repeated(x);
  Value copy = x.runs.size() > GGML_MAX_DIMS ? compacted(x) : x;
  while (copy.runs.size() > GGML_MAX_DIMS) copy = with_next_run_settled(copy);
  return copied_at_once(copy);
}

Value private_copy(const Value& x) {
  const Shape axes = x.runs.size() > GGML_MAX_DIMS ? Shape{x.elements()} : sizes_of(x.runs);
  ggml_tensor* copy = x.emitter->call_unshared(ggml_cont, tensor_of(x, axes, Need::strides));
  return value_of(*x.emitter, copy, x.shape, x.bounds);
}

Value stored_as(const Value& x, ggml_type type) {
  if (x.storage() == type) return x;
  if (ggml_is_quantized(x.storage())) return stored_as(decoded(x), type);
  if (x.storage() != GGML_TYPE_F32 && type != GGML_TYPE_F32) return stored_as(as_f32(x), type);
  const Elements elements(x, Need::strides);
  ggml_tensor* cast = x.emitter->call(ggml_cast, elements.tensor(), type);
  if (x.storage() == GGML_TYPE_BF16 && !x.emitter->dialect().supports(cast)) return decoded(x);
  return elements.restore(cast).bounded(x.bounds);
}

}  // namespace einloom::ggml_target
