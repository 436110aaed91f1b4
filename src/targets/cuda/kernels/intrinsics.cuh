// All that the kernels need of the GPU beyond CUDA's indices, barriers and <cmath>. The tests have
// a file of this name for the host. The toolkit's own headers would triple the time to compile.
#pragma once

#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define INLINE __device__ __forceinline__

INLINE unsigned bits_of(float x) { return __float_as_uint(x); }
INLINE float from_bits(unsigned bits) { return __uint_as_float(bits); }

INLINE unsigned short f16_bits_of(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

INLINE float from_f16_bits(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

INLINE unsigned short bf16_bits_of(float x) {
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

INLINE float rounded_to_tf32(float x) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return from_bits(bits);
}

/// The bits of the lane whose number differs by `mask`. The whole warp must call it.
INLINE unsigned shuffle_xor(unsigned bits, int mask) {
  return __shfl_xor_sync(0xFFFFFFFF, bits, mask);
}

/// c[16 8] += a[16 8] b[8 8] on the tensor cores. Lane 4 g + t holds a at (g, t), (g + 8, t),
/// (g, t + 4) and (g + 8, t + 4); b at (t, g) and (t + 4, g); c at (g, 2 t), (g, 2 t + 1) and the
/// same in row g + 8.
INLINE void multiply_tf32(float (&c)[4], const float (&a)[4], const float (&b)[2]) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(bits_of(a[0])), "r"(bits_of(a[1])), "r"(bits_of(a[2])), "r"(bits_of(a[3])),
        "r"(bits_of(b[0])), "r"(bits_of(b[1])));
}

/// The shared memory that the launch asked for.
INLINE float* shared_floats() {
  extern __shared__ float floats[];
  return floats;
}

/// `address`, which is a multiple of `bytes`.
INLINE void* aligned(const void* address, int /*bytes*/) { return const_cast<void*>(address); }
