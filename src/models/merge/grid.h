// The values that a quantized weight can take while its block keeps its scales.
#pragma once

#include <ggml.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace einloom::models {

/// For the types in which each weight has bits of its own. Only the place of those bits is known
/// here. What they mean is learned from ggml's decoder.
class Grid {
 public:
  /// Null for a type whose weights share their codes, and for floats.
  static const Grid* of(ggml_type type);

  /// They rise from 0 to 1. A weight's value is `origin + range * levels()[index]`.
  std::span<const float> levels() const { return levels_; }

  /// The range of each weight of whole blocks, which may be 0 or negative, and its level's index.
  void read(std::span<const std::byte> blocks, std::span<float> ranges,
            std::span<std::uint8_t> indices) const;
  void set_index(std::span<std::byte> blocks, std::int64_t weight, int index) const;

  /// Some bits of every weight of a block. `run` neighbours lie in as many bytes, and the next
  /// `run` in the next bits of the same bytes, until those are full.
  struct Field {
    int offset = 0, bits = 0, run = 1;
  };
  Grid(ggml_type type, Field low, Field high);

 private:
  struct Place {
    std::uint16_t byte = 0;
    std::uint8_t shift = 0;
  };

  /// Gives every weight this code, and decodes them.
  void decode_with(int code, std::vector<std::byte>& blocks, std::span<float> values) const;

  ggml_type type_;
  std::int64_t block_weights_;
  std::size_t block_bytes_;
  Field low_, high_;
  std::vector<Place> low_places_, high_places_;
  std::vector<float> levels_;
  std::vector<std::uint8_t> codes_;             // by index
  std::array<std::uint8_t, 256> indices_ = {};  // by code
};

}  // namespace einloom::models
