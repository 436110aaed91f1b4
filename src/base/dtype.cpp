#include "base/dtype.h"

#include <ggml.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

namespace einloom {
namespace {

struct DTypeInfo {
  std::string_view name;
  std::size_t size;
};

// In the order of the enum.
constexpr std::array<DTypeInfo, 7> dtypes = {
    {{"f32", 4}, {"f16", 2}, {"bf16", 2}, {"i32", 4}, {"bool", 1}, {"u8", 1}, {"i64", 8}}};

template <class Integer>
Integer saturate(double value) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(value)) return 0;
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  return static_cast<Integer>(std::max(value, static_cast<double>(Limits::min())));
}

template <class T>
T load(const std::byte* elements, std::int64_t index) {
  T value;
  std::memcpy(&value, elements + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void store(std::byte* elements, std::int64_t index, T value) {
  std::memcpy(elements + index * sizeof(T), &value, sizeof(T));
}

}  // namespace

std::string_view name_of(DType dtype) { return dtypes.at(static_cast<std::size_t>(dtype)).name; }

std::size_t size_of(DType dtype) { return dtypes.at(static_cast<std::size_t>(dtype)).size; }

double convert(double value, DType dtype) {
  std::array<std::byte, 8> element{};
  store_element(element.data(), 0, dtype, value);
  return load_element(element.data(), 0, dtype);
}

bool overflows(double value, DType dtype) {
  return std::isfinite(value) && std::isinf(convert(value, dtype));
}

double load_element(const std::byte* elements, std::int64_t index, DType dtype) {
  switch (dtype) {
    case DType::f32: return load<float>(elements, index);
    case DType::f16: return ggml_fp16_to_fp32(load<ggml_fp16_t>(elements, index));
    case DType::bf16: return ggml_bf16_to_fp32(load<ggml_bf16_t>(elements, index));
    case DType::i32: return load<std::int32_t>(elements, index);
    case DType::boolean: return load<std::uint8_t>(elements, index) != 0;
    case DType::u8: return load<std::uint8_t>(elements, index);
    case DType::i64: break;
  }
  return static_cast<double>(load<std::int64_t>(elements, index));
}

void store_element(std::byte* elements, std::int64_t index, DType dtype, double value) {
  const auto single = static_cast<float>(value);
  switch (dtype) {
    case DType::f32: return store(elements, index, single);
    case DType::f16: return store(elements, index, ggml_fp32_to_fp16(single));
    case DType::bf16: return store(elements, index, ggml_fp32_to_bf16(single));
    case DType::i32: return store(elements, index, saturate<std::int32_t>(value));
    case DType::boolean: return store<std::uint8_t>(elements, index, value != 0);
    case DType::u8: return store(elements, index, saturate<std::uint8_t>(value));
    case DType::i64: return store(elements, index, saturate<std::int64_t>(value));
  }
}

}  // namespace einloom
