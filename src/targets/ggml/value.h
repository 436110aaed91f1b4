// A tensor of any rank as a strided view of a ggml tensor. Movement only changes the view; ggml
// sees it, folded to four dimensions, when an op needs it.
#pragma once

#include <limits>

#include "targets/ggml/emitter.h"

namespace einloom::ggml_target {

/// f32 holds every integer up to here.
inline constexpr double exact_integers = 1 << 24;

/// What is known of a tensor's elements. Anything narrower than the default excludes NaN.
struct Bounds {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();

  bool within(double lowest, double highest) const { return low >= lowest && high <= highest; }
  /// With room to spare, since the bounds do not follow the rounding of f32.
  bool is_finite() const { return within(-1e30, 1e30); }
  bool fits_f32() const { return within(1 - exact_integers, exact_integers - 1); }
  bool is_constant() const { return low == high; }
  bool may_be_nan() const { return *this == Bounds(); }
  bool operator==(const Bounds&) const = default;
};

inline constexpr Bounds any_i32 = {std::numeric_limits<std::int32_t>::min(),
                                   std::numeric_limits<std::int32_t>::max()};
inline constexpr Bounds zero_or_one = {0, 1};
Bounds either(Bounds a, Bounds b);

/// The elements are stored in any type that holds them exactly: bools and small integers usually
/// in f32, and f32 values that were cast from a narrower type still in that type.
struct Value {
  Emitter* emitter = nullptr;
  ggml_tensor* base = nullptr;
  std::int64_t offset = 0;
  Runs runs;  // in the order of memory, they merge into at most four
  Shape shape;
  Bounds bounds;

  ggml_type storage() const { return base->type; }
  std::int64_t elements() const { return element_count(shape); }
  /// The same memory visited by other runs, which become the axes.
  Value visiting(const Runs& others) const;
  Value bounded(Bounds known) const;
};

/// All of a contiguous tensor.
Value value_of(Emitter& emitter, ggml_tensor* tensor, Shape shape, Bounds bounds = {});
Value constant(Emitter& emitter, double number, const Shape& shape);
Value constant_like(const Value& x, double number);
/// `count` integers from `start`, within `exact_integers`.
Value counting(Emitter& emitter, std::int64_t start, std::int64_t count, std::int64_t step = 1);

// Movement. It copies only where an axis cuts through a run.

Value reshape(Value x, Shape shape);
/// Axes of size 1 grow, and missing ones are added in front.
Value expand(Value x, const Shape& shape);
Value permute(Value x, const std::vector<int>& axes);
Value slice(Value x, int axis, std::int64_t start, std::int64_t count, std::int64_t step = 1);
/// The runs of each axis. Replaces `x` by a copy if it has none.
std::vector<Runs> runs_by_axis(Value& x);

// Copies, in copying.cpp.

/// A dense and aligned copy in row-major order.
Value copied(const Value& x);
/// A dense copy that an op may change in place.
Value private_copy(const Value& x);
/// `x` stored as `type`, rounded if that is narrower.
Value stored_as(const Value& x, ggml_type type);
inline Value as_f32(const Value& x) { return stored_as(x, GGML_TYPE_F32); }

/// What a kernel asks of an operand. Each implies those before it.
enum class Need { strides, dense_rows, aligned_rows, dense };

/// `x` as a ggml tensor with the axes `shape`, at most four, if no copy is needed. Otherwise null.
ggml_tensor* view_of(const Value& x, const Shape& shape, Need need);
/// The same, with a copy where one is needed.
ggml_tensor* tensor_of(const Value& x, const Shape& shape, Need need);

/// `axes`, cut where the base of `x` has its own, if no more than `limit` result. ggml shares work
/// among threads by rows, and fuses two ops only if no reshape lies between them.
Shape with_axes_of_base(const Value& x, const Shape& axes, std::size_t limit = GGML_MAX_DIMS);

/// The distinct elements of a value as one ggml tensor, for an op that treats each alike.
class Elements {
 public:
  Elements(const Value& x, Need need);

  ggml_tensor* tensor() const { return tensor_; }
  /// The value whose elements are every `width`th of `result`, from `first` on.
  Value restore(ggml_tensor* result, std::int64_t width = 1, std::int64_t first = 0) const;

 private:
  Emitter* emitter_;
  Shape shape_;
  MemoryOrder order_;
  ggml_tensor* tensor_;
};

/// The distinct rows of `x[... n]` as one ggml tensor, for an op that treats each alike.
class DistinctRows {
 public:
  DistinctRows(Value x, Need need);

  ggml_tensor* tensor() const { return tensor_; }
  /// The value with the rows of `result`, which may have another length.
  Value restore(ggml_tensor* result) const;

 private:
  Emitter* emitter_;
  Shape shape_;
  MemoryOrder order_{{}};
  ggml_tensor* tensor_;
};

}  // namespace einloom::ggml_target
