// Loops that are compiled for several widths of vector, of which the processor runs its widest.
// They need no library, since Highway is optional.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

namespace einloom::inspect {

/// How many doubles this processor's vectors hold: 2, 4 or 8.
inline int widest_lanes() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) return 8;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return 4;
#endif
  return 2;
}

#ifdef __x86_64__
template <class Work>
[[gnu::target("avx512dq,avx512vl,fma"), gnu::flatten]] void with_avx512(Work work) {
  work(std::integral_constant<int, 8>());
}

template <class Work>
[[gnu::target("avx2,fma"), gnu::flatten]] void with_avx2(Work work) {
  work(std::integral_constant<int, 4>());
}
#endif

/// Calls `work(lanes)` with `lanes` as a constant, and compiles all that it calls for such vectors.
template <class Work>
void with_vectors(Work work, [[maybe_unused]] int lanes = widest_lanes()) {
#ifdef __x86_64__
  if (lanes == 8) return with_avx512(work);
  if (lanes == 4) return with_avx2(work);
#endif
  work(std::integral_constant<int, 2>());
}

/// Sets each element to `of(its position)`. That should capture by value: a store might change what
/// a reference names, which keeps the loop from being vectorized.
template <class Function>
void assign_each(std::span<double> values, Function of) {
  with_vectors([=](auto /*lanes*/) {
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = of(i);
  });
}

template <class Function>
std::vector<double> tabulate(std::size_t count, Function of) {
  std::vector<double> values(count);
  assign_each(values, of);
  return values;
}

/// The largest magnitude, or 0. It is NaN if an element is.
inline double largest_magnitude(std::span<const double> values) {
  std::int64_t largest = 0;
  with_vectors([&](auto /*lanes*/) {
    // Magnitudes have the order of their bits, and only a maximum of integers is vectorized.
    std::int64_t bits = 0;
    for (const double x : values) bits = std::max(bits, std::bit_cast<std::int64_t>(x) & INT64_MAX);
    largest = bits;
  });
  return std::bit_cast<double>(largest);
}

inline bool all_finite(std::span<const double> values) {
  return std::isfinite(largest_magnitude(values));
}

}  // namespace einloom::inspect
