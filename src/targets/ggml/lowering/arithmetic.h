// Elementwise math in f32. Operands broadcast as in NumPy, and a bool is 0 or 1.
#pragma once

#include "targets/ggml/value.h"

namespace einloom::ggml_target {

/// An elementwise ggml function, as `ggml_exp`.
Value apply(ggml_tensor* (*function)(ggml_context*, ggml_tensor*), const Value& x);
/// `x * factor + term`.
Value affine(const Value& x, double factor, double term);
/// What NaN becomes depends on the device.
Value clamped(const Value& x, double low, double high);

Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
inline Value operator-(const Value& x) { return affine(x, -1, 0); }
inline Value operator+(const Value& x, double term) { return affine(x, 1, term); }
inline Value operator*(const Value& x, double factor) { return affine(x, factor, 0); }

Bounds operator+(Bounds a, Bounds b);
Bounds operator-(Bounds a, Bounds b);
Bounds operator*(Bounds a, Bounds b);

// Comparisons, exact for infinities and NaN. They rest on `ggml_relu`, which makes 0 of NaN, and
// avoid `ggml_step` at 0, where devices disagree.

inline Value operator!(const Value& condition) { return affine(condition, -1, 1); }
Value is_positive(const Value& x);
/// Whether it is anything but NaN.
Value is_number(const Value& x);
Value is_less(const Value& a, const Value& b);
Value is_less_or_equal(const Value& a, const Value& b);
Value is_equal(const Value& a, const Value& b);
/// `x` with 0 in place of NaN.
Value without_nan(const Value& x);
/// 0 where `condition` holds, and NaN elsewhere.
Value nan_unless(const Value& condition);

}  // namespace einloom::ggml_target
