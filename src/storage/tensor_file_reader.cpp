#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include "base/dtype.h"
#include "base/error.h"
#include "base/ggml_types.h"
#include "base/quantized.h"
#include "storage/checksum.h"
#include "storage/gguf_header.h"
#include "storage/narrowing.h"
#include "storage/npy.h"
#include "storage/safetensors.h"
#include "storage/tensor_file.h"

namespace einloom {
namespace {

void unescape(std::string& text) {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool escape = text[i] == '%' && i + 1 < text.size();
    if (escape) ++i;
    text[kept++] = escape && text[i] == '0' ? '\0' : text[i];
  }
  text.resize(kept);
}

void unescape_strings(Metadata& metadata) {
  for (auto& [key, value] : metadata) {
    if (auto* text = std::get_if<std::string>(&value)) unescape(*text);
    if (auto* texts = std::get_if<std::vector<std::string>>(&value))
      std::ranges::for_each(*texts, unescape);
  }
}

template <class Element>
Array converted(const GgufTensor& tensor, DType dtype, const std::string& path) {
  return narrowed(tensor, dtype, path, [&](std::int64_t i) {
    Element element;
    std::memcpy(&element, &tensor.bytes[i * sizeof(Element)], sizeof(Element));
    return element;
  });
}

}  // namespace

Array values_of(const FileTensor& tensor) {
  Array values(tensor.info.type.dtype, tensor.info.type.shape);
  if (tensor.info.quantized.empty()) {
    std::ranges::copy(tensor.bytes, values.bytes().begin());
  } else {
    quantized_format(tensor.info.quantized)
        .decode(tensor.bytes.data(), values.data<float>().data(), values.size());
  }
  return values;
}

TensorFile::TensorFile(std::string path, MappedFile::Mode mode)
    : path_(std::move(path)), file_(std::make_shared<MappedFile>(path_, mode)) {
  if (is_npy(file_->bytes(), path_)) {
    adopt_npy();
    return;
  }
  if (is_safetensors(file_->bytes(), path_)) {
    adopt_safetensors();
    return;
  }
  if (file_->bytes().size() >= 4 && std::memcmp(file_->bytes().data(), "PK\3\4", 4) == 0) {
    fail(
        "{}: it is a zip archive. If it is from torch.save, save the tensors as safetensors. If it "
        "is npz, unzip it and load the folder",
        path_);
  }
  GgufHeader header = read_gguf_header(file_->bytes(), path_);
  file_->release(file_->bytes());  // a vocabulary is megabytes of header
  metadata_ = std::move(header.metadata);
  // Any of our keys will do, so that damage to one cannot turn off the checksum.
  foreign_ = std::ranges::none_of(
      metadata_, [](const auto& pair) { return pair.first.starts_with("einloom."); });
  if (!foreign_) check_integrity(header);
  for (const GgufTensor& tensor : header.tensors) tensors_.push_back(adopt(tensor));
  weight_count_ = tensors_.size();
  if (foreign_) return;
  unescape_strings(metadata_);
  restore_names_and_shapes();
}

void TensorFile::fail_at(std::string_view key) const {
  fail("{}: it is corrupt: the key {:?} {}", path_, key,
       has(key) ? "has a wrong value" : "is missing");
}

void TensorFile::check_integrity(const GgufHeader& header) const {
  const std::int64_t version = get<std::int64_t>(file_format::version_key);
  if (version < 1) fail_at(file_format::version_key);
  if (version > file_format::version) {
    fail("{}: it has format version {}, but this einloom reads up to {}. Use a newer einloom",
         path_, version, file_format::version);
  }
  const std::span<const std::byte> bytes = file_->bytes();
  if (bytes.size() < header.padded_size) {
    fail("{}: it is truncated: it has {} of {} bytes", path_, bytes.size(), header.padded_size);
  }

  const std::int64_t recorded = get<std::int64_t>(file_format::checksum_key);
  const std::size_t field = header.value_offsets.find(file_format::checksum_key)->second;
  const std::array<std::byte, sizeof recorded> zeros{};
  Checksum checksum;
  checksum.add(bytes.first(field));
  checksum.add(zeros);
  checksum.add(bytes.subspan(std::min(field + zeros.size(), bytes.size())));
  if (checksum.value() == recorded) return;
  fail(
      "{}: it is corrupt: its checksum is {:08x}, but {:08x} was recorded. If another tool has "
      "edited it, remove its keys that start with \"einloom.\"",
      path_, checksum.value(), recorded);
}

FileTensor TensorFile::adopt(const GgufTensor& tensor) {
  const auto direct = [&](DType dtype, const char* quantized = "") {
    return FileTensor{{tensor.name, {dtype, tensor.shape}, quantized}, tensor.bytes, true};
  };
  const auto kept = [&](Array array) {
    const Array& values = converted_.emplace_back(std::move(array));
    return FileTensor{{tensor.name, {values.dtype(), tensor.shape}}, values.bytes()};
  };
  switch (tensor.type) {
    case GGML_TYPE_F32: return direct(DType::f32);
    case GGML_TYPE_F16: return direct(DType::f16);
    case GGML_TYPE_BF16: return direct(DType::bf16);
    case GGML_TYPE_I32: return direct(DType::i32);
    case GGML_TYPE_I8:
      return kept(converted<std::int8_t>(tensor, foreign_ ? DType::i32 : DType::boolean, path_));
    case GGML_TYPE_I16: return kept(converted<std::int16_t>(tensor, DType::i32, path_));
    case GGML_TYPE_I64: return kept(converted<std::int64_t>(tensor, DType::i32, path_));
    case GGML_TYPE_F64: return kept(converted<double>(tensor, DType::f32, path_));
    default: break;
  }
  const ggml_type_traits& traits = *ggml_get_type_traits(tensor.type);
  if (!is_decodable(tensor.type)) {
    fail("{}: the tensor {:?} has the type {}, which ggml {} cannot decode", path_, tensor.name,
         traits.type_name, ggml_version());
  }
  return direct(DType::f32, traits.type_name);
}

void TensorFile::adopt_safetensors() {
  for (const SafetensorsEntry& entry : read_safetensors(file_->bytes(), path_)) {
    const DType dtype = nearest_dtype(*entry.type);
    const bool is_direct = dtype != DType::boolean && name_of(dtype) == entry.type->name;
    FileTensor tensor{{entry.name, {dtype, entry.shape}}, entry.bytes, is_direct};
    if (!is_direct) tensor.bytes = converted_.emplace_back(narrowed(entry, dtype, path_)).bytes();
    tensors_.push_back(std::move(tensor));
  }
  weight_count_ = tensors_.size();
  metadata_ = read_safetensors_metadata(file_->bytes(), path_);
}

void TensorFile::adopt_npy() {
  const Array& values = converted_.emplace_back(read_npy_as_weight(file_->bytes(), path_));
  tensors_.push_back({{npy_tensor_name(path_), {values.dtype(), values.shape()}}, values.bytes()});
  weight_count_ = 1;
  file_->require_unchanged();
  file_.reset();  // a folder may hold more such files than a process can keep open
}

void TensorFile::restore_names_and_shapes() {
  using namespace file_format;
  const auto& names = get<std::vector<std::string>>(names_key);
  const auto& ranks = get<std::vector<std::int64_t>>(ranks_key);
  std::span<const std::int64_t> sizes = get<std::vector<std::int64_t>>(sizes_key);
  weight_count_ = get<std::int64_t>(weight_count_key);
  if (weight_count_ > tensors_.size()) fail_at(weight_count_key);
  if (names.size() != tensors_.size()) fail_at(names_key);
  if (ranks.size() != tensors_.size()) fail_at(ranks_key);

  std::set<std::pair<bool, std::string_view>> seen;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (names[i].empty() || !seen.emplace(i < weight_count_, names[i]).second) fail_at(names_key);
    if (ranks[i] < 0 || ranks[i] > max_rank || ranks[i] > std::ssize(sizes)) fail_at(ranks_key);
    const Shape shape(sizes.begin(), sizes.begin() + ranks[i]);
    sizes = sizes.subspan(ranks[i]);
    TensorInfo& info = tensors_[i].info;
    if (checked_product(shape) != info.type.elements()) fail_at(sizes_key);
    if (!info.quantized.empty() && info.type.elements() > 0 &&
        (shape.empty() || shape.back() != info.type.shape.back())) {
      fail_at(sizes_key);
    }
    info.name = names[i];
    info.type.shape = shape;
  }
}

}  // namespace einloom
