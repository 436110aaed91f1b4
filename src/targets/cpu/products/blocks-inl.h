// ggml's quantized blocks, as they lie in a file. Their values come in groups of 32.
//
// In most, each half of a group has 16 `codes` of some `bits`, and a value is `scale_of(half) *
// (code - zero)`, plus `minimum_of(half)` if there is one. The others have `at`, which gives a
// vector of a group's values from a position `i` that is a multiple of the lanes.
// Compiled once for each instruction set, hence the guard that toggles.
#if defined(EINLOOM_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EINLOOM_BLOCKS_INL_H
#undef EINLOOM_BLOCKS_INL_H
#else
#define EINLOOM_BLOCKS_INL_H
#endif

#include <bit>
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
HWY_INLINE float to_float(Half bits) { return hn::GetLane(splat_half(bits)); }

template <class T>
HWY_INLINE Ints load_bytes(const T* from) {
  return hn::PromoteTo(ints, hn::LoadU(hn::Rebind<T, decltype(ints)>(), from));
}

/// Field `index` of a list of fields of `width` bits, which divides 8.
HWY_INLINE int packed_field(const Byte* fields, unsigned index, unsigned width) {
  return fields[index * width / 8] >> index * width % 8 & ((1 << width) - 1);
}

HWY_INLINE Floats centered(Ints levels, int middle) {
  return hn::ConvertTo(floats, levels - hn::Set(ints, middle));
}

inline constexpr hn::Full128<Byte> sixteen_bytes;
using Codes = hn::Vec<decltype(sixteen_bytes)>;

template <class Block>
concept HasCodes = requires { Block::bits; };
template <class Block>
concept HasMinimum = requires { &Block::minimum_of; };

/// No bit may leave its byte. Processors shift only wider lanes.
template <int places>
HWY_INLINE Codes moved_up(Codes codes) {
  return hn::BitCast(sixteen_bytes, hn::ShiftLeft<places>(hn::BitCast(hn::Full128<Half>(), codes)));
}

/// `width` bits of each of the bytes at `from`, starting at bit `first`.
HWY_INLINE Codes bit_fields(const Byte* from, int first, int width) {
  const auto pairs = hn::BitCast(hn::Full128<Half>(), hn::LoadU(sixteen_bytes, from));
  return hn::BitCast(sixteen_bytes, hn::ShiftRightSame(pairs, first)) &
         hn::Set(sixteen_bytes, (1 << width) - 1);
}

/// The halves of a group share 16 bytes.
HWY_INLINE Codes nibbles_by_16(const Byte* low, int half) { return bit_fields(low, half * 4, 4); }

/// Two groups share 32 bytes.
HWY_INLINE Codes nibbles_by_32(const Byte* low, unsigned group, int half) {
  return bit_fields(low + group / 2 * 32 + half * 16, group % 2 * 4, 4);
}

/// Four groups share 32 bytes.
HWY_INLINE Codes two_bits_by_32(const Byte* bits, unsigned group, int half) {
  return bit_fields(bits + group / 4 * 32 + half * 16, group % 4 * 2, 2);
}

/// Each bit as 0 or `one`.
HWY_INLINE Codes single_bits(Half bits, Byte one) {
  return hn::IfThenElseZero(hn::Dup128MaskFromMaskBits(sixteen_bytes, bits),
                            hn::Set(sixteen_bytes, one));
}

HWY_INLINE Codes codes_of_signed(hn::Vec<hn::Full128<std::int8_t>> levels) {
  return hn::BitCast(sixteen_bytes, levels) ^ hn::Set(sixteen_bytes, 128);
}

/// As `at`, for either kind of block.
template <class Block>
HWY_INLINE Floats values_at(const Block& block, unsigned group, int i) {
  if constexpr (HasCodes<Block>) {
    const Codes levels = block.codes(group, i / 16) - hn::Set(sixteen_bytes, Block::zero);
    const auto mine = hn::ResizeBitCast(hn::Rebind<std::int8_t, decltype(ints)>(),
                                        hn::SlideDownLanes(sixteen_bytes, levels, i % 16));
    const Floats level = hn::ConvertTo(floats, hn::PromoteTo(ints, mine));
    const Floats scale = splat(block.scale_of(group, i / 16));
    // The product is exact, so fusing it with the sum changes no bit.
    if constexpr (HasMinimum<Block>)
      return hn::MulAdd(scale, level, splat(block.minimum_of(group, i / 16)));
    return scale * level;
  } else {
    return block.at(group, i);
  }
}

struct Q1Block {
  static constexpr int size = 128, bits = 2, zero = 1;
  Half scale;
  Half signs[8];

  HWY_INLINE Codes codes(unsigned group, int half) const {
    return single_bits(signs[2 * group + half], 2);
  }
  HWY_INLINE float scale_of(unsigned /*group*/, int /*half*/) const { return to_float(scale); }
};

struct Q4Block {
  static constexpr int size = 32, bits = 4, zero = 8;
  Half scale;
  Byte low[16];

  HWY_INLINE Codes codes(unsigned /*group*/, int half) const { return nibbles_by_16(low, half); }
  HWY_INLINE float scale_of(unsigned /*group*/, int /*half*/) const { return to_float(scale); }
};

struct Q4BlockWithMinimum {
  static constexpr int size = 32, bits = 4, zero = 0;
  Half scale, minimum;
  Byte low[16];

  HWY_INLINE Codes codes(unsigned /*group*/, int half) const { return nibbles_by_16(low, half); }
  HWY_INLINE float scale_of(unsigned /*group*/, int /*half*/) const { return to_float(scale); }
  HWY_INLINE float minimum_of(unsigned /*group*/, int /*half*/) const { return to_float(minimum); }
};

struct Q5Block {
  static constexpr int size = 32, bits = 5, zero = 16;
  Half scale;
  Half high[2];
  Byte low[16];

  HWY_INLINE Codes codes(unsigned /*group*/, int half) const {
    return nibbles_by_16(low, half) | single_bits(high[half], 16);
  }
  HWY_INLINE float scale_of(unsigned /*group*/, int /*half*/) const { return to_float(scale); }
};

struct Q5BlockWithMinimum {
  static constexpr int size = 32, bits = 5, zero = 0;
  Half scale, minimum;
  Half high[2];
  Byte low[16];

  HWY_INLINE Codes codes(unsigned /*group*/, int half) const {
    return nibbles_by_16(low, half) | single_bits(high[half], 16);
  }
  HWY_INLINE float scale_of(unsigned /*group*/, int /*half*/) const { return to_float(scale); }
  HWY_INLINE float minimum_of(unsigned /*group*/, int /*half*/) const { return to_float(minimum); }
};

struct Q8Block {
  static constexpr int size = 32, bits = 8, zero = 128;
  Half scale;
  std::int8_t levels[32];

  HWY_INLINE Codes codes(unsigned /*group*/, int half) const {
    return codes_of_signed(hn::LoadU(hn::Full128<std::int8_t>(), levels + 16 * half));
  }
  HWY_INLINE float scale_of(unsigned /*group*/, int /*half*/) const { return to_float(scale); }
};

/// Floats of 4 bits, doubled so that they are integers, and half of a power of two.
struct Fp4Block {
  static constexpr int size = 32, bits = 5, zero = 16;
  Byte exponent;
  Byte low[16];

  HWY_INLINE Codes codes(unsigned /*group*/, int half) const {
    const auto levels = hn::Dup128VecFromValues(hn::Full128<std::int8_t>(), 0, 1, 2, 3, 4, 6, 8, 12,
                                                0, -1, -2, -3, -4, -6, -8, -12);
    return hn::TableLookupBytes(hn::BitCast(sixteen_bytes, levels) + hn::Set(sixteen_bytes, zero),
                                nibbles_by_16(low, half));
  }
  HWY_INLINE float scale_of(unsigned /*group*/, int /*half*/) const {
    return std::bit_cast<float>(exponent < 2 ? 0x200000 << exponent : (exponent - 1) << 23);
  }
};

struct Q2SuperBlock {
  static constexpr int size = 256, bits = 2, zero = 0;
  Byte multiples[16];  // of the scale and the minimum, for each 16 values
  Byte levels[64];
  Half scale, minimum;

  HWY_INLINE Codes codes(unsigned group, int half) const {
    return two_bits_by_32(levels, group, half);
  }
  HWY_INLINE float scale_of(unsigned group, int half) const {
    return to_float(scale) * static_cast<float>(multiples[2 * group + half] & 15);
  }
  HWY_INLINE float minimum_of(unsigned group, int half) const {
    return -to_float(minimum) * static_cast<float>(multiples[2 * group + half] >> 4);
  }
};

struct Q3SuperBlock {
  static constexpr int size = 256, bits = 3, zero = 4;
  Byte high[32];
  Byte low[64];
  Byte low_multiples[8], high_multiples[4];  // of the scale, for each 16 values
  Half scale;

  HWY_INLINE Codes codes(unsigned group, int half) const {
    return two_bits_by_32(low, group, half) | moved_up<2>(bit_fields(high + 16 * half, group, 1));
  }
  HWY_INLINE float scale_of(unsigned group, int half) const {
    const unsigned run = 2 * group + half;
    const int multiple = packed_field(low_multiples + run % 8, run / 8, 4) |
                         packed_field(high_multiples + run % 4, run / 4, 2) << 4;
    return to_float(scale) * static_cast<float>(multiple - 32);
  }
};

/// A scale and a minimum for each group of a block, as multiples of 6 bits of one of each.
struct Steps {
  static constexpr int size = 256, zero = 0;
  Half scale, minimum;
  Byte packed[12];

  HWY_INLINE float multiple(unsigned group, int which) const {
    const int first = packed[4 * which + group % 4];
    const int second = (packed[8 + group % 4] >> 4 * which & 15) | first >> 6 << 4;
    return static_cast<float>(group < 4 ? first & 63 : second);
  }
  HWY_INLINE float scale_of(unsigned group, int /*half*/) const {
    return to_float(scale) * multiple(group, 0);
  }
  HWY_INLINE float minimum_of(unsigned group, int /*half*/) const {
    return -to_float(minimum) * multiple(group, 1);
  }
};

struct Q4SuperBlock : Steps {
  static constexpr int bits = 4;
  Byte low[128];

  HWY_INLINE Codes codes(unsigned group, int half) const { return nibbles_by_32(low, group, half); }
};

struct Q5SuperBlock : Steps {
  static constexpr int bits = 5;
  Byte high[32];
  Byte low[128];

  HWY_INLINE Codes codes(unsigned group, int half) const {
    return nibbles_by_32(low, group, half) | moved_up<4>(bit_fields(high + 16 * half, group, 1));
  }
};

struct Q6SuperBlock {
  static constexpr int size = 256, bits = 6, zero = 32;
  Byte low[128];
  Byte high[64];
  std::int8_t multiples[16];
  Half scale;

  HWY_INLINE Codes codes(unsigned group, int half) const {
    return bit_fields(low + group / 4 * 64 + group % 2 * 32 + 16 * half, group / 2 % 2 * 4, 4) |
           moved_up<4>(two_bits_by_32(high, group, half));
  }
  HWY_INLINE float scale_of(unsigned group, int half) const {
    return to_float(scale) * static_cast<float>(multiples[2 * group + half]);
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
  static constexpr int size = 256, bits = 2, zero = 1;
  Byte levels[64];
  Half scale;

  HWY_INLINE Codes codes(unsigned group, int half) const {
    return two_bits_by_32(levels, group, half);
  }
  HWY_INLINE float scale_of(unsigned /*group*/, int /*half*/) const { return to_float(scale); }
};

}  // namespace einloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
