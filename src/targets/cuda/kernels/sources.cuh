// The kernels that fill a tensor: from a random key, or from ggml's quantized blocks.
#pragma once

#include "elements.cuh"

// As in base/random.h.
INLINE unsigned long long scramble(unsigned long long x) {
  x += 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

INLINE unsigned long long random_bits(unsigned long long key, unsigned long long index) {
  return scramble(scramble(key) + index * 0x9E3779B97F4A7C15);
}

template <class T>
INLINE void fill_uniform(long long count, int stream, const int* halves, T* values) {
  const long long i = thread_number();
  if (i >= count) return;
  const unsigned long long key =
      static_cast<unsigned>(halves[0]) | static_cast<unsigned long long>(halves[1]) << 32;
  values[i] = T(static_cast<float>(random_bits(random_bits(key, stream), i) >> 40) * 0x1p-24F);
}

using Bytes = const unsigned char*;

/// Each gives value `i` of a block of the format that it is named after.
namespace formats {

INLINE float f16(Bytes at) { return from_f16_bits(at[0] | at[1] << 8); }
INLINE int bit(Bytes at, int i) { return at[i / 8] >> i % 8 & 1; }
/// Field `i` of `bits` bits, where `run` bytes hold the first `run` fields in their lowest bits,
/// the next `run` above those, and so on until they are full.
template <int bits, int run>
INLINE int field(Bytes at, int i) {
  constexpr int in_run = run * 8 / bits;
  return at[i / in_run * run + i % run] >> i % in_run / run * bits & ((1 << bits) - 1);
}

INLINE float q4_0(Bytes b, int i) { return f16(b) * (field<4, 16>(b + 2, i) - 8); }
INLINE float q4_1(Bytes b, int i) { return f16(b) * field<4, 16>(b + 4, i) + f16(b + 2); }
INLINE float q5_0(Bytes b, int i) {
  return f16(b) * (field<4, 16>(b + 6, i) + 16 * bit(b + 2, i) - 16);
}
INLINE float q5_1(Bytes b, int i) {
  return f16(b) * (field<4, 16>(b + 8, i) + 16 * bit(b + 4, i)) + f16(b + 2);
}
INLINE float q8_0(Bytes b, int i) { return f16(b) * static_cast<signed char>(b[2 + i]); }

INLINE float q2_K(Bytes b, int i) {
  return f16(b + 80) * (b[i / 16] & 15) * field<2, 32>(b + 16, i) - f16(b + 82) * (b[i / 16] >> 4);
}
INLINE float q3_K(Bytes b, int i) {
  const int scale = field<4, 8>(b + 96, i / 16) + 16 * field<2, 4>(b + 104, i / 16) - 32;
  return f16(b + 108) * scale * (field<2, 32>(b + 32, i) + 4 * field<1, 32>(b, i) - 4);
}
/// q4_K and q5_K start alike: two factors, then a scale and a minimum of 6 bits for each 32 values.
INLINE float scaled_and_shifted(Bytes b, int i, int level) {
  Bytes packed = b + 4 + i / 32 % 4;
  const int scale = i < 128 ? packed[0] & 63 : (packed[8] & 15) + 16 * (packed[0] >> 6);
  const int minimum = i < 128 ? packed[4] & 63 : (packed[8] >> 4) + 16 * (packed[4] >> 6);
  return f16(b) * scale * level - f16(b + 2) * minimum;
}
INLINE float q4_K(Bytes b, int i) { return scaled_and_shifted(b, i, field<4, 32>(b + 16, i)); }
INLINE float q5_K(Bytes b, int i) {
  return scaled_and_shifted(b, i, field<4, 32>(b + 48, i) + 16 * field<1, 32>(b + 16, i));
}
INLINE float q6_K(Bytes b, int i) {
  return f16(b + 208) * static_cast<signed char>(b[192 + i / 16]) *
         (field<4, 64>(b, i) + 16 * field<2, 32>(b + 128, i) - 32);
}

/// The 16 uneven levels from -127 to 113, a byte each.
INLINE int uneven_level(int code) {
  const unsigned long long eight = code < 8 ? 0xF6EADDCFBFAD9881 : 0x7159453526190D01;
  return static_cast<signed char>(eight >> code % 8 * 8);
}
INLINE float iq4_nl(Bytes b, int i) { return f16(b) * uneven_level(field<4, 16>(b + 2, i)); }
INLINE float iq4_xs(Bytes b, int i) {
  const int scale = field<4, 1>(b + 4, i / 32) + 16 * field<2, 1>(b + 2, i / 32) - 32;
  return f16(b) * scale * uneven_level(field<4, 16>(b + 8, i));
}

}  // namespace formats

/// A thread decodes 8 neighbours, which share their scales.
template <float (*decode)(Bytes, int), int block_values, int block_bytes, class T>
INLINE void dequantize(long long count, Bytes blocks, T* values) {
  const long long first = thread_number() * 8;
  if (first >= count) return;
  Bytes block = blocks + first / block_values * block_bytes;
  Pack<T, 8> pack;
#pragma unroll
  for (int i = 0; i < 8; ++i) pack.at[i] = T(decode(block, first % block_values + i));
  store(values + first, pack);
}
