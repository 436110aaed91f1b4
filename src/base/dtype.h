// Facts about element types, and conversion of single elements.
#pragma once

#include <einloom/types.h>

#include <cstddef>
#include <string_view>

namespace einloom {

std::string_view name_of(DType dtype);
std::size_t size_of(DType dtype);

constexpr bool is_float(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16;
}

/// The type that an array's elements have in a trace.
constexpr DType tensor_type(DType dtype) {
  return dtype == DType::u8 || dtype == DType::i64 ? DType::i32 : dtype;
}

/// What `value` becomes when it is stored as `dtype`. Floats round to nearest, ties to even.
/// Integers truncate and saturate, with 0 for NaN. A bool is true for anything but zero.
double convert(double value, DType dtype);

/// Whether `value` is finite, but would become infinite as `dtype`.
bool overflows(double value, DType dtype);

double load_element(const std::byte* elements, std::int64_t index, DType dtype);
void store_element(std::byte* elements, std::int64_t index, DType dtype, double value);

}  // namespace einloom
