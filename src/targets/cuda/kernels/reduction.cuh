// Merging values, within a thread and across the threads of a block. The order is always the same.
#pragma once

#include "elements.cuh"

enum class Combine { sum, product, min, max, replace };

template <Combine combine, class T>
INLINE T combined(T old, T fresh) {
  if constexpr (combine == Combine::sum)
    return scalar::add(old, fresh);
  else if constexpr (combine == Combine::product)
    return scalar::multiply(old, fresh);
  else if constexpr (combine == Combine::min)
    return scalar::minimum(old, fresh);
  else if constexpr (combine == Combine::max)
    return scalar::maximum(old, fresh);
  else
    return fresh;
}

INLINE unsigned bits_of(int x) { return x; }
INLINE float like(float /*type*/, unsigned bits) { return from_bits(bits); }
INLINE int like(int /*type*/, unsigned bits) { return bits; }

INLINE unsigned* mailboxes() {
  __shared__ unsigned one_for_each_thread[1024];
  return one_for_each_thread;
}

/// Merges the values of the threads that lie `step` apart within each run of `span` threads, and
/// gives all of them the result. Both are powers of two. The whole block must call it.
template <Combine combine, int step, int span, class T>
INLINE T across(T value) {
  constexpr int warp = 32;
#pragma unroll
  for (int mask = step; mask < span && mask < warp; mask *= 2)
    value = combined<combine>(value, like(value, shuffle_xor(bits_of(value), mask)));
  if constexpr (span > warp && span > step) {
    constexpr int gap = step > warp ? step : warp;
    __syncthreads();
    mailboxes()[threadIdx.x] = bits_of(value);
    __syncthreads();
    const unsigned* first = mailboxes() + threadIdx.x / span * span + threadIdx.x % gap;
    value = like(value, *first);
#pragma unroll
    for (int other = gap; other < span; other += gap)
      value = combined<combine>(value, like(value, first[other]));
  }
  return value;
}
