// Turning half-precision values and quantized blocks into f32.
#pragma once

#include <string>

#include "base/quantized.h"
#include "targets/cpu/products/panel.h"

namespace einloom::cpu {

/// Part of a quantized block can be decoded, in groups of this many values.
inline constexpr int group_values = 32;

/// Lines of values in some format, which start `stride` bytes apart.
struct EncodedLines {
  const std::byte* data = nullptr;
  std::int64_t stride = 0;
  std::int64_t first = 0;  // the value of each line at which to begin
};

struct FastFormat : QuantizedFormat {
  /// Decodes `count` values of each of `lines` into a row of `to`.
  void (*decode_lines)(const QuantizedFormat& self, EncodedLines from, std::int64_t lines,
                       std::int64_t count, Matrix to) = nullptr;
};

/// The format that ggml calls `name`, "f32", "f16" and "bf16" included. Nearly all get a vector
/// decoder that gives the same bits as ggml's, which may be built without vectors.
FastFormat fast_format(const std::string& name);

}  // namespace einloom::cpu
