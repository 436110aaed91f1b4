// Moving elements to places that strides cannot describe. Contracts are those of ir/op.h.
#pragma once

#include "ir/op.h"
#include "targets/ggml/value.h"

namespace einloom::ggml_target {

Value concat(std::vector<Value> pieces, int axis);
Value flip(const Value& x, int axis);
/// `fill` is a scalar.
Value pad(Value x, const ir::Padding& padding, const Value& fill);
/// The operands have one shape. Nothing of the side not taken reaches the result, not even NaN.
Value select(const Value& condition, const Value& if_true, const Value& if_false);

/// `table[b n c]` and `indices[b m]` give `[b m c]`. Every index must lie in [0, n).
Value rows_at(const Value& table, const Value& indices);
Value gather(const Value& table, const Value& indices);

struct ScatterOptions {
  ir::Combine combine = ir::Combine::replace;
  /// The type of the table's elements, which may be stored in a narrower one.
  ggml_type type = GGML_TYPE_F32;
  /// Whether the table's memory may be overwritten.
  bool in_place = false;
  /// Whether the indices are in range, and distinct within each example.
  bool has_safe_indices = false;
};

Value scatter(const Value& table, const Value& indices, const Value& updates,
              const ScatterOptions& options);

}  // namespace einloom::ggml_target
