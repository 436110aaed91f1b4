// i32 arithmetic, of which ggml has none. Integers with small bounds compute in f32, and others in
// 16-bit halves. Results wrap, as on every device.
#pragma once

#include "targets/ggml/value.h"

namespace einloom::ggml_target {

Value integer_constant(Emitter& emitter, double number, const Shape& shape);
/// The operands have one shape.
Value integer_sum(const Value& a, const Value& b);
Value integer_difference(const Value& a, const Value& b);
/// An f32 that is rounded, but has the sign of the true `a - b` and is 0 only if that is.
Value signed_distance(const Value& a, const Value& b);
/// `x`, with the promise that f32 holds it exactly. Only an export makes that promise.
Value assumed_small(const Value& x);
/// Floats as i32: truncated and saturated, with 0 for NaN.
Value truncated(const Value& x);

}  // namespace einloom::ggml_target
