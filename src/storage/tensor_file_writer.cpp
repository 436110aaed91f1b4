#include <gguf.h>

#include <algorithm>
#include <memory>
#include <set>

#include "base/error.h"
#include "base/ggml_types.h"
#include "storage/atomic_file.h"
#include "storage/checksum.h"
#include "storage/gguf_header.h"
#include "storage/tensor_file.h"

namespace einloom {
namespace {

/// gguf.h takes C strings, so a zero byte becomes "%0" and a percent sign "%%".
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

class HeaderWriter {
 public:
  /// Returns the size of its data.
  std::size_t add_tensor(const TensorInfo& info) {
    ggml_tensor tensor{};
    tensor.type = ggml_type_of(info);
    // Axes beyond ggml's four fold into the outermost. ggml's reader divides by the outer sizes,
    // so a tensor without elements is a vector.
    const Shape shape = info.type.elements() == 0 ? Shape{0} : info.type.shape;
    std::ranges::fill(tensor.ne, 1);
    for (std::size_t i = 0; i < shape.size(); ++i) {
      tensor.ne[std::min<std::size_t>(i, GGML_MAX_DIMS - 1)] *= shape[shape.size() - 1 - i];
    }
    tensor.nb[0] = ggml_type_size(tensor.type);
    tensor.nb[1] = ggml_row_size(tensor.type, tensor.ne[0]);
    for (int i = 2; i < GGML_MAX_DIMS; ++i) tensor.nb[i] = tensor.nb[i - 1] * tensor.ne[i - 1];
    ggml_set_name(&tensor, ggml_name_for(info.name).c_str());
    gguf_add_tensor(context_.get(), &tensor);
    return ggml_nbytes(&tensor);
  }

  /// The key moves to the end.
  void set(const std::string& key, const MetadataValue& value) {
    std::visit([&](const auto& typed) { put(key.c_str(), typed); }, value);
  }

  /// With the padding that leads up to the first tensor.
  std::vector<std::byte> bytes() const {
    std::vector<std::byte> bytes(gguf_get_meta_size(context_.get()));
    gguf_get_meta_data(context_.get(), bytes.data());
    return bytes;
  }

 private:
  std::string ggml_name_for(const std::string& name) {
    constexpr std::string_view numbered = "einloom.tensor.";
    const bool fits = name.size() < GGML_MAX_NAME && name.find('\0') == std::string::npos;
    if (fits && !name.starts_with(numbered) && names_.insert(name).second) return name;
    return fmt::format("{}{}", numbered, gguf_get_n_tensors(context_.get()));
  }

  void put(const char* key, std::int64_t value) { gguf_set_val_i64(context_.get(), key, value); }
  void put(const char* key, double value) { gguf_set_val_f64(context_.get(), key, value); }
  void put(const char* key, const std::string& value) {
    gguf_set_val_str(context_.get(), key, escaped(value).c_str());
  }
  void put(const char* key, const std::vector<std::int64_t>& values) {
    gguf_set_arr_data(context_.get(), key, GGUF_TYPE_INT64, values.data(), values.size());
  }
  void put(const char* key, const std::vector<double>& values) {
    gguf_set_arr_data(context_.get(), key, GGUF_TYPE_FLOAT64, values.data(), values.size());
  }
  void put(const char* key, const std::vector<std::string>& values) {
    std::vector<std::string> texts(values.size());
    std::vector<const char*> pointers(values.size());
    std::ranges::transform(values, texts.begin(), escaped);
    std::ranges::transform(texts, pointers.begin(), &std::string::c_str);
    gguf_set_arr_str(context_.get(), key, pointers.data(), pointers.size());
  }

  std::unique_ptr<gguf_context, decltype(&gguf_free)> context_{gguf_init_empty(), &gguf_free};
  std::set<std::string> names_;
};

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

}  // namespace

void write_tensor_file(const std::string& path, std::span<const TensorSource> weights,
                       std::span<const TensorSource> extras, Metadata metadata) {
  std::vector<TensorSource> tensors(weights.begin(), weights.end());
  tensors.insert(tensors.end(), extras.begin(), extras.end());
  metadata.try_emplace(file_format::version_key, std::int64_t{1});
  metadata[file_format::weight_count_key] = std::ssize(weights);
  add_directory(metadata, tensors);

  HeaderWriter header;
  for (const auto& [key, value] : metadata) header.set(key, value);
  header.set(file_format::checksum_key, std::int64_t{0});
  std::vector<std::size_t> sizes(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) sizes[i] = header.add_tensor(tensors[i].info);

  AtomicFile file(path);
  Checksum checksum;
  std::vector<std::byte> bytes = header.bytes();
  if (bytes.size() > max_gguf_header_bytes)
    fail("{}: its header would be past the limit of {} MiB", path, max_gguf_header_bytes >> 20);
  checksum.add(bytes);
  std::size_t offset = bytes.size();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    bytes.assign(round_up(sizes[i], GGUF_DEFAULT_ALIGNMENT), std::byte{0});
    tensors[i].read(std::span(bytes).first(sizes[i]));
    checksum.add(bytes);
    file.write_at(offset, bytes);
    offset += bytes.size();
  }
  header.set(file_format::checksum_key, std::int64_t{checksum.value()});
  file.write_at(0, header.bytes());
  file.commit();
}

}  // namespace einloom
