// Reading a safetensors file, which may come from a stranger.
#pragma once

#include <einloom/types.h>

#include <span>
#include <string>
#include <string_view>

#include "storage/metadata.h"

namespace einloom {

/// Of a header or an index. It leaves room for 100,000 tensors.
inline constexpr std::size_t max_safetensors_header_bytes = 16 << 20;

struct SafetensorsType {
  /// As "bf16", "u8" or "bool".
  std::string_view name;
  std::size_t bytes;
  /// Reads an element at any address.
  double (*load)(const std::byte* element);
};

/// Null if there is none of this name.
const SafetensorsType* find_safetensors_type(std::string_view name);

struct SafetensorsEntry {
  std::string name;
  const SafetensorsType* type = nullptr;
  Shape shape;
  /// In row-major order, inside the file's bytes. They need not be aligned.
  std::span<const std::byte> bytes;

  double element(std::int64_t index) const { return type->load(&bytes[index * type->bytes]); }
};

/// Whether a file is meant to be safetensors, by its name or its first bytes.
bool is_safetensors(std::span<const std::byte> file, std::string_view path);

/// The tensors in the order of their data, which they must cover exactly. Errors name `path`.
std::vector<SafetensorsEntry> read_safetensors(std::span<const std::byte> file,
                                               const std::string& path);

/// The lists that `write_safetensors` stored under keys that start with "einloom.".
Metadata read_safetensors_metadata(std::span<const std::byte> file, const std::string& path);

/// The "weight_map" of a sharded model's index: the file of each tensor, as it is written there.
std::map<std::string, std::string> read_safetensors_index(const std::string& path);

}  // namespace einloom
