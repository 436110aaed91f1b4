// ggml's quantized formats: blocks of values along the innermost axis.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace einloom {

struct QuantizedFormat {
  std::int64_t block_values = 0;
  std::size_t block_bytes = 0;
  /// Decodes `count` values, a whole number of blocks.
  void (*decode)(const void* blocks, float* values, std::int64_t count) = nullptr;
};

/// The format that ggml calls `name`, as "q4_K". Throws if ggml cannot decode one of that name.
QuantizedFormat quantized_format(std::string_view name);

}  // namespace einloom
