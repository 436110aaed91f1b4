// The numbers from which every benchmark program makes the same weights and batches.
#pragma once

#include <cstdint>

namespace bench {

inline constexpr std::uint32_t batch_count = 16;
/// The seeds of the first batch. A weight's seed is its place in the order of creation, from 1.
inline constexpr std::uint32_t input_seed = 1000, label_seed = 2000;

inline std::uint32_t hash(std::uint32_t index, std::uint32_t seed) {
  std::uint32_t x = index + seed * 0x9E3779B9;
  x = (x ^ (x >> 16)) * 0x7FEB352D;
  x = (x ^ (x >> 15)) * 0x846CA68B;
  return x ^ (x >> 16);
}

/// On [-1, 1).
inline float hashed_uniform(std::uint32_t index, std::uint32_t seed) {
  return static_cast<float>(hash(index, seed) >> 8) * 0x1p-23F - 1;
}

}  // namespace bench
