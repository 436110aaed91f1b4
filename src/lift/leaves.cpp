// The types and the data of ggml's tensors, as einloom holds them.
#include <ggml-backend.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "lift/graph.h"

namespace einloom::lift {
namespace {

void check_has_data(const ggml_tensor& leaf) {
  if (leaf.data == nullptr) {
    fail("the ggml tensor {:?} has no data. Allocate it and set its values first",
         std::string_view(leaf.name));
  }
  ensure(ggml_is_contiguous(&leaf), "a leaf with gaps is refused when it is lifted");
}

}  // namespace

bool has_own_name(const ggml_tensor& tensor) {
  const std::string_view name = tensor.name;
  return !name.empty() && name[0] != ' ' && !name.starts_with("node_") &&
         !name.starts_with("leaf_");
}

std::optional<DType> value_type(ggml_type type) {
  switch (type) {
    case GGML_TYPE_F32: return DType::f32;
    case GGML_TYPE_F16: return DType::f16;
    case GGML_TYPE_BF16: return DType::bf16;
    case GGML_TYPE_I32:
    case GGML_TYPE_I64: return DType::i32;
    default: break;
  }
  const bool decodes = ggml_is_quantized(type) && ggml_get_type_traits(type)->to_float != nullptr;
  return decodes ? std::optional(DType::f32) : std::nullopt;
}

Stored stored_type(const ggml_tensor& leaf) {
  const std::optional<DType> dtype = value_type(leaf.type);
  if (!dtype) {
    fail("the ggml tensor {:?} is {}, a type that einloom lacks", std::string_view(leaf.name),
         ggml_type_name(leaf.type));
  }
  Shape shape(leaf.ne, leaf.ne + ggml_n_dims(&leaf));
  std::ranges::reverse(shape);
  if (!ggml_is_quantized(leaf.type)) return {{*dtype, shape}};
  Shape blocks = shape;
  blocks.back() = static_cast<std::int64_t>(ggml_row_size(leaf.type, leaf.ne[0]));
  return {{DType::u8, blocks}, ir::Quantized{ggml_type_name(leaf.type), shape}};
}

Array read_leaf(const ggml_tensor& leaf) {
  const Type type = stored_type(leaf).type;
  if (type.elements() == 0) return {type.dtype, type.shape};
  check_has_data(leaf);
  Array contents(leaf.type == GGML_TYPE_I64 ? DType::i64 : type.dtype, type.shape);
  const std::span<std::byte> bytes = contents.bytes();
  if (leaf.buffer != nullptr) {
    ggml_backend_tensor_get(&leaf, bytes.data(), 0, bytes.size());
  } else {
    std::memcpy(bytes.data(), leaf.data, bytes.size());
  }
  if (leaf.type == GGML_TYPE_I64) return contents.as(DType::i32);
  return contents;
}

void write_leaf(ggml_tensor& leaf, const Array& contents) {
  if (ggml_is_empty(&leaf)) return;
  check_has_data(leaf);
  const Array wide = leaf.type == GGML_TYPE_I64 ? contents.as(DType::i64) : Array();
  const std::span<const std::byte> bytes = (leaf.type == GGML_TYPE_I64 ? wide : contents).bytes();
  ensure(bytes.size() == ggml_nbytes(&leaf), "the contents are not the leaf's");
  if (leaf.buffer != nullptr) {
    ggml_backend_tensor_set(&leaf, bytes.data(), 0, bytes.size());
  } else {
    std::memcpy(leaf.data, bytes.data(), bytes.size());
  }
}

}  // namespace einloom::lift
