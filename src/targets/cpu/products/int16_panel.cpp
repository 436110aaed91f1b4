// The kernel uses Winograd's inner product (1968), which is exact in integers:
//
//   a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
//
// The last two terms are the lines' corrections. Half of the multiplications become additions,
// which more of a processor's units can do. Of each 32 values of a line, the first 16 are the a0
// and the rest the a1.
#include "targets/cpu/products/int16_panel.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/products/int16_panel.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/products/int16_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace einloom::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX2

/// In assembly, or g++ reorders the sums and spills them.
HWY_INLINE Ints with_products(Ints sums, Shorts x, Shorts y) {
  auto raw = sums.raw;
  asm volatile("vpaddd %1, %0, %0" : "+x"(raw) : "x"(hn::WidenMulPairwiseAdd(ints, x, y).raw));
  return {raw};
}

/// To two rows that are still in the first-level cache. They may be the same one.
HWY_INLINE void add_thin(const ThinProduct& thin, std::int64_t first, std::int64_t second,
                         float* const (&rows)[2], std::int64_t columns) {
  Floats sums[2][unit_vectors];
  const auto for_each = [&](auto visit) HWY_ATTR __attribute__((always_inline)) {
    HWY_UNROLL(4)
    for (int v = 0; v < unit_vectors; ++v) {
      const std::int64_t left = std::max<std::int64_t>(columns - v * lanes, 0);
      visit(sums[0][v], 0, v * lanes, left);
      visit(sums[1][v], 1, v * lanes, left);
    }
  };
  for_each([&](Floats& sum, int r, std::int64_t at, std::int64_t left)
               HWY_ATTR { sum = load_some(rows[r] + at, left); });
  for (std::int64_t k = 0; k < thin.rank; ++k) {
    const Floats factors[2] = {splat(thin.a.at(first, k)), splat(thin.a.at(second, k))};
    for_each([&](Floats& sum, int r, std::int64_t at, std::int64_t /*left*/) HWY_ATTR {
      sum = hn::MulAdd(factors[r], hn::LoadU(floats, thin.strip + k * int16_unit + at), sum);
    });
  }
  for_each([&](Floats sum, int r, std::int64_t at, std::int64_t left)
               HWY_ATTR { store_some(sum, rows[r] + at, left); });
}

/// Two rows of the result stay in registers. The second adds its difference to the operands of the
/// first, which saves loading the strip again. A plain strip is whole, and has moderate steps.
template <bool is_plain>
void multiply_rows(ConstMatrix a, const float* strip, Matrix result, const Product& product,
                   const ThinProduct& thin) {
  const std::int64_t words = words_of_levels(product.depth);
  const float* steps = strip + words * int16_unit;
  const std::int64_t columns = is_plain ? int16_unit : product.columns;
  const bool accumulate = product.accumulate;
  for (std::int64_t top = 0; top < product.rows; top += 2) {
    const float* lines[2] = {a.row(top), a.row(top + 1)};
    float* rows[2];
    Ints sums[2][unit_vectors];
    HWY_UNROLL(2)
    for (int r = 0; r < 2; ++r) {
      const std::int64_t row = std::min(top + r, product.rows - 1);
      const std::int64_t* picked = product.picked.result;
      rows[r] = picked != nullptr ? result.data + picked[row] : result.row(row);
      __builtin_prefetch(rows[r]);
      __builtin_prefetch(rows[r] + int16_unit / 2);
      HWY_UNROLL(4)
      for (int v = 0; v < unit_vectors; ++v) {
        sums[r][v] = hn::BitCast(ints, load_words(steps + int16_unit + v * lanes)) +
                     hn::BitCast(ints, splat_word(lines[r] + words + 1));
      }
    }

    // Every turn fetches, if only the same line again, so that the loop's length can be predicted.
    Lookahead::Addresses ahead{reinterpret_cast<const std::byte*>(strip), 0, 1};
    if (product.lookahead != nullptr && !product.lookahead->empty())
      ahead = product.lookahead->take(words / 8);
    const std::byte* last_ahead = ahead.first + (ahead.count - 1) * ahead.step;
    // The gradients of padding, and of tokens without a loss, are rows of zeros.
    const std::int64_t end = lines[0][words] == 0 && lines[1][words] == 0 ? 0 : words;
    const float* b = strip;
    for (std::int64_t k = 0; k < end; k += 2 * lanes, b += 2 * lanes * int16_unit) {
      HWY_UNROLL(8)
      for (int i = 0; i < lanes; ++i) {
        if (i % 4 == 0) {
          __builtin_prefetch(ahead.first, 0, 2);
          ahead.first = std::min(ahead.first + ahead.step, last_ahead);
        }
        const Shorts a0 = splat_word(lines[0] + k + i), a1 = splat_word(lines[0] + k + lanes + i);
        const Shorts more0 = splat_word(lines[1] + k + i);
        const Shorts more1 = splat_word(lines[1] + k + lanes + i);
        HWY_UNROLL(4)
        for (int v = 0; v < unit_vectors; ++v) {
          const Shorts x = a0 + load_words(b + (lanes + i) * int16_unit + v * lanes);
          const Shorts y = a1 + load_words(b + i * int16_unit + v * lanes);
          sums[0][v] = with_products(sums[0][v], x, y);
          sums[1][v] = with_products(sums[1][v], x + more0, y + more1);
        }
      }
    }

    HWY_UNROLL(2)
    for (int r = 0; r < 2; ++r) {
      if (top + r >= product.rows) continue;
      const Floats row_step = splat(lines[r][words]);
      HWY_UNROLL(4)
      for (int v = 0; v < unit_vectors; ++v) {
        const std::int64_t left = columns - v * lanes;
        if (left <= 0) continue;
        // With the smaller step first, nothing overflows or vanishes unless the result does. Of a
        // NaN and a number, x86 takes the second, so one of the two keeps it.
        const Floats step = hn::LoadU(floats, steps + v * lanes);
        const Floats first = is_plain ? step : hn::Min(row_step, step);
        const Floats second = is_plain ? row_step : hn::Max(step, row_step);
        float* to = rows[r] + v * lanes;
        const Floats old = accumulate ? load_some(to, left) : splat(0);
        store_some(hn::MulAdd(hn::ConvertTo(floats, sums[r][v]) * first, second, old), to, left);
      }
    }
    if (thin.rank > 0) add_thin(thin, top, std::min(top + 1, product.rows - 1), rows, columns);
  }
}

void multiply_strip(ConstMatrix a, const float* strip, Matrix result, const Product& product,
                    const ThinProduct& thin) {
  const float* steps = strip + words_of_levels(product.depth) * int16_unit;
  bool is_plain = product.columns == int16_unit;
  for (int v = 0; v < unit_vectors; ++v) {
    const Floats step = hn::LoadU(floats, steps + v * lanes);
    is_plain &= hn::AllTrue(floats, hn::And(step > splat(0x1p-64F), step < splat(0x1p64F)));
  }
  (is_plain ? multiply_rows<true> : multiply_rows<false>)(a, strip, result, product, thin);
}

const Int16Kernels* choose_int16_kernels() {
  static constexpr Int16Kernels kernels{round_rows, round_columns, round_blocks, multiply_strip};
  return &kernels;
}

#else

const Int16Kernels* choose_int16_kernels() { return nullptr; }

#endif

}  // namespace
}  // namespace einloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace einloom::cpu {

HWY_EXPORT(choose_int16_kernels);

const Int16Kernels* int16_kernels() { return HWY_DYNAMIC_DISPATCH(choose_int16_kernels)(); }

}  // namespace einloom::cpu
#endif
