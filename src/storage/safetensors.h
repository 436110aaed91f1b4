// Reading a safetensors file, which may come from a stranger.
#pragma once

#include <einloom/types.h>

#include <span>
#include <string>
#include <string_view>

namespace einloom {

struct SafetensorsType {
  /// As "bf16", "u8" or "bool".
  std::string_view name;
  std::size_t bytes;
  /// Reads an element at any address.
  double (*load)(const std::byte* element);
};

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

}  // namespace einloom
