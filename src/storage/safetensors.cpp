#include "storage/safetensors.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <nlohmann/json.hpp>

#include "base/dtype.h"
#include "base/error.h"
#include "base/json_depth.h"
#include "base/shape.h"
#include "base/text.h"
#include "storage/mapped_file.h"
#include "storage/plain_file.h"

namespace einloom {
namespace {

using Json = nlohmann::json;

constexpr std::size_t length_bytes = sizeof(std::uint64_t);
/// With the limit on bytes, this bounds the memory that parsing takes.
constexpr std::int64_t max_containers = 400'000;

template <class Element>
Element load_unaligned(const std::byte* address) {
  Element element;
  std::memcpy(&element, address, sizeof element);
  return element;
}

template <class Element>
constexpr SafetensorsType native(std::string_view name) {
  return {name, sizeof(Element), [](const std::byte* address) {
            return static_cast<double>(load_unaligned<Element>(address));
          }};
}

template <DType dtype>
double load_half(const std::byte* address) {
  const auto bits = load_unaligned<std::uint16_t>(address);
  return load_element(reinterpret_cast<const std::byte*>(&bits), 0, dtype);
}

constexpr SafetensorsType types[] = {
    native<float>("f32"),         {"f16", 2, load_half<DType::f16>},
    native<double>("f64"),        {"bf16", 2, load_half<DType::bf16>},
    native<std::int8_t>("i8"),    native<std::uint8_t>("u8"),
    native<std::int16_t>("i16"),  native<std::uint16_t>("u16"),
    native<std::int32_t>("i32"),  native<std::uint32_t>("u32"),
    native<std::int64_t>("i64"),  native<std::uint64_t>("u64"),
    native<std::uint8_t>("bool"),
};

std::string_view header_of(std::span<const std::byte> file) {
  if (file.empty()) fail("it is empty");
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  if (text.starts_with("version https://git-lfs")) {
    fail("it is a Git LFS pointer. `git lfs pull` fetches the tensors");
  }
  if (text.size() <= length_bytes || text[length_bytes] != '{') fail("it is not safetensors");
  const auto length = load_unaligned<std::uint64_t>(file.data());
  if (length > max_safetensors_header_bytes) {
    fail("its header has {} bytes, past the limit of {}", length, max_safetensors_header_bytes);
  }
  if (length > text.size() - length_bytes) {
    fail("it is truncated: its header alone has {} bytes, and the file {}", length, text.size());
  }
  return text.substr(length_bytes, length);
}

/// `what` is the subject of an error's sentence.
Json parse(std::string_view text, std::string_view what = "its header") {
  if (std::ranges::count(text, '[') + std::ranges::count(text, '{') > max_containers) {
    fail("{} is past the limit of {} lists and objects", what, max_containers);
  }
  check_json_depth(text);
  try {
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    fail("it is corrupt: {} is not valid JSON at line {}", what,
         std::ranges::count(text.substr(0, error.byte - 1), '\n') + 1);
  } catch (const Json::out_of_range&) {
    fail("it is corrupt: {} has a number that is too large", what);
  }
}

const SafetensorsType& type_of(const Json& fields) {
  const auto dtype = fields.find("dtype");
  if (dtype == fields.end() || !dtype->is_string()) fail("it has no dtype");
  const std::string name = lower_case(dtype->get<std::string>());
  const SafetensorsType* type = find_safetensors_type(name);
  if (type == nullptr) fail("its type {:?} is not supported. Save it as bf16 or f32", name);
  return *type;
}

Shape counts_of(const Json& fields, const char* key) {
  const auto is_count = [](const Json& value) {
    return value.is_number_unsigned() && value.get<std::int64_t>() >= 0;
  };
  const auto list = fields.find(key);
  if (list == fields.end() || !list->is_array() || list->size() > max_rank ||
      !std::all_of(list->begin(), list->end(), is_count)) {
    fail("its {} must be a list of up to {} whole numbers", key, max_rank);
  }
  return list->get<Shape>();
}

SafetensorsEntry entry_of(const std::string& name, const Json& fields,
                          std::span<const std::byte> data) {
  const SafetensorsType& type = type_of(fields);
  const Shape shape = counts_of(fields, "shape");
  const Shape offsets = counts_of(fields, "data_offsets");
  const std::size_t bytes = element_count(shape) * type.bytes;
  if (offsets.size() != 2 || std::cmp_not_equal(offsets[1] - offsets[0], bytes)) {
    fail("{}{} has {} bytes, but its data_offsets are {}", type.name, to_text(shape), bytes,
         to_text(offsets));
  }
  if (offsets[1] > std::ssize(data)) {
    fail("the file is truncated: the tensor ends at byte {} of {}", offsets[1], data.size());
  }
  return {name, &type, shape, data.subspan(offsets[0], bytes)};
}

/// Overlapping tensors would let a small file ask for any amount of memory.
void check_coverage(std::span<const SafetensorsEntry> entries, std::span<const std::byte> data) {
  for (const SafetensorsEntry& entry : entries) {
    if (entry.bytes.data() != data.data()) {
      fail("it is corrupt: the tensor {:?} does not start where the one before ends", entry.name);
    }
    data = data.subspan(entry.bytes.size());
  }
  if (!data.empty()) fail("it is corrupt: its last {} bytes belong to no tensor", data.size());
}

std::vector<SafetensorsEntry> entries_of(std::span<const std::byte> file) {
  const std::string_view header = header_of(file);
  const std::span<const std::byte> data = file.subspan(length_bytes + header.size());
  const Json parsed = parse(header);
  std::vector<SafetensorsEntry> entries;
  for (const auto& [name, fields] : parsed.items()) {
    if (name == "__metadata__") continue;
    if (name.empty()) fail("a tensor has no name");
    try {
      entries.push_back(entry_of(name, fields, data));
    } catch (const Error& error) {
      fail("the tensor {:?}: {}", name, error.what());
    }
  }
  std::ranges::sort(entries, {}, [](const SafetensorsEntry& entry) {
    return std::pair(entry.bytes.data(), entry.bytes.size());
  });
  check_coverage(entries, data);
  return entries;
}

MetadataValue list_of(const std::string& key, const Json& text) {
  const Json list = text.is_string() ? parse(text.get<std::string>(), key) : Json();
  if (list.is_array() && std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_string)))
    return list.get<std::vector<std::string>>();
  if (list.is_array() && std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_number)))
    return list.get<std::vector<double>>();
  fail("it is corrupt: the key {:?} has a wrong value", key);
}

Metadata metadata_of(std::string_view header) {
  const Json parsed = parse(header);
  const auto found = parsed.find("__metadata__");
  Metadata metadata;
  if (found == parsed.end()) return metadata;
  for (const auto& [key, text] : found->items()) {
    if (key.starts_with("einloom.")) metadata[key] = list_of(key, text);
  }
  return metadata;
}

std::map<std::string, std::string> weight_map_of(std::string_view text) {
  if (text.empty()) fail("it is empty");
  const Json parsed = parse(text, "its text");
  const auto map = parsed.find("weight_map");
  if (map == parsed.end() || !map->is_object() ||
      !std::all_of(map->begin(), map->end(), std::mem_fn(&Json::is_string))) {
    fail("it is no index of safetensors shards, which has a \"weight_map\" of file names");
  }
  return map->get<std::map<std::string, std::string>>();
}

template <class Read>
auto naming(const std::string& path, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
}

}  // namespace

const SafetensorsType* find_safetensors_type(std::string_view name) {
  const auto* type = std::ranges::find(types, name, &SafetensorsType::name);
  return type == std::end(types) ? nullptr : type;
}

bool is_safetensors(std::span<const std::byte> file, std::string_view path) {
  if (file.size() >= 4 && std::memcmp(file.data(), "GGUF", 4) == 0) return false;
  return path.ends_with(".safetensors") ||
         (file.size() > length_bytes && file[length_bytes] == std::byte{'{'} &&
          load_unaligned<std::uint64_t>(file.data()) <= UINT32_MAX);
}

std::vector<SafetensorsEntry> read_safetensors(std::span<const std::byte> file,
                                               const std::string& path) {
  return naming(path, [&] { return entries_of(file); });
}

Metadata read_safetensors_metadata(std::span<const std::byte> file, const std::string& path) {
  return naming(path, [&] { return metadata_of(header_of(file)); });
}

std::map<std::string, std::string> read_safetensors_index(const std::string& path) {
  const MappedFile file(path);
  const std::span<const std::byte> bytes = file.bytes();
  if (bytes.size() > max_safetensors_header_bytes)
    fail("{}: it is past the limit of {} MiB", path, max_safetensors_header_bytes >> 20);
  const std::string text =
      normalized_text({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, path);
  return naming(path, [&] { return weight_map_of(text); });
}

}  // namespace einloom
