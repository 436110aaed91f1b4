#include <algorithm>
#include <unordered_set>

#include "base/dtype.h"
#include "base/error.h"
#include "base/ggml_types.h"
#include "base/text.h"
#include "storage/atomic_file.h"
#include "storage/checksum.h"
#include "storage/gguf_header.h"
#include "storage/gguf_writer.h"
#include "storage/interchange.h"
#include "storage/tensor_file.h"

namespace einloom {
namespace {

/// ggml reads strings as C strings, so a zero byte becomes "%0" and a percent sign "%%".
std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (c == '\0' || c == '%') result += '%';
    result += c == '\0' ? '0' : c;
  }
  return result;
}

ggml_type ggml_type_of(const TensorInfo& info) {
  if (!info.quantized.empty()) return ggml_type_named(info.quantized);
  switch (info.type.dtype) {
    case DType::f32: return GGML_TYPE_F32;
    case DType::f16: return GGML_TYPE_F16;
    case DType::bf16: return GGML_TYPE_BF16;
    case DType::i32: return GGML_TYPE_I32;
    case DType::boolean: return GGML_TYPE_I8;
    case DType::u8:
    case DType::i64: break;
  }
  fail_internally("weights hold u8 and i64 as i32");
}

MetadataValue with_escapes(MetadataValue value) {
  if (auto* text = std::get_if<std::string>(&value)) *text = escaped(*text);
  if (auto* texts = std::get_if<std::vector<std::string>>(&value))
    std::ranges::transform(*texts, texts->begin(), escaped);
  return value;
}

/// Axes beyond ggml's four fold into the outermost. ggml's reader divides by the outer sizes, so a
/// tensor without elements is a vector.
Shape ggml_shape_of(const Type& type) {
  if (type.elements() == 0) return {0};
  Shape shape = type.shape;
  for (; shape.size() > GGML_MAX_DIMS; shape.erase(shape.begin())) shape[1] *= shape[0];
  return shape;
}

/// Returns the size of each tensor's data.
std::vector<std::size_t> add_tensors(GgufWriter& header, const std::vector<TensorSource>& tensors) {
  constexpr std::string_view numbered = "einloom.tensor.";
  std::unordered_set<std::string_view> names;
  std::vector<std::size_t> sizes;
  for (const TensorSource& tensor : tensors) {
    const std::string& name = tensor.info.name;
    const bool fits = name.size() < GGML_MAX_NAME && name.find('\0') == std::string::npos &&
                      !name.starts_with(numbered) && names.insert(name).second;
    sizes.push_back(header.add_tensor(fits ? name : fmt::format("{}{}", numbered, sizes.size()),
                                      ggml_type_of(tensor.info), ggml_shape_of(tensor.info.type)));
  }
  return sizes;
}

void add_directory(Metadata& metadata, const std::vector<TensorSource>& tensors) {
  std::vector<std::string> names;
  std::vector<std::int64_t> ranks, sizes;
  for (const TensorSource& tensor : tensors) {
    const Shape& shape = tensor.info.type.shape;
    names.push_back(tensor.info.name);
    ranks.push_back(std::ssize(shape));
    sizes.insert(sizes.end(), shape.begin(), shape.end());
  }
  metadata[file_format::names_key] = names;
  metadata[file_format::ranks_key] = ranks;
  metadata[file_format::sizes_key] = sizes;
}

std::vector<std::byte> decoded_bytes(const TensorSource& tensor) {
  const TensorInfo& info = tensor.info;
  const bool is_plain = info.quantized.empty();
  std::vector<std::byte> bytes(is_plain ? info.type.bytes()
                                        : ggml_row_size(ggml_type_of(info), info.type.elements()));
  tensor.read(bytes);
  if (is_plain) return bytes;
  const Array values = values_of({info, bytes});
  return {values.bytes().begin(), values.bytes().end()};
}

}  // namespace

void write_weight_file(const std::string& path, std::span<const TensorSource> weights,
                       Metadata metadata) {
  if (!lower_case(path).ends_with(".safetensors"))
    return write_tensor_file(path, weights, {}, std::move(metadata));
  std::vector<ExportedTensor> tensors;
  tensors.reserve(weights.size());
  for (const TensorSource& tensor : weights) {
    tensors.push_back({tensor.info.name, std::string(name_of(tensor.info.type.dtype)),
                       tensor.info.type.shape, [&tensor] { return decoded_bytes(tensor); }});
  }
  metadata["format"] = "pt";  // transformers refuses a file that names no framework
  write_safetensors(path, tensors, metadata);
}

void write_tensor_file(const std::string& path, std::span<const TensorSource> weights,
                       std::span<const TensorSource> extras, Metadata metadata) {
  std::vector<TensorSource> tensors(weights.begin(), weights.end());
  tensors.insert(tensors.end(), extras.begin(), extras.end());
  metadata.try_emplace(file_format::version_key, std::int64_t{1});
  metadata[file_format::weight_count_key] = std::ssize(weights);
  add_directory(metadata, tensors);

  GgufWriter header;
  for (const auto& [key, value] : metadata) header.add_key(key, with_escapes(value));
  const std::vector<std::size_t> sizes = add_tensors(header, tensors);
  const auto header_with = [&](std::int64_t checksum) {
    GgufWriter whole = header;
    whole.add_key(file_format::checksum_key, checksum);
    return whole.header();
  };

  AtomicFile file(path);
  Checksum checksum;
  std::vector<std::byte> bytes = header_with(0);
  if (bytes.size() > max_gguf_header_bytes)
    fail("{}: its header would be past the limit of {} MiB", path, max_gguf_header_bytes >> 20);
  checksum.add(bytes);
  std::size_t offset = bytes.size();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    bytes.assign(GgufWriter::padded(sizes[i]), std::byte{0});
    tensors[i].read(std::span(bytes).first(sizes[i]));
    checksum.add(bytes);
    file.write_at(offset, bytes);
    offset += bytes.size();
  }
  file.write_at(0, header_with(checksum.value()));
  file.commit();
}

}  // namespace einloom
