// `ggml_set_rows` aborts on an index out of range, and races on a repeated one. So indices are
// clamped, and each writes the final contents of its row, on which all writers agree.
#include <algorithm>

#include "targets/ggml/host.h"
#include "targets/ggml/lowering/arithmetic.h"
#include "targets/ggml/lowering/contraction.h"
#include "targets/ggml/lowering/indexing.h"

namespace einloom::ggml_target {
namespace {

using ir::Combine;

/// The indices of a chunk are all compared with each other.
constexpr std::int64_t chunk_size = 512;
constexpr std::int64_t most_chunks = 128;

/// `hits[b m m']` says whether update m' goes to the row that m writes.
Value replaced_rows(const Value& old, const Value& updates, const Value& hits) {
  const std::int64_t count = old.shape[1];
  const Value own = counting(*old.emitter, 0, count);
  // In the two lists joined, the last update that hits, or else the old row.
  const Value last =
      reshape(largest_of_rows(hits * (own + static_cast<double>(count))), {hits.shape[0], count});
  const Value source = last + !is_positive(last) * own;
  return rows_at(concat({old, updates}, 1), expand(source, {old.shape[0], count}));
}

/// Infinities and NaN are counted apart, since a miss would multiply them by 0.
Value summed_rows(const Value& old, const Value& updates, const Value& hits) {
  const auto total = [&](const Value& terms) {
    return matmul(expand(hits, {old.shape[0], hits.shape[1], hits.shape[2]}),
                  permute(terms, {0, 2, 1}), {.exact = true});
  };
  const Value infinity = constant_like(updates, std::numeric_limits<double>::infinity());
  const auto infinite_where_any = [&](const Value& flags) {
    const Value any = is_positive(total(flags));
    return any / !any;
  };
  return old + total(without_nan(updates * 0 + updates)) +
         infinite_where_any(!is_less(updates, infinity)) -
         infinite_where_any(!is_less(-infinity, updates));
}

/// Changes `table[b n c]` in place. The indices are in range, and those that repeat have equal
/// rows.
Value with_rows_set(Value table, const Value& indices, const Value& rows) {
  ggml_tensor* source = tensor_of(as_f32(rows), rows.shape, Need::aligned_rows);
  ggml_tensor* places = tensor_of(stored_as(indices, GGML_TYPE_I32), indices.shape, Need::dense);
  table.base = table.emitter->call(ggml_set_rows, view_of(table, table.shape, Need::aligned_rows),
                                   source, places);
  table.offset = 0;
  return table.bounded({});
}

/// What `x` was before a cast that only rounded it, or else `x`.
Value before_rounding(Value x) {
  ggml_tensor* source = x.base->src[0];
  if (x.base->op == GGML_OP_CPY && x.base->src[1] == x.base && source->type == GGML_TYPE_F32 &&
      x.storage() != GGML_TYPE_I32 && ggml_is_contiguous(source)) {
    x.base = source;
  }
  return x;
}

/// Changes `table[b n c]` in place.
Value with_chunk_written(const Value& table, const Value& indices, const Value& updates,
                         Combine combine) {
  const std::int64_t batch = indices.shape[0];
  const std::int64_t count = indices.shape[1];
  const Value safe = clamped(indices, 0, static_cast<double>(table.shape[1] - 1));
  const Value hits =
      is_equal(reshape(safe, {batch, count, 1}), reshape(indices, {batch, 1, count}));
  const Value targets = expand(safe, {table.shape[0], count});
  const Value old = rows_at(table, targets);
  const Value rows =
      combine == Combine::sum ? summed_rows(old, updates, hits) : replaced_rows(old, updates, hits);
  return with_rows_set(table, targets, rows);
}

Value written_in_chunks(Value table, const Value& indices, const Value& updates,
                        const ScatterOptions& options) {
  const bool usable = options.in_place && table.storage() == options.type &&
                      view_of(table, table.shape, Need::aligned_rows) != nullptr;
  if (!usable) table = private_copy(stored_as(table, options.type));
  if (options.has_safe_indices) {
    if (options.combine == Combine::sum) {
      const Value old = rows_at(table, expand(indices, {table.shape[0], indices.shape[1]}));
      return with_rows_set(table, indices, old + updates);
    }
    const bool rounds_alike = updates.storage() == options.type;
    return with_rows_set(table, indices, rounds_alike ? before_rounding(updates) : updates);
  }
  const std::int64_t count = indices.shape[1];
  for (std::int64_t start = 0; start < count; start += chunk_size) {
    const std::int64_t size = std::min(chunk_size, count - start);
    table = with_chunk_written(table, slice(as_f32(indices), 1, start, size),
                               slice(as_f32(updates), 1, start, size), options.combine);
  }
  return table;
}

/// Where a row has gaps, as in a cache whose batch axis comes first, its parts join the batch.
Value written_by_parts(Value table, const Value& indices, const Value& updates,
                       const ScatterOptions& options) {
  const Runs row = runs_by_axis(table)[2];
  const std::int64_t batch = table.shape[0];
  const std::int64_t width = row.size() > 1 && options.in_place ? row.back().size : table.shape[2];
  const std::int64_t parts = table.shape[2] / width;
  const auto parts_first = [&](const Value& x) {
    const Value moved = permute(reshape(x, {batch, x.shape[1], parts, width}), {0, 2, 1, 3});
    return reshape(moved, {batch * parts, x.shape[1], width});
  };
  const std::int64_t count = indices.shape[1];
  Value shared = indices;
  if (without_repeats(runs_by_axis(shared)[0]).empty()) {
    shared = slice(shared, 0, 0, 1);
  } else {
    shared = reshape(expand(reshape(indices, {batch, 1, count}), {batch, parts, count}),
                     {batch * parts, count});
  }
  const Value result = written_in_chunks(parts_first(table), shared, parts_first(updates), options);
  return reshape(permute(reshape(result, {batch, parts, table.shape[1], width}), {0, 2, 1, 3}),
                 table.shape);
}

/// One call, on the devices that have it. Indices out of range go to a spare row.
std::optional<Value> summed_by_ggml(const Value& table, const Value& indices,
                                    const Value& updates) {
  Emitter& emitter = *table.emitter;
  const std::int64_t batch = table.shape[0];
  const std::int64_t rows = table.shape[1];
  const std::int64_t width = table.shape[2];
  if (!emitter.dialect().is_cpu() || batch * (rows + 2) >= exact_integers) return std::nullopt;
  const Value places = clamped(indices, -1, static_cast<double>(rows)) +
                       reshape(counting(emitter, 1, batch, rows + 2), {batch, 1});
  ggml_tensor* terms = tensor_of(as_f32(updates), {indices.elements(), width}, Need::dense_rows);
  ggml_tensor* picks =
      tensor_of(stored_as(places, GGML_TYPE_I32), {indices.elements()}, Need::dense);
  ggml_tensor* sizes = tensor_of(constant(emitter, 0, {batch * (rows + 2), width}),
                                 {batch * (rows + 2), width}, Need::dense);
  const Value sums = value_of(emitter, emitter.call(ggml_get_rows_back, terms, picks, sizes),
                              {batch, rows + 2, width});
  return slice(sums, 1, 1, rows) + table;
}

/// Why ggml's ops cannot do it, if they cannot.
std::string_view obstacle(const Value& table, const Value& indices, const Value& updates,
                          const ScatterOptions& options) {
  if (options.combine != Combine::replace && options.combine != Combine::sum) {
    return "ggml scatters only by replacing or adding";
  }
  if (options.type == GGML_TYPE_I32 &&
      (options.combine == Combine::sum || !either(table.bounds, updates.bounds).fits_f32())) {
    return "ggml scatters no integers";
  }
  if (table.shape[1] >= exact_integers) return "the indexed axis has 2^24 elements or more";
  if (indices.shape[1] > chunk_size * most_chunks) return "there are more than 2^16 indices";
  return {};
}

}  // namespace

Value scatter(const Value& table, const Value& indices, const Value& updates,
              const ScatterOptions& options) {
  const bool integers = options.type == GGML_TYPE_I32;
  if (options.combine == Combine::sum && !integers) {
    if (auto sums = summed_by_ggml(table, indices, updates)) return *sums;
  }
  if (const auto reason = obstacle(table, indices, updates, options); !reason.empty()) {
    const ggml_type type = integers ? GGML_TYPE_I32 : GGML_TYPE_F32;
    const Value result = on_host(
        "scatter " + std::string(name_of(options.combine)), reason,
        {stored_as(table, type), stored_as(indices, GGML_TYPE_I32), stored_as(updates, type)},
        table.shape);
    return options.combine == Combine::replace
               ? result.bounded(either(table.bounds, updates.bounds))
               : result;
  }
  ScatterOptions as_floats = options;
  if (integers) as_floats.type = GGML_TYPE_F32;
  return written_by_parts(table, indices, updates, as_floats)
      .bounded(options.combine == Combine::sum ? Bounds() : either(table.bounds, updates.bounds));
}

}  // namespace einloom::ggml_target
