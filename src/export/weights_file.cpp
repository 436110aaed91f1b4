#include "export/weights_file.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "base/ggml_types.h"
#include "base/names.h"
#include "base/random.h"
#include "base/text.h"
#include "storage/atomic_file.h"
#include "storage/gguf_header.h"
#include "storage/gguf_writer.h"
#include "targets/ggml/lowering/scalars.h"

namespace einloom::exporting {
namespace {

constexpr const char* export_key = "einloom.export";

/// Those that every back end has, and that need no importance matrix.
constexpr std::string_view type_names[] = {"f32",  "f16",  "q8_0", "q5_0",
                                           "q4_0", "q6_K", "q5_K", "q4_K"};

ggml_type type_for(const StoredTensor& tensor, ggml_type wanted) {
  using Use = StoredTensor::Use;
  constexpr double largest_f16 = 65504;
  // Tables of positions and token types are small, and every token passes through them.
  constexpr std::int64_t few_rows = 1024;
  const Type& type = tensor.type;
  if (tensor.is_state || !is_float(type.dtype)) return ggml_target::storage_for(type.dtype);
  if (wanted == GGML_TYPE_F32 || tensor.weights.empty() || type.rank() < 2 ||
      tensor.use == Use::other || !(tensor.low >= -largest_f16 && tensor.high <= largest_f16) ||
      (tensor.use == Use::table && type.elements() / type.shape.back() < few_rows))
    return GGML_TYPE_F32;
  if (tensor.use == Use::kernel || wanted == GGML_TYPE_F16) return GGML_TYPE_F16;
  for (const ggml_type quantized : {wanted, GGML_TYPE_Q8_0}) {
    if (tensor.row_divisor % ggml_blck_size(quantized) == 0) return quantized;
  }
  return GGML_TYPE_F16;
}

std::vector<std::byte> encoded(Array values, ggml_type type) {
  if (type == GGML_TYPE_I32) return {values.bytes().begin(), values.bytes().end()};
  if (values.dtype() != DType::f32) values = values.as(DType::f32);
  const std::int64_t row = values.shape().empty() ? 1 : values.shape().back();
  std::vector<std::byte> bytes(ggml_row_size(type, values.size()));
  ggml_quantize_chunk(type, values.data<float>().data(), bytes.data(), 0, values.size() / row, row,
                      nullptr);
  return bytes;
}

}  // namespace

const OutputKind weights_file_kind{
    "the weights of an export", [](std::string_view contents) {
      return read_gguf_header(std::as_bytes(std::span(contents)), "").metadata.contains(export_key);
    }};

ggml_type storage_type_named(const std::string& name) {
  for (const std::string_view known : type_names) {
    if (lower_case(std::string(known)) == lower_case(name)) return ggml_type_named(known);
  }
  fail("export_model: the type {:?} is none of {}", name, fmt::join(type_names, ", "));
}

std::vector<ggml_type> storage_types(const StoredTensors& tensors, ggml_type wanted,
                                     std::span<const std::string> keep_f32) {
  std::vector<std::string> all_weights;
  std::vector<ggml_type> types;
  types.reserve(tensors.all().size());
  for (const StoredTensor& tensor : tensors.all()) {
    const std::vector<std::string> weights(tensor.weights.begin(), tensor.weights.end());
    const bool is_kept = std::ranges::any_of(keep_f32, [&](const std::string& pattern) {
      return unmatched_pattern({&pattern, 1}, weights) == nullptr;
    });
    types.push_back(type_for(tensor, is_kept ? GGML_TYPE_F32 : wanted));
    all_weights.insert(all_weights.end(), weights.begin(), weights.end());
  }
  if (const std::string* pattern = unmatched_pattern(keep_f32, all_weights)) {
    fail("export_model: keep_f32's {:?} matches no weight. The model has {}", *pattern,
         listed_names(all_weights));
  }
  return types;
}

std::string name_in_file(const std::string& name) {
  // That of a default build. Some programs raise GGML_MAX_NAME.
  constexpr std::size_t longest = 63;
  if (name.size() <= longest && name.find('\0') == std::string::npos) return name;
  const std::string checksum = fmt::format("{:012x}~", named_key(0, name) >> 16);
  std::string end = name.substr(name.size() - std::min(name.size(), longest - checksum.size()));
  std::ranges::replace_if(end, [](unsigned char c) { return c == 0 || c > 127; }, '_');
  return checksum + end;
}

void write_weights_file(const std::string& path, const std::string& model_name,
                        const StoredTensors& tensors, std::span<const ggml_type> types) {
  GgufWriter writer;
  writer.add_key("general.architecture", model_name);
  writer.add_key("general.name", model_name);
  writer.add_u32(export_key, 1);
  for (std::size_t i = 0; i < types.size(); ++i) {
    const StoredTensor& tensor = tensors.all()[i];
    const ggml_target::Extents ne = ggml_target::extents_of(tensor.type.shape);
    if (tensor.is_in_file())
      writer.add_tensor(name_in_file(tensor.name), types[i], {ne.rbegin(), ne.rend()});
  }
  AtomicFile file(path);
  const std::vector<std::byte> header = writer.header();
  file.write_at(0, header);
  std::size_t offset = header.size();
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (!tensors.all()[i].is_in_file()) continue;
    std::vector<std::byte> bytes = encoded(tensors.values(tensors.all()[i]), types[i]);
    bytes.resize(GgufWriter::padded(bytes.size()));
    file.write_at(offset, bytes);
    offset += bytes.size();
  }
  file.commit();
}

}  // namespace einloom::exporting
