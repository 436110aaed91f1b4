// The blocks of ggml's IQ formats, whose codes pick entries of a table. The tables are read from
// ggml's own decoder: `showing` is a block whose first values are one entry, times `unit`.
// Compiled once for each instruction set, hence the guard that toggles.
#if defined(EINLOOM_CODEBOOK_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EINLOOM_CODEBOOK_BLOCKS_INL_H
#undef EINLOOM_CODEBOOK_BLOCKS_INL_H
#else
#define EINLOOM_CODEBOOK_BLOCKS_INL_H
#endif

#include <cstring>

#include "targets/cpu/products/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace einloom::cpu::HWY_NAMESPACE {

inline constexpr Half half_one = 0x3C00;

template <class Block>
inline std::int8_t codebook[Block::entries][Block::entry_values];

/// Each of `low` picks one of 16 levels.
template <class Block>
HWY_INLINE Codes codes_picked(const Byte* low, int half) {
  const auto table = hn::LoadU(hn::Full128<std::int8_t>(), &codebook<Block>[0][0]);
  return hn::TableLookupBytes(codes_of_signed(table), nibbles_by_16(low, half));
}

struct Iq4Block {
  static constexpr int size = 32, bits = 8, zero = 128, entries = 16, entry_values = 1;
  static constexpr float unit = 1;
  Half scale = half_one;
  Byte low[16] = {};

  static Iq4Block showing(int entry) { return {.low = {static_cast<Byte>(entry)}}; }
  HWY_INLINE Codes codes(unsigned /*group*/, int half) const {
    return codes_picked<Iq4Block>(low, half);
  }
  HWY_INLINE float scale_of(unsigned /*group*/, int /*half*/) const { return to_float(scale); }
};

struct Iq4SuperBlock {
  static constexpr int size = 256, bits = 8, zero = 128, entries = 16, entry_values = 1;
  static constexpr float unit = -32;
  Half scale = half_one;
  Byte high_multiples[2] = {}, low_multiples[4] = {};
  Byte low[128] = {};

  static Iq4SuperBlock showing(int entry) { return {.low = {static_cast<Byte>(entry)}}; }
  HWY_INLINE Codes codes(unsigned group, int half) const {
    return codes_picked<Iq4SuperBlock>(low + 16 * group, half);
  }
  HWY_INLINE float scale_of(unsigned group, int /*half*/) const {
    const int multiple =
        packed_field(low_multiples, group, 4) | packed_field(high_multiples, group, 2) << 4;
    return to_float(scale) * static_cast<float>(multiple - 32);
  }
};

/// The values of a group from position `i`, where `code(n)` picks the group's nth entry.
template <class Block, class Code>
HWY_INLINE Floats entries_picked(int i, Code code) {
  constexpr int width = Block::entry_values;
  if constexpr (lanes <= width) {
    return centered(load_bytes(codebook<Block>[code(i / width)] + i % width), 0);
  } else {
    std::int8_t values[lanes];
    HWY_UNROLL(4)
    for (int n = 0; n < lanes / width; ++n)
      std::memcpy(values + n * width, codebook<Block>[code(i / width + n)], width);
    return centered(load_bytes(values), 0);
  }
}

/// Negates the values from position `i` of a group whose bits are set.
HWY_INLINE Floats with_signs(Floats values, std::uint32_t signs, int i) {
  const Ints at_the_top = hn::Shl(hn::Set(ints, static_cast<std::int32_t>(signs)),
                                  hn::Set(ints, 31 - i) - hn::Iota(ints, 0));
  return hn::CopySignToAbs(splat(1), hn::BitCast(floats, at_the_top)) * values;
}

/// Each byte holds seven signs. The eighth makes their number even.
HWY_INLINE std::uint32_t with_parity(std::uint32_t sevens) {
  std::uint32_t parity = sevens ^ (sevens << 4 & 0xF0F0F0F0);
  parity ^= parity << 2 & 0xC0C0C0C0;
  return sevens | ((parity ^ parity << 1) & 0x80808080);
}

/// Of four fields of seven bits.
HWY_INLINE std::uint32_t unpacked_signs(std::uint32_t fields) {
  return with_parity((fields & 0x7F) | (fields << 1 & 0x7F00) | (fields << 2 & 0x7F0000) |
                     (fields << 3 & 0x7F000000));
}

HWY_INLINE std::uint32_t load_word(const Byte* from) {
  std::uint32_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  return word;
}

/// The scale of a run of values is an odd multiple of the block's.
HWY_INLINE Floats odd_multiple(Half scale, unsigned code, float unit) {
  return splat_half(scale) * splat(unit) * splat(static_cast<int>(2 * code + 1));
}

struct Iq2XxsBlock {
  static constexpr int size = 256, entries = 256, entry_values = 8;
  static constexpr float unit = 0.125;
  Half scale = half_one;
  struct {
    Byte codes[4], signs_and_multiple[4];
  } groups[8] = {};

  static Iq2XxsBlock showing(int entry) { return {.groups = {{{static_cast<Byte>(entry)}}}}; }
  HWY_INLINE Floats at(unsigned group, int i) const {
    const std::uint32_t word = load_word(groups[group].signs_and_multiple);
    const auto code = [&](int n) { return groups[group].codes[n]; };
    return with_signs(odd_multiple(scale, word >> 28, unit) * entries_picked<Iq2XxsBlock>(i, code),
                      unpacked_signs(word), i);
  }
};

struct Iq2XsBlock {
  static constexpr int size = 256, entries = 512, entry_values = 8;
  static constexpr float unit = 0.125;
  Half scale = half_one;
  Half codes_and_signs[8][4] = {};
  Byte multiples[8] = {};

  static Iq2XsBlock showing(int entry) { return {.codes_and_signs = {{static_cast<Half>(entry)}}}; }
  HWY_INLINE Floats at(unsigned group, int i) const {
    const Half* both = codes_and_signs[group];
    const std::uint32_t sevens =
        both[0] >> 9 | both[1] >> 9 << 8 | both[2] >> 9 << 16 | both[3] >> 9 << 24;
    const auto code = [&](int n) { return both[n] & 511; };
    const Floats step = odd_multiple(scale, packed_field(multiples + group, i / 16, 4), unit);
    return with_signs(step * entries_picked<Iq2XsBlock>(i, code), with_parity(sevens), i);
  }
};

struct Iq2SBlock {
  static constexpr int size = 256, entries = 1024, entry_values = 8;
  static constexpr float unit = 0.125;
  Half scale = half_one;
  Byte low[8][4] = {}, signs[8][4] = {}, high[8] = {}, multiples[8] = {};

  static Iq2SBlock showing(int entry) {
    return {.low = {{static_cast<Byte>(entry)}}, .high = {static_cast<Byte>(entry >> 8)}};
  }
  HWY_INLINE Floats at(unsigned group, int i) const {
    const auto code = [&](int n) { return low[group][n] | (high[group] >> 2 * n & 3) << 8; };
    const Floats step = odd_multiple(scale, packed_field(multiples + group, i / 16, 4), unit);
    return with_signs(step * entries_picked<Iq2SBlock>(i, code), load_word(signs[group]), i);
  }
};

struct Iq3XxsBlock {
  static constexpr int size = 256, entries = 256, entry_values = 4;
  static constexpr float unit = 0.25;
  Half scale = half_one;
  Byte codes[8][8] = {}, signs_and_multiple[8][4] = {};

  static Iq3XxsBlock showing(int entry) { return {.codes = {{static_cast<Byte>(entry)}}}; }
  HWY_INLINE Floats at(unsigned group, int i) const {
    const std::uint32_t word = load_word(signs_and_multiple[group]);
    const auto code = [&](int n) { return codes[group][n]; };
    return with_signs(odd_multiple(scale, word >> 28, unit) * entries_picked<Iq3XxsBlock>(i, code),
                      unpacked_signs(word), i);
  }
};

struct Iq3SBlock {
  static constexpr int size = 256, entries = 512, entry_values = 4;
  static constexpr float unit = 1;
  Half scale = half_one;
  Byte low[8][8] = {}, high[8] = {}, signs[8][4] = {}, multiples[4] = {};

  static Iq3SBlock showing(int entry) {
    return {.low = {{static_cast<Byte>(entry)}}, .high = {static_cast<Byte>(entry >> 8)}};
  }
  HWY_INLINE Floats at(unsigned group, int i) const {
    const auto code = [&](int n) { return low[group][n] | (high[group] >> n & 1) << 8; };
    const Floats step = odd_multiple(scale, packed_field(multiples, group, 4), unit);
    return with_signs(step * entries_picked<Iq3SBlock>(i, code), load_word(signs[group]), i);
  }
};

/// The entries of the formats of one bit are moved up or down by this.
inline constexpr float entry_shift = 0.125;

struct Iq1SBlock {
  static constexpr int size = 256, entries = 2048, entry_values = 8;
  static constexpr float unit = 1;
  Half scale = half_one;
  Byte low[8][4] = {};
  Half rest[8] = {};  // three more bits of each code, a multiple, and the shift's sign

  static Iq1SBlock showing(int entry) {
    return {.low = {{static_cast<Byte>(entry)}}, .rest = {static_cast<Half>(entry >> 8)}};
  }
  HWY_INLINE Floats at(unsigned group, int i) const {
    const auto code = [&](int n) { return low[group][n] | (rest[group] >> 3 * n & 7) << 8; };
    const Floats shift = splat(entry_shift) * splat(1 - 2 * (rest[group] >> 15));
    return odd_multiple(scale, rest[group] >> 12 & 7, unit) *
           (entries_picked<Iq1SBlock>(i, code) + shift);
  }
};

struct Iq1MBlock {
  static constexpr int size = 256, entries = 2048, entry_values = 8;
  static constexpr float unit = 1;
  Byte low[8][4] = {};
  Half rest[8] = {};  // for each code, three more bits and the shift's sign
  Half multiples[4] = {0, 0, 0xC000, 0x3000};  // four of three bits each, and a part of the scale

  static Iq1MBlock showing(int entry) {
    return {.low = {{static_cast<Byte>(entry)}}, .rest = {static_cast<Half>(entry >> 8)}};
  }
  HWY_INLINE Floats at(unsigned group, int i) const {
    const Half scale = multiples[0] >> 12 | multiples[1] >> 12 << 4 | multiples[2] >> 12 << 8 |
                       multiples[3] >> 12 << 12;
    const auto code = [&](int n) { return low[group][n] | (rest[group] >> 4 * n & 7) << 8; };
    const Ints entry = hn::ShiftRight<3>(hn::Iota(ints, i));
    const Ints sign =
        hn::Shl(hn::Set(ints, rest[group]), hn::Set(ints, 28) - hn::ShiftLeft<2>(entry));
    const Floats shift = hn::CopySignToAbs(splat(entry_shift), hn::BitCast(floats, sign));
    return odd_multiple(scale, multiples[group / 2] >> (group % 2 * 6 + i / 16 * 3) & 7, unit) *
           (entries_picked<Iq1MBlock>(i, code) + shift);
  }
};

}  // namespace einloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
