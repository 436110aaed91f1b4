// The host's stand-in for kernels/intrinsics.cuh, and for what CUDA itself declares.
#pragma once

#include "machine.h"

extern "C" {
einloom::testing::Machine* machine;

// <cmath> would take longer to compile than most programs' kernels.
float fabsf(float), expf(float), expm1f(float), logf(float), log1pf(float), sqrtf(float);
float sinf(float), cosf(float), tanhf(float), erff(float), erfcf(float);
float powf(float, float), fmaxf(float, float), fmaf(float, float, float);
float floorf(float), fmodf(float, float), atan2f(float, float);
double floor(double), sqrt(double);
}

#define KERNEL(threads) static void
#define INLINE inline
#define __shared__ static
#define __syncthreads machine->wait_for_block
#define __syncwarp machine->wait_for_warp
#define threadIdx machine->thread
#define blockIdx machine->block
#define blockDim machine->block_size

inline float rsqrtf(float x) { return 1 / sqrt(x); }

inline unsigned bits_of(float x) { return __builtin_bit_cast(unsigned, x); }
inline float from_bits(unsigned bits) { return __builtin_bit_cast(float, bits); }

inline unsigned short f16_bits_of(float x) {
  return __builtin_bit_cast(unsigned short, static_cast<_Float16>(x));
}
inline float from_f16_bits(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

inline unsigned short bf16_bits_of(float x) {
  return x != x ? 0x7FFF : (bits_of(x) + 0x7FFF + (bits_of(x) >> 16 & 1)) >> 16;
}
inline float rounded_to_tf32(float x) {
  return x != x ? x : from_bits((bits_of(x) + 0x1000) & ~0x1FFF);
}

inline unsigned shuffle_xor(unsigned bits, int mask) {
  static unsigned offered[1024];
  offered[threadIdx.x] = bits;
  __syncwarp();
  bits = offered[threadIdx.x ^ mask];
  __syncwarp();
  return bits;
}

// The layout is that of "Matrix Fragments for mma.m16n8k8" in NVIDIA's PTX manual.
inline void multiply_tf32(float (&c)[4], const float (&a)[4], const float (&b)[2]) {
  static float left[32][16][8], right[32][8][8];
  const int warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  const auto cut = [](float x) { return from_bits(bits_of(x) & ~0x1FFF); };
  for (int i = 0; i < 4; ++i) left[warp][group + 8 * (i & 1)][member + 4 * (i >> 1)] = cut(a[i]);
  for (int i = 0; i < 2; ++i) right[warp][member + 4 * i][group] = cut(b[i]);
  __syncwarp();
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 8; ++k)
      c[i] += left[warp][group + 8 * (i >> 1)][k] * right[warp][k][2 * member + (i & 1)];
  }
  __syncwarp();
}

inline float* shared_floats() { return machine->shared; }

inline void* aligned(const void* address, int bytes) {
  if (reinterpret_cast<unsigned long>(address) % bytes != 0) machine->report("a misaligned vector");
  return const_cast<void*>(address);
}
