#include "storage/interchange.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include <nlohmann/json.hpp>
#include "base/error.h"
#include "base/shape.h"
#include "storage/atomic_file.h"
#include "storage/safetensors.h"

namespace einloom {
namespace {

static_assert(std::endian::native == std::endian::little);

struct ElementType {
  std::string_view name, npy, safetensors;
  std::size_t bytes;
};

constexpr ElementType element_types[] = {
    {"f16", "<f2", "F16", 2},   {"bf16", "", "BF16", 2},  {"f32", "<f4", "F32", 4},
    {"f64", "<f8", "F64", 8},   {"i8", "|i1", "I8", 1},   {"i16", "<i2", "I16", 2},
    {"i32", "<i4", "I32", 4},   {"i64", "<i8", "I64", 8}, {"u8", "|u1", "U8", 1},
    {"bool", "|b1", "BOOL", 1},
};

const ElementType& type_of(const ExportedTensor& tensor) {
  const auto* type = std::ranges::find(element_types, tensor.type, &ElementType::name);
  if (type == std::end(element_types))
    fail("{:?} has the type {:?}, which cannot be exported", tensor.name, tensor.type);
  return *type;
}

std::size_t bytes_of(const ExportedTensor& tensor) {
  return element_count(tensor.shape) * type_of(tensor).bytes;
}

template <class Integer>
std::string little_endian(Integer number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

void write(const std::string& path, const std::string& header,
           std::span<const ExportedTensor> tensors) {
  AtomicFile file(path);
  file.write_at(0, std::as_bytes(std::span(header)));
  std::size_t offset = header.size();
  for (const ExportedTensor& tensor : tensors) {
    const std::vector<std::byte> elements = tensor.read();
    ensure(elements.size() == bytes_of(tensor), "an exported tensor has the wrong size");
    file.write_at(offset, elements);
    offset += elements.size();
  }
  file.commit();
}

constexpr const char* metadata_key = "__metadata__";

std::string header_text(nlohmann::json entries, const Metadata& metadata, const std::string& path) {
  std::string header;
  try {
    for (const auto& [key, value] : metadata) {
      const auto json = std::visit([](const auto& any) { return nlohmann::json(any); }, value);
      entries[metadata_key][key] = json.is_string() ? json.get<std::string>() : json.dump();
    }
    header = entries.dump();
  } catch (const nlohmann::json::type_error&) {
    fail("{}: not written, since a tensor's name is not UTF-8, as safetensors requires", path);
  }
  if (header.size() <= max_safetensors_header_bytes) return header;
  fail("{}: its header would be past the limit of {} MiB", path,
       max_safetensors_header_bytes >> 20);
}

}  // namespace

// NumPy ends the header with "), }".
const OutputKind npy_output{"a tensor that einloom exported", [](std::string_view file) {
                              return file.starts_with("\x93NUMPY") &&
                                     file.substr(0, file.find('}', 10) + 1).ends_with(",)}");
                            }};

void write_npy(const std::string& path, const ExportedTensor& tensor) {
  const std::string_view type = type_of(tensor).npy;
  if (type.empty()) fail("{}: npy has no type {}. Write .safetensors", path, tensor.type);
  std::string sizes;
  for (const std::int64_t size : tensor.shape) sizes += fmt::format("{},", size);
  std::string fields =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({})}}", type, sizes);
  const std::string magic("\x93NUMPY\x01\x00", 8);
  const auto prefix = static_cast<std::int64_t>(magic.size() + sizeof(std::uint16_t));
  fields.resize(round_up(prefix + std::ssize(fields) + 1, 64) - prefix, ' ');
  fields.back() = '\n';
  write(path, magic + little_endian<std::uint16_t>(fields.size()) + fields, {&tensor, 1});
}

void write_safetensors(const std::string& path, std::span<const ExportedTensor> tensors,
                       const Metadata& metadata) {
  // The format allows no padding, so only this order keeps every element aligned.
  std::vector<ExportedTensor> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const ExportedTensor& tensor) { return type_of(tensor).bytes; });
  nlohmann::json entries = nlohmann::json::object();
  std::size_t offset = 0;
  for (const ExportedTensor& tensor : ordered) {
    if (tensor.name == metadata_key)
      fail("{}: not written, since safetensors keeps the name {:?} for itself", path, tensor.name);
    entries[tensor.name] = {{"dtype", type_of(tensor).safetensors},
                            {"shape", tensor.shape},
                            {"data_offsets", {offset, offset + bytes_of(tensor)}}};
    offset += bytes_of(tensor);
  }
  std::string header = header_text(std::move(entries), metadata, path);
  header.resize(round_up(std::ssize(header), 8), ' ');
  write(path, little_endian<std::uint64_t>(header.size()) + header, ordered);
}

}  // namespace einloom
