#include "base/array.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"

namespace einloom {
namespace {

void check_fills(const Shape& shape, std::size_t count) {
  if (element_count(shape) != count) {
    fail("Array: the shape {} holds {} values, not {}", to_text(shape), element_count(shape),
         count);
  }
}

}  // namespace

Array::Array() : Array(DType::f32, {0}) {}

void Array::allocate() { bytes_.resize(element_count(shape_) * size_of(dtype_)); }

Array::Array(Shape shape, const std::vector<float>& values)
    : dtype_(DType::f32), shape_(std::move(shape)) {
  check_fills(shape_, values.size());
  const auto bytes = std::as_bytes(std::span(values));
  bytes_.assign(bytes.begin(), bytes.end());
}

Array Array::of(DType dtype, Shape shape, const std::vector<double>& values) {
  for (std::size_t i = 0; i < values.size() && is_float(dtype); ++i) {
    if (overflows(values[i], DType::f32))
      fail("Array::of: value {} is {}, which does not fit {}", i, values[i], name_of(dtype));
  }
  return rounded_array(dtype, std::move(shape), values);
}

Array rounded_array(DType dtype, Shape shape, std::span<const double> values) {
  check_fills(shape, values.size());
  Array array(dtype, std::move(shape));
  for (std::size_t i = 0; i < values.size(); ++i)
    store_element(array.bytes().data(), i, dtype, values[i]);
  return array;
}

std::int64_t Array::size() const { return bytes_.size() / size_of(dtype_); }

std::vector<double> Array::values() const {
  std::vector<double> values(size());
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = load_element(bytes_.data(), i, dtype_);
  return values;
}

double Array::item() const {
  if (size() != 1) fail("Array::item: {} is not one element", to_text(type_of(*this)));
  return load_element(bytes_.data(), 0, dtype_);
}

Array Array::as(DType dtype) const {
  if (dtype == dtype_) return *this;
  const bool must_be_exact = !is_float(dtype_) && !is_float(dtype) && dtype != DType::boolean;
  Array result(dtype, shape_);
  for (std::int64_t i = 0, count = size(); i < count; ++i) {
    const double value = load_element(bytes_.data(), i, dtype_);
    store_element(result.bytes_.data(), i, dtype, value);
    if (must_be_exact && load_element(result.bytes_.data(), i, dtype) != value) {
      fail("element {} of an {} array is {}, which does not fit {}", i, name_of(dtype_), value,
           name_of(dtype));
    }
  }
  return result;
}

Array converted_within_range(const Array& values, DType dtype, std::string_view what) {
  const std::int64_t count = is_float(dtype) && dtype != values.dtype() ? values.size() : 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const double value = load_element(values.bytes().data(), i, values.dtype());
    if (overflows(value, dtype))
      fail("{}: element {} is {}, which does not fit {}", what, i, value, name_of(dtype));
  }
  return values.as(dtype);
}

Array Array::reshaped(Shape shape) const& { return Array(*this).reshaped(std::move(shape)); }

Array Array::reshaped(Shape shape) && {
  shape_ = resolve_reshape(shape_, std::move(shape));
  return std::move(*this);
}

std::size_t Array::count_as(DType wanted) const {
  if (wanted != dtype_) {
    fail("Array::data: the array is {}, not {}; convert it with as() or read values()",
         to_text(type_of(*this)), name_of(wanted));
  }
  return size();
}

}  // namespace einloom
