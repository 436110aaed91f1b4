#include "storage/gguf_writer.h"

#include <gguf.h>

namespace einloom {
namespace {

using HeaderBytes = std::vector<std::byte>;

void append_bytes(HeaderBytes& to, std::span<const std::byte> bytes) {
  to.insert(to.end(), bytes.begin(), bytes.end());
}

template <class Number>
  requires std::is_arithmetic_v<Number>
void append_field(HeaderBytes& to, Number number) {
  append_bytes(to, std::as_bytes(std::span(&number, 1)));
}

void append_field(HeaderBytes& to, std::string_view text) {
  append_field(to, std::uint64_t{text.size()});
  append_bytes(to, std::as_bytes(std::span(text)));
}

template <class Value>
constexpr std::int32_t gguf_type_of = std::is_same_v<Value, std::int64_t>    ? GGUF_TYPE_INT64
                                      : std::is_same_v<Value, std::uint32_t> ? GGUF_TYPE_UINT32
                                      : std::is_same_v<Value, double>        ? GGUF_TYPE_FLOAT64
                                      : std::is_same_v<Value, float>         ? GGUF_TYPE_FLOAT32
                                      : std::is_same_v<Value, std::string>   ? GGUF_TYPE_STRING
                                                                             : GGUF_TYPE_ARRAY;

template <class Element>
void append_field(HeaderBytes& to, const std::vector<Element>& elements) {
  append_field(to, gguf_type_of<Element>);
  append_field(to, std::uint64_t{elements.size()});
  for (const Element& element : elements) append_field(to, element);
}

template <class Value>
HeaderBytes key_and_value(std::string_view key, const Value& value) {
  HeaderBytes pair;
  append_field(pair, key);
  append_field(pair, gguf_type_of<Value>);
  append_field(pair, value);
  return pair;
}

}  // namespace

void GgufWriter::add_key(std::string_view key, const MetadataValue& value) {
  std::visit([&](const auto& typed) { copy_key(key_and_value(key, typed)); }, value);
}

void GgufWriter::add_u32(std::string_view key, std::uint32_t value) {
  copy_key(key_and_value(key, value));
}

void GgufWriter::add_f32(std::string_view key, float value) { copy_key(key_and_value(key, value)); }

void GgufWriter::copy_key(std::span<const std::byte> pair) {
  append_bytes(keys_, pair);
  ++key_count_;
}

std::size_t GgufWriter::add_tensor(std::string_view name, ggml_type type, const Shape& shape) {
  // As ggml writes a shape: innermost first, with at least one axis, and without the outer ones.
  Shape sizes(shape.rbegin(), shape.rend());
  sizes.push_back(1);
  while (sizes.size() > 1 && sizes.back() == 1) sizes.pop_back();
  append_field(tensors_, name);
  append_field(tensors_, static_cast<std::uint32_t>(sizes.size()));
  for (const std::int64_t size : sizes) append_field(tensors_, size);
  append_field(tensors_, static_cast<std::int32_t>(type));
  append_field(tensors_, data_bytes_);
  ++tensor_count_;
  const std::size_t bytes = ggml_row_size(type, element_count(shape));
  data_bytes_ += padded(bytes);
  return bytes;
}

std::vector<std::byte> GgufWriter::header() const {
  constexpr std::uint32_t version = 3;
  HeaderBytes bytes;
  append_bytes(bytes, std::as_bytes(std::span(std::string_view(GGUF_MAGIC))));
  append_field(bytes, version);
  append_field(bytes, tensor_count_);
  append_field(bytes, key_count_);
  append_bytes(bytes, keys_);
  append_bytes(bytes, tensors_);
  bytes.resize(padded(bytes.size()));
  return bytes;
}

std::size_t GgufWriter::padded(std::size_t size) {
  return round_up(static_cast<std::int64_t>(size), GGUF_DEFAULT_ALIGNMENT);
}

}  // namespace einloom
