// Counter-based random numbers: a pure function of a key and an index, the same on every device.
#pragma once

#include <cstdint>
#include <string_view>

namespace einloom {

/// A bijection in which every input bit affects every output bit (SplitMix64's constants).
constexpr std::uint64_t scramble(std::uint64_t x) {
  x += 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

/// The `index`th 64 random bits of `key`. They also serve as the key of a sub-stream.
constexpr std::uint64_t random_bits(std::uint64_t key, std::uint64_t index) {
  return scramble(scramble(key) + index * 0x9E3779B97F4A7C15);
}

/// The key of the sub-stream called `name`.
constexpr std::uint64_t named_key(std::uint64_t key, std::string_view name) {
  for (char c : name) key = random_bits(key, static_cast<unsigned char>(c));
  return key;
}

/// Uniform on [0, 1), in steps of 2^-24 so that f32 holds it exactly.
constexpr float random_uniform(std::uint64_t key, std::uint64_t index) {
  return static_cast<float>(random_bits(key, index) >> 40) * 0x1p-24F;
}

}  // namespace einloom
