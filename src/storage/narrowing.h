// Tensors of files, in types that einloom does not have.
#pragma once

#include <einloom/array.h>

#include "base/dtype.h"
#include "base/error.h"
#include "storage/safetensors.h"

namespace einloom {

/// The type in which a device holds such elements.
inline DType nearest_dtype(const SafetensorsType& type) {
  if (type.name == "f16") return DType::f16;
  if (type.name == "bf16") return DType::bf16;
  if (type.name == "bool") return DType::boolean;
  return type.name.starts_with('f') ? DType::f32 : DType::i32;
}

/// The elements that `load(index)` gives, in the shape of `tensor`. Throws if one does not fit.
template <class Source, class Load>
Array narrowed(const Source& tensor, DType dtype, const std::string& path, Load load) {
  Array array(dtype, tensor.shape);
  for (std::int64_t i = 0, count = array.size(); i < count; ++i) {
    const auto element = load(i);
    const auto value = static_cast<double>(element);
    if (dtype == DType::i32 ? convert(value, dtype) != value : overflows(value, dtype)) {
      fail("{}: element {} of the tensor {:?} is {}, which does not fit {}", path, i, tensor.name,
           element, name_of(dtype));
    }
    store_element(array.bytes().data(), i, dtype, value);
  }
  return array;
}

inline Array narrowed(const SafetensorsEntry& entry, DType dtype, const std::string& path) {
  return narrowed(entry, dtype, path, [&](std::int64_t i) { return entry.element(i); });
}

}  // namespace einloom
