// The instruction sets that vector code is compiled for. Include it before Highway's headers.
#pragma once

// On x86 that leaves AVX-512, AVX2 and the baseline: the others would add build time and no speed.
// Vectors of unknown length are left out because kernels keep theirs in arrays.
#define HWY_DISABLED_TARGETS                                                                       \
  (HWY_AVX10_2 | HWY_AVX3_SPR | HWY_AVX3_ZEN4 | HWY_AVX3_DL | HWY_SSE4 | HWY_SSSE3 | HWY_ALL_SVE | \
   HWY_RVV)

namespace einloom::cpu {

/// The most 32-bit lanes that a vector has on any of them.
inline constexpr int widest_vector = 16;

}  // namespace einloom::cpu
