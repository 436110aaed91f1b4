// Single elements: their types in memory, and the functions of ir/scalar.h under the same names.
#pragma once

#include "intrinsics.cuh"

struct Half {
  Half() = default;
  INLINE explicit Half(float x) : bits(f16_bits_of(x)) {}
  INLINE operator float() const { return from_f16_bits(bits); }

  unsigned short bits;
};

struct BFloat {
  BFloat() = default;
  INLINE explicit BFloat(float x) : bits(bf16_bits_of(x)) {}
  INLINE operator float() const { return from_bits(unsigned{bits} << 16); }

  unsigned short bits;
};

/// Neighbours that one instruction loads or stores.
template <class T, int count>
struct alignas(sizeof(T) * count) Pack {
  T at[count];
};

template <int count, class T>
INLINE Pack<T, count> load(const T* first) {
  return *static_cast<const Pack<T, count>*>(aligned(first, sizeof(T) * count));
}

template <int count, class T>
INLINE void store(T* first, const Pack<T, count>& pack) {
  *static_cast<Pack<T, count>*>(aligned(first, sizeof(T) * count)) = pack;
}

INLINE float infinity() { return from_bits(0x7F800000); }
INLINE float not_a_number() { return from_bits(0x7FC00000); }

INLINE int saturated(float x) {
  if (x != x) return 0;
  if (x >= 0x1p31F) return 0x7FFFFFFF;
  return x <= -0x1p31F ? -0x7FFFFFFF - 1 : static_cast<int>(x);
}

/// The number of this thread in the whole grid.
INLINE long long thread_number() {
  return static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
}

namespace scalar {

// Integers wrap, which only unsigned ones may.
INLINE int add(int a, int b) { return static_cast<unsigned>(a) + b; }
INLINE int subtract(int a, int b) { return static_cast<unsigned>(a) - b; }
INLINE int multiply(int a, int b) { return static_cast<unsigned>(a) * b; }
INLINE int negate(int a) { return subtract(0, a); }
INLINE int abs(int a) { return a < 0 ? negate(a) : a; }
INLINE int maximum(int a, int b) { return a > b ? a : b; }
INLINE int minimum(int a, int b) { return a < b ? a : b; }
INLINE int floor_divide(int a, int b) {
  if (b == 0 || b == -1) return multiply(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

INLINE float add(float a, float b) { return a + b; }
INLINE float subtract(float a, float b) { return a - b; }
INLINE float multiply(float a, float b) { return a * b; }
INLINE float divide(float a, float b) { return a / b; }
INLINE float negate(float a) { return -a; }
INLINE float abs(float a) { return fabsf(a); }
INLINE float maximum(float a, float b) { return a != a || a > b ? a : b; }
INLINE float minimum(float a, float b) { return a != a || a < b ? a : b; }
INLINE float floor_divide(float a, float b) { return ::floor(static_cast<double>(a) / b); }
INLINE float remainder(float a, float b) {
  const float rest = fmodf(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
INLINE float power(float a, float b) { return powf(a, b); }
INLINE float atan2(float a, float b) { return atan2f(a, b); }

INLINE float floor(float a) { return floorf(a); }
INLINE float exp(float a) { return expf(a); }
INLINE float expm1(float a) { return expm1f(a); }
INLINE float log(float a) { return logf(a); }
INLINE float log1p(float a) { return log1pf(a); }
INLINE float sqrt(float a) { return sqrtf(a); }
INLINE float rsqrt(float a) { return rsqrtf(a); }
INLINE float sin(float a) { return sinf(a); }
INLINE float cos(float a) { return cosf(a); }
INLINE float tanh(float a) { return tanhf(a); }
INLINE float erf(float a) { return erff(a); }

/// A closed gate wins even against -infinity.
INLINE float gated(float a, float gate) { return gate == 0 ? 0 : a * gate; }
INLINE float relu(float a) { return a < 0 ? 0 : a; }
INLINE float sigmoid(float a) { return 1 / (1 + expf(-a)); }
INLINE float silu(float a) { return gated(a, sigmoid(a)); }
INLINE float gelu_erf(float a) { return gated(a, 0.5F * erfcf(-0.70710678F * a)); }
INLINE float gelu_tanh(float a) {
  return gated(a, sigmoid(1.59576912F * (a + 0.044715F * a * a * a)));
}

INLINE bool less(auto a, auto b) { return a < b; }
INLINE bool less_equal(auto a, auto b) { return a <= b; }
INLINE bool equal(auto a, auto b) { return a == b; }
INLINE bool not_equal(auto a, auto b) { return a != b; }
INLINE bool logical_and(bool a, bool b) { return a && b; }
INLINE bool logical_or(bool a, bool b) { return a || b; }
INLINE bool logical_not(bool a) { return !a; }
INLINE auto select(bool choice, auto a, auto b) { return choice ? a : b; }

}  // namespace scalar
