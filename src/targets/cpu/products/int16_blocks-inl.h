// Quantized blocks become a strip without ever being floats. Their scales bound their values, so
// these first get levels that fill 16 bits, and each column is then shortened to fit.
// Included once for each instruction set, hence the guard that toggles.
#if defined(EINLOOM_INT16_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EINLOOM_INT16_BLOCKS_INL_H
#undef EINLOOM_INT16_BLOCKS_INL_H
#else
#define EINLOOM_INT16_BLOCKS_INL_H
#endif

#include "targets/cpu/products/int16_rounding-inl.h"

#if HWY_TARGET == HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace einloom::cpu::HWY_NAMESPACE {

inline constexpr hn::ScalableTag<std::int8_t> signed_bytes;
/// The level of a bound. It leaves room for three roundings.
inline constexpr float level_of_bound = 32764;

/// Of the eight groups from `place`, as bits, which compare as the floats do and keep a NaN.
HWY_INLINE Ints bounds_at(const UnpackedGroups& groups, std::int64_t place) {
  const auto of_half = [&](int half) HWY_ATTR {
    return hn::BitCast(
        ints, hn::MulAdd(hn::Abs(hn::LoadU(floats, groups.scales[half] + place)), splat(128),
                         hn::Abs(hn::LoadU(floats, groups.offsets[half] + place))));
  };
  return hn::Max(of_half(0), of_half(1));
}

/// The scales and offsets of eight groups in the low halves of words, and of eight in the high.
struct WordScales {
  Shorts scales, offsets;

  HWY_INLINE WordScales(const UnpackedGroups& groups, int half, std::int64_t low, std::int64_t high,
                        Floats inverse)
      : scales(levels_of(hn::LoadU(floats, groups.scales[half] + low),
                         hn::LoadU(floats, groups.scales[half] + high), splat(128), inverse)),
        offsets(levels_of(hn::LoadU(floats, groups.offsets[half] + low),
                          hn::LoadU(floats, groups.offsets[half] + high), splat(1), inverse)) {}
};

/// Each group is a step along the depth.
inline void interleave_groups(const UnpackedGroups& groups, std::int64_t depth, Floats inverse,
                              float* strip) {
  const auto to_high_bytes =
      hn::BitCast(signed_bytes, hn::ShiftLeft<8>(hn::Iota(shorts, 0)) | hn::Set(shorts, 0x80));
  for (std::int64_t top = 0; top < depth; top += 2 * lanes) {
    for (int half = 0; half < 2; ++half) {
      float scales[lanes], offsets[lanes];
      const WordScales words(groups, half, top, top + lanes, inverse);
      store_words(words.scales, scales);
      store_words(words.offsets, offsets);
      HWY_UNROLL(8)
      for (int k = 0; k < lanes; ++k) {
        const auto low = hn::LoadDup128(signed_bytes, groups.levels[top + k] + 16 * half);
        const auto high = hn::LoadDup128(signed_bytes, groups.levels[top + lanes + k] + 16 * half);
        const auto put = [&](auto pairs, int v) HWY_ATTR {
          const Shorts levels = hn::BitCast(shorts, hn::TableLookupBytesOr0(pairs, to_high_bytes));
          store_words(hn::MulFixedPoint15(levels, splat_word(scales + k)) + splat_word(offsets + k),
                      strip + (top / 2 + k) * int16_unit + v * lanes);
        };
        put(hn::InterleaveLower(signed_bytes, low, high), 2 * half);
        put(hn::InterleaveUpper(signed_bytes, low, high), 2 * half + 1);
      }
    }
  }
}

/// Each of the eight groups from `place` is part of a column, and they go to `to`.
HWY_INLINE void transpose_groups(const UnpackedGroups& groups, std::int64_t place, Floats inverse,
                                 float* to) {
  // Four bytes then hold two words, the first in their high bytes.
  const auto order =
      hn::Dup128VecFromValues(signed_bytes, 1, 0, 9, 8, 3, 2, 11, 10, 5, 4, 13, 12, 7, 6, 15, 14);
  for (int half = 0; half < 2; ++half, to += lanes * int16_unit) {
    const WordScales words(groups, half, place, place, inverse);
    const auto column = [&](int i) HWY_ATTR {
      const hn::Half<decltype(signed_bytes)> run;
      const auto both =
          hn::Combine(signed_bytes, hn::LoadU(run, groups.levels[place + i + 4] + 16 * half),
                      hn::LoadU(run, groups.levels[place + i] + 16 * half));
      return hn::BitCast(ints, hn::TableLookupBytes(both, order));
    };
    const auto put = [&](int pair, Ints four_bytes) HWY_ATTR {
      const Shorts both = hn::BitCast(shorts, four_bytes);
      store_words(hn::MulFixedPoint15(both & hn::Set(shorts, -256), words.scales) + words.offsets,
                  to + 2 * pair * int16_unit);
      store_words(hn::MulFixedPoint15(hn::ShiftLeft<8>(both), words.scales) + words.offsets,
                  to + (2 * pair + 1) * int16_unit);
    };
    for_each_transposed(column(0), column(1), column(2), column(3), put);
  }
}

/// Scales down the columns that a vector of `strip` has, and ends their lines.
HWY_INLINE void shorten_columns(float* strip, std::int64_t words, Floats bound) {
  Floats squares[4] = {splat(0), splat(0), splat(0), splat(0)};
  for (std::int64_t k = 0; k < words; k += 4) {
    HWY_UNROLL(4)
    for (int i = 0; i < 4; ++i) {
      const Shorts x = load_words(strip + (k + i) * int16_unit);
      squares[i] += hn::ConvertTo(floats, hn::WidenMulPairwiseAdd(ints, x, x));
    }
  }
  const Extent extent{(squares[0] + squares[1]) + (squares[2] + squares[3]), splat(0x1p15F)};
  // In 15 bits after the point.
  const Floats factor = hn::Floor(splat(0x1p15F * highest_level) / hn::Sqrt(extent.top_square()));
  const Shorts factors = levels_of(factor, factor, splat(1), splat(1));

  Ints correction = hn::Zero(ints);
  for (float* top = strip; top < strip + words * int16_unit; top += 2 * lanes * int16_unit) {
    HWY_UNROLL(8)
    for (int k = 0; k < lanes; ++k) {
      float *first = top + k * int16_unit, *second = first + lanes * int16_unit;
      const Shorts b0 = hn::MulFixedPoint15(load_words(first), factors);
      const Shorts b1 = hn::MulFixedPoint15(load_words(second), factors);
      correction -= hn::WidenMulPairwiseAdd(ints, b0, b1);
      store_words(b0, first);
      store_words(b1, second);
    }
  }
  const Floats step = bound * splat(0x1p15F / level_of_bound) / factor;
  store_words(hn::IfThenElse(hn::IsFinite(bound), step, splat(NAN)), strip + words * int16_unit);
  store_words(correction, strip + (words + 1) * int16_unit);
}

inline void round_blocks(const EncodedMatrix& b, std::int64_t depth, std::int64_t columns,
                         float* strip) {
  const std::int64_t padded = round_up(depth, int16_unit);
  UnpackedGroups groups;
  if (depth < padded || columns < int16_unit) groups = {};
  if (b.lies_along_depth) {
    for (std::int64_t top = 0; top < depth; top += group_values)
      b.format->unpack(b.from(top, 0).lines, columns, int16_unit * b.lines.stride, groups, top);
  } else {
    constexpr std::int64_t past_the_next_group = 128;
    b.format->unpack(b.lines, depth, past_the_next_group, groups, 0);
  }

  Floats bounds[unit_vectors];
  Ints of_all = hn::Zero(ints);
  for (int v = 0; v < unit_vectors; ++v) {
    Ints bits = hn::BitCast(ints, splat(0x1p-112F));  // whose inverse is still finite
    for (std::int64_t top = 0; top < padded; top += int16_unit)
      bits = hn::Max(bits, bounds_at(groups, top + v * lanes));
    bounds[v] = hn::BitCast(floats, bits);
    of_all = hn::Max(of_all, bits);
  }
  if (b.lies_along_depth) {
    for (int v = 0; v < unit_vectors; ++v) {
      const Floats inverse = splat(level_of_bound) / bounds[v];
      for (std::int64_t top = 0; top < depth; top += int16_unit)
        transpose_groups(groups, top + v * lanes, inverse,
                         strip + top / 2 * int16_unit + v * lanes);
    }
  } else {
    for (Floats& bound : bounds) bound = hn::BitCast(floats, hn::MaxOfLanes(ints, of_all));
    interleave_groups(groups, padded, splat(level_of_bound) / bounds[0], strip);
  }
  for (int v = 0; v < unit_vectors; ++v) shorten_columns(strip + v * lanes, padded / 2, bounds[v]);
}

}  // namespace einloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
