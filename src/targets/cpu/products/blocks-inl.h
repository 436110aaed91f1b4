// ggml's quantized blocks, as they lie in a file. `at` gives a vector of the values of one group of
// 32, from a position `i` that is a multiple of the lanes.
// Compiled once for each instruction set, hence the guard that toggles.
#if defined(EINLOOM_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EINLOOM_BLOCKS_INL_H
#undef EINLOOM_BLOCKS_INL_H
#else
#define EINLOOM_BLOCKS_INL_H
#endif

#include <type_traits>

#include "targets/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace einloom::cpu::HWY_NAMESPACE {

using Byte = std::uint8_t;
using Half = std::uint16_t;
inline constexpr hn::Rebind<Half, decltype(floats)> halves;

template <class Narrow>
HWY_INLINE Floats widened(hn::Vec<decltype(halves)> bits) {
  if constexpr (HWY_TARGET > HWY_AVX2 && std::is_same_v<Narrow, hwy::float16_t>)
    return decode_f16(hn::PromoteTo(ints, bits));
  return hn::PromoteTo(floats, hn::BitCast(hn::Rebind<Narrow, decltype(floats)>(), bits));
}

HWY_INLINE Floats splat_half(Half bits) { return widened<hwy::float16_t>(hn::Set(halves, bits)); }

template <class T>
HWY_INLINE Ints load_bytes(const T* from) {
  return hn::PromoteTo(ints, hn::LoadU(hn::Rebind<T, decltype(ints)>(), from));
}

/// `width` bits of each of the bytes at `from`, starting at bit `first`.
HWY_INLINE Ints bit_fields(const Byte* from, int first, int width) {
  return hn::ShiftRightSame(load_bytes(from), first) & hn::Set(ints, (1 << width) - 1);
}

/// Field `index` of a list of fields of `width` bits, which divides 8.
HWY_INLINE int packed_field(const Byte* fields, unsigned index, unsigned width) {
  return fields[index * width / 8] >> index * width % 8 & ((1 << width) - 1);
}

HWY_INLINE Floats centered(Ints levels, int middle) {
  return hn::ConvertTo(floats, levels - hn::Set(ints, middle));
}

/// Positions that are 16 apart share a byte, each with four bits.
HWY_INLINE Ints nibbles_by_16(const Byte* low, int i) {
  return bit_fields(low + i % 16, i / 16 * 4, 4);
}

/// Two groups share 32 bytes.
HWY_INLINE Ints nibbles_by_32(const Byte* low, unsigned group, int i) {
  return bit_fields(low + group / 2 * 32 + i, group % 2 * 4, 4);
}

/// Four groups share 32 bytes.
HWY_INLINE Ints two_bits_by_32(const Byte* bits, unsigned group, int i) {
  return bit_fields(bits + group / 4 * 32 + i, group % 4 * 2, 2);
}

/// The bits of a group, in their order, each as 0 or 16.
HWY_INLINE Ints fifth_bits(const Half* bits, int i) {
  return hn::Shr(hn::Set(ints, bits[i / 16] << 4), hn::Iota(ints, i % 16)) & hn::Set(ints, 16);
}

// Where a format adds a minimum to a product, that is exact, so fusing the two changes no bit.

struct Q1Block {
  static constexpr int size = 128;
  Half scale;
  Half signs[8];

  HWY_INLINE Floats at(unsigned group, int i) const {
    return splat_half(scale) * centered(hn::ShiftRight<3>(fifth_bits(signs + 2 * group, i)), 1);
  }
};

struct Q4Block {
  static constexpr int size = 32;
  Half scale;
  Byte low[16];

  HWY_INLINE Floats at(unsigned /*group*/, int i) const {
    return splat_half(scale) * centered(nibbles_by_16(low, i), 8);
  }
};

struct Q4BlockWithMinimum {
  static constexpr int size = 32;
  Half scale, minimum;
  Byte low[16];

  HWY_INLINE Floats at(unsigned /*group*/, int i) const {
    return hn::MulAdd(splat_half(scale), centered(nibbles_by_16(low, i), 0), splat_half(minimum));
  }
};

struct Q5Block {
  static constexpr int size = 32;
  Half scale;
  Half high[2];
  Byte low[16];

  HWY_INLINE Floats at(unsigned /*group*/, int i) const {
    return splat_half(scale) * centered(nibbles_by_16(low, i) | fifth_bits(high, i), 16);
  }
};

struct Q5BlockWithMinimum {
  static constexpr int size = 32;
  Half scale, minimum;
  Half high[2];
  Byte low[16];

  HWY_INLINE Floats at(unsigned /*group*/, int i) const {
    const Ints levels = nibbles_by_16(low, i) | fifth_bits(high, i);
    return hn::MulAdd(splat_half(scale), centered(levels, 0), splat_half(minimum));
  }
};

struct Q8Block {
  static constexpr int size = 32;
  Half scale;
  std::int8_t levels[32];

  HWY_INLINE Floats at(unsigned /*group*/, int i) const {
    return splat_half(scale) * centered(load_bytes(levels + i), 0);
  }
};

/// Floats of 4 bits, doubled so that they are integers, and half of a power of two.
struct Fp4Block {
  static constexpr int size = 32;
  Byte exponent;
  Byte low[16];

  HWY_INLINE Floats at(unsigned /*group*/, int i) const {
    constexpr auto magnitudes = static_cast<std::int32_t>(0xC8643210);  // four bits for each
    const Ints code = nibbles_by_16(low, i);
    const Ints place = hn::ShiftLeft<2>(code & hn::Set(ints, 7));
    const Ints magnitude = hn::Shr(hn::Set(ints, magnitudes), place) & hn::Set(ints, 15);
    const Ints level = hn::IfThenElse(code > hn::Set(ints, 7), hn::Neg(magnitude), magnitude);
    const std::int32_t scale = exponent < 2 ? 0x200000 << exponent : (exponent - 1) << 23;
    return hn::BitCast(floats, hn::Set(ints, scale)) * centered(level, 0);
  }
};

struct Q2SuperBlock {
  static constexpr int size = 256;
  Byte multiples[16];  // of the scale and the minimum, for each 16 values
  Byte levels[64];
  Half scale, minimum;

  HWY_INLINE Floats at(unsigned group, int i) const {
    const int both = multiples[2 * group + i / 16];
    return hn::MulSub(splat_half(scale) * splat(both & 15),
                      centered(two_bits_by_32(levels, group, i), 0),
                      splat_half(minimum) * splat(both >> 4));
  }
};

struct Q3SuperBlock {
  static constexpr int size = 256;
  Byte high[32];
  Byte low[64];
  Byte low_multiples[8], high_multiples[4];  // of the scale, for each 16 values
  Half scale;

  HWY_INLINE Floats at(unsigned group, int i) const {
    const unsigned run = 2 * group + i / 16;
    const int multiple = packed_field(low_multiples + run % 8, run / 8, 4) |
                         packed_field(high_multiples + run % 4, run / 4, 2) << 4;
    const Ints third = hn::ShiftLeft<2>(bit_fields(high + i, group, 1));
    return splat_half(scale) * splat(multiple - 32) *
           centered(two_bits_by_32(low, group, i) | third, 4);
  }
};

/// A scale and a minimum for each group of a block, as multiples of 6 bits of one of each.
struct Steps {
  Half scale, minimum;
  Byte packed[12];

  HWY_INLINE Floats apply(unsigned group, Ints levels) const {
    const auto multiple = [&](int which) HWY_ATTR __attribute__((always_inline)) {
      const int first = packed[4 * which + group % 4];
      const int second = (packed[8 + group % 4] >> 4 * which & 15) | first >> 6 << 4;
      return splat(group < 4 ? first & 63 : second);
    };
    return hn::MulSub(splat_half(scale) * multiple(0), centered(levels, 0),
                      splat_half(minimum) * multiple(1));
  }
};

struct Q4SuperBlock {
  static constexpr int size = 256;
  Steps steps;
  Byte low[128];

  HWY_INLINE Floats at(unsigned group, int i) const {
    return steps.apply(group, nibbles_by_32(low, group, i));
  }
};

struct Q5SuperBlock {
  static constexpr int size = 256;
  Steps steps;
  Byte high[32];
  Byte low[128];

  HWY_INLINE Floats at(unsigned group, int i) const {
    const Ints fifth = hn::ShiftLeft<4>(bit_fields(high + i, group, 1));
    return steps.apply(group, nibbles_by_32(low, group, i) | fifth);
  }
};

struct Q6SuperBlock {
  static constexpr int size = 256;
  Byte low[128];
  Byte high[64];
  std::int8_t multiples[16];
  Half scale;

  HWY_INLINE Floats at(unsigned group, int i) const {
    const Ints four = bit_fields(low + group / 4 * 64 + group % 2 * 32 + i, group / 2 % 2 * 4, 4);
    const Ints two = hn::ShiftLeft<4>(two_bits_by_32(high, group, i));
    const std::int8_t multiple = multiples[2 * group + i / 16];
    return splat_half(scale) * splat(multiple) * centered(four | two, 32);
  }
};

/// Each byte is a fraction, whose digits in base 3 are the levels.
struct Ternary1Block {
  static constexpr int size = 256;
  Byte wide[32], narrow[16];  // five digits each
  Half last[2];               // four bytes of four digits
  Half scale;

  HWY_INLINE Floats at(unsigned group, int i) const {
    static constexpr Byte powers[] = {1, 3, 9, 27, 81};
    static constexpr Byte last_powers[] = {1, 1, 1, 1, 3, 3, 3, 3, 9, 9, 9, 9, 27, 27, 27, 27};
    const unsigned run = 2 * group + i / 16;
    Ints shifted;
    if (run < 10) {
      shifted = load_bytes(wide + i) * hn::Set(ints, powers[group]);
    } else if (run < 15) {
      shifted = load_bytes(narrow + i % 16) * hn::Set(ints, powers[run - 10]);
    } else {
      const Ints place = hn::ShiftLeft<3>(hn::Iota(ints, 0) & hn::Set(ints, 3));
      const Ints bytes = hn::Shr(hn::Set(ints, last[0] | last[1] << 16), place);
      shifted = (bytes & hn::Set(ints, 255)) * load_bytes(last_powers + i % 16);
    }
    const Ints fraction = shifted & hn::Set(ints, 255);
    return splat_half(scale) * centered(hn::ShiftRight<8>(fraction + fraction + fraction), 1);
  }
};

struct Ternary2Block {
  static constexpr int size = 256;
  Byte levels[64];
  Half scale;

  HWY_INLINE Floats at(unsigned group, int i) const {
    return splat_half(scale) * centered(two_bits_by_32(levels, group, i), 1);
  }
};

}  // namespace einloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
