// Reading the header of any GGUF file.
//
// ggml's own reader is not used: it aborts on an empty key or an alignment of the wrong type,
// gives its reasons only to a process-wide log, and forgets each tensor's rank.
#pragma once

#include <ggml.h>

#include <span>

#include "base/shape.h"
#include "storage/metadata.h"

namespace einloom {

/// A vocabulary of 250,000 tokens takes about 10 MiB.
inline constexpr std::size_t max_gguf_header_bytes = 256 << 20;

struct GgufTensor {
  std::string name;
  ggml_type type = GGML_TYPE_F32;
  Shape shape;  // outermost axis first
  std::span<const std::byte> bytes;
};

struct GgufHeader {
  Metadata metadata;
  std::map<std::string, std::size_t, std::less<>> value_offsets;  // in the file, by key
  /// Each key, and the bytes of it, its type and its value, in the file's order.
  std::vector<std::pair<std::string, std::span<const std::byte>>> pairs;
  std::vector<GgufTensor> tensors;
  std::size_t padded_size = 0;  // of a file that also pads its last tensor
};

/// Checks that every tensor lies within `file`. An error starts with `path`.
GgufHeader read_gguf_header(std::span<const std::byte> file, const std::string& path);

}  // namespace einloom
