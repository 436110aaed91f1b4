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

/// Groups with a byte for each value, which is `scale * level + offset`. Each half of a group has
/// its own scale and offset, and its levels use the whole range of a byte.
struct UnpackedGroups {
  static constexpr int most = 288;

  alignas(64) std::int8_t levels[most][group_values];
  float scales[2][most], offsets[2][most];
};

struct FastFormat : QuantizedFormat {
  /// Decodes `count` values of each of `lines` into a row of `to`.
  void (*decode_lines)(const QuantizedFormat& self, EncodedLines from, std::int64_t lines,
                       std::int64_t count, Matrix to) = nullptr;
  /// Null if the format has no such form. The first group of each of `lines` goes to `to`, from
  /// `place` on. What lies so many bytes `ahead` of each is fetched.
  void (*unpack)(const EncodedLines& from, std::int64_t lines, std::int64_t ahead,
                 UnpackedGroups& to, std::int64_t place) = nullptr;
};

/// The format that ggml calls `name`, "f32", "f16" and "bf16" included. Nearly all get a vector
/// decoder that gives the same bits as ggml's, which may be built without vectors.
FastFormat fast_format(const std::string& name);

}  // namespace einloom::cpu
