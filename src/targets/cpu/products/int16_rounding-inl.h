// Rounding floats to the lines of int16_panel.h.
// Included once for each instruction set, hence the guard that toggles.
#if defined(EINLOOM_INT16_ROUNDING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EINLOOM_INT16_ROUNDING_INL_H
#undef EINLOOM_INT16_ROUNDING_INL_H
#else
#define EINLOOM_INT16_ROUNDING_INL_H
#endif

#include <algorithm>
#include <cstring>
#include <limits>

#include "targets/cpu/products/int16_panel.h"
#include "targets/cpu/vector_math-inl.h"

#if HWY_TARGET == HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace einloom::cpu::HWY_NAMESPACE {

inline constexpr hn::ScalableTag<std::int16_t> shorts;
using Shorts = hn::Vec<decltype(shorts)>;

inline constexpr int unit_vectors = int16_unit / lanes;
/// Two levels add up within 16 bits.
inline constexpr float highest_level = 16380;
/// The squared length of a line, over that of this level. It stays under 2^31 after rounding.
inline constexpr float most_squares = 7.98F;

HWY_INLINE Shorts load_words(const float* from) {
  return hn::BitCast(shorts, hn::LoadU(floats, from));
}
HWY_INLINE Shorts splat_word(const float* word) { return hn::BitCast(shorts, splat(*word)); }
template <class V>
HWY_INLINE void store_words(V words, float* to) {
  hn::StoreU(hn::BitCast(floats, words), floats, to);
}

/// For a vector of lines: a level is `value * boost * inverse`, and stands for that many `step`s.
struct Scales {
  Floats boost, inverse, step;
};

/// Of a line in each lane.
struct Extent {
  Floats squares, largest;

  /// The square of the value that gets the highest level.
  HWY_INLINE Floats top_square() const {
    return larger(squares * splat(1 / most_squares), largest * largest);
  }
};

/// Collects values four vectors at a time.
class ExtentSums {
 public:
  HWY_INLINE ExtentSums()
      : sums_{splat(0), splat(0), splat(0), splat(0)}, largest_{splat(0), splat(0)} {}

  HWY_INLINE void add(const float* first, std::int64_t stride, Floats boost) {
    HWY_UNROLL(4)
    for (int i = 0; i < 4; ++i) {
      const Floats x = hn::LoadU(floats, first + i * stride) * boost;
      sums_[i] = hn::MulAdd(x, x, sums_[i]);
      largest_[i % 2] = hn::Max(largest_[i % 2], hn::Abs(x));
    }
  }

  HWY_INLINE Extent total() const {
    return {(sums_[0] + sums_[1]) + (sums_[2] + sums_[3]), hn::Max(largest_[0], largest_[1])};
  }

 private:
  Floats sums_[4], largest_[2];
};

/// `measure(boost)` gives the `Extent` of each line, times its boost.
template <class Measure>
HWY_INLINE Scales scales_of(Measure measure) {
  Floats squares = measure(splat(1)).top_square();
  const auto is_tiny = squares < splat(0x1p-100F);
  const auto is_huge = hn::Not(squares < splat(0x1p100F));
  if (hn::AllFalse(floats, hn::Or(is_tiny, is_huge))) {
    const Floats step = hn::Sqrt(squares) * splat(1 / highest_level);
    return {splat(1), splat(1) / step, step};
  }
  const Floats boost =
      hn::IfThenElse(is_tiny, splat(0x1p100F), hn::IfThenElse(is_huge, splat(0x1p-100F), splat(1)));
  squares = measure(boost).top_square();
  const auto is_zero = squares == splat(0);
  Floats step = hn::Sqrt(squares) * splat(1 / highest_level) / boost;
  // A subnormal step must not round down, least of all to 0.
  step += hn::IfThenZeroElse(is_zero, splat(std::numeric_limits<float>::denorm_min()));
  return {boost, hn::IfThenZeroElse(is_zero, splat(1) / (step * boost)),
          hn::IfThenElse(hn::IsFinite(squares), step, splat(NAN))};
}

HWY_INLINE Shorts levels_of(Floats low, Floats high, Floats boost, Floats inverse) {
  // Beside this number the unit in the last place is 1, so the sum's low bits are the level.
  const auto level = [&](Floats x) HWY_ATTR {
    return hn::BitCast(ints, hn::MulAdd(x * boost, inverse, splat(0x1.8p23F)));
  };
  return hn::OddEven(hn::BitCast(shorts, hn::ShiftLeft<16>(level(high))),
                     hn::BitCast(shorts, level(low)));
}

/// Calls `visit` with each `int16_unit` values of a row, the last of them padded with zeros.
template <class Visit>
HWY_INLINE void for_each_unit(const float* row, std::int64_t depth, Visit visit) {
  const float* end = row + depth / int16_unit * int16_unit;
  for (; row < end; row += int16_unit) visit(row);
  if (depth % int16_unit == 0) return;
  float padded[int16_unit] = {};
  std::memcpy(padded, row, depth % int16_unit * sizeof(float));
  visit(padded);
}

/// Each lane has a part of the row.
HWY_INLINE Extent extent_of(const float* row, std::int64_t depth, Floats boost) {
  ExtentSums sums;
  for_each_unit(row, depth, [&](const float* values) HWY_ATTR __attribute__((always_inline)) {
    sums.add(values, lanes, boost);
  });
  return sums.total();
}

/// Gives the correction.
template <bool is_second>
HWY_INLINE std::int32_t round_row(const float* row, std::int64_t depth, Floats boost,
                                  Floats inverse, float* words, const float* first_words) {
  Ints correction = hn::Zero(ints);
  for_each_unit(row, depth, [&](const float* values) HWY_ATTR __attribute__((always_inline)) {
    const auto at = [&](int v) HWY_ATTR { return hn::LoadU(floats, values + v * lanes); };
    const Shorts a0 = levels_of(at(0), at(1), boost, inverse);
    const Shorts a1 = levels_of(at(2), at(3), boost, inverse);
    correction -= hn::WidenMulPairwiseAdd(ints, a0, a1);
    store_words(is_second ? a0 - load_words(first_words) : a0, words);
    store_words(is_second ? a1 - load_words(first_words + lanes) : a1, words + lanes);
    words += 2 * lanes;
    first_words += 2 * lanes;
  });
  return hn::ReduceSum(ints, correction);
}

inline void round_rows(ConstMatrix from, const std::int64_t* picked, std::int64_t count,
                       std::int64_t depth, Matrix to, bool paired) {
  const auto row = [&](std::int64_t r) {
    return picked != nullptr ? from.data + picked[r] : from.row(r);
  };
  for (std::int64_t top = 0; top < count; top += lanes) {
    const std::int64_t some = std::min(lanes, count - top);
    float boosts[lanes], inverses[lanes], steps[lanes];
    const Scales scales = scales_of([&](Floats boost) HWY_ATTR {
      float squares[lanes], largest[lanes];
      hn::StoreU(boost, floats, boosts);
      for (int r = 0; r < lanes; ++r) {
        const Extent extent = r < some ? extent_of(row(top + r), depth, splat(boosts[r]))
                                       : Extent{splat(1), splat(0)};
        squares[r] = hn::ReduceSum(floats, extent.squares);
        largest[r] = hn::ReduceMax(floats, extent.largest);
      }
      return Extent{hn::LoadU(floats, squares), hn::LoadU(floats, largest)};
    });
    hn::StoreU(scales.inverse, floats, inverses);
    hn::StoreU(scales.step, floats, steps);
    for (int r = 0; r < some; ++r) {
      float* words = to.row(top + r);
      const Floats boost = splat(boosts[r]), inverse = splat(inverses[r]);
      const std::int32_t correction =
          paired && r % 2 == 1
              ? round_row<true>(row(top + r), depth, boost, inverse, words, words - to.row_stride)
              : round_row<false>(row(top + r), depth, boost, inverse, words, words);
      words[words_of_levels(depth)] = steps[r];
      std::memcpy(words + words_of_levels(depth) + 1, &correction, sizeof(correction));
    }
  }
}

inline void round_columns(const float* from, std::int64_t depth, float* strip) {
  depth = round_up(depth, int16_unit);
  for (int v = 0; v < unit_vectors; ++v, from += lanes, strip += lanes) {
    const auto at = [&](std::int64_t k)
                        HWY_ATTR { return hn::LoadU(floats, from + k * int16_unit); };
    const Scales scales = scales_of([&](Floats boost) HWY_ATTR {
      ExtentSums sums;
      for (std::int64_t k = 0; k < depth; k += 4)
        sums.add(from + k * int16_unit, int16_unit, boost);
      return sums.total();
    });
    Ints correction = hn::Zero(ints);
    for (std::int64_t top = 0; top < depth; top += int16_unit) {
      for (std::int64_t k = top; k < top + lanes; ++k) {
        const Shorts b0 = levels_of(at(k), at(k + lanes), scales.boost, scales.inverse);
        const Shorts b1 =
            levels_of(at(k + 2 * lanes), at(k + 3 * lanes), scales.boost, scales.inverse);
        correction -= hn::WidenMulPairwiseAdd(ints, b0, b1);
        store_words(b0, strip + (k - top / 2) * int16_unit);
        store_words(b1, strip + (k - top / 2 + lanes) * int16_unit);
      }
    }
    store_words(scales.step, strip + depth / 2 * int16_unit);
    store_words(correction, strip + (depth / 2 + 1) * int16_unit);
  }
}

}  // namespace einloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
