#include "targets/cpu/products/decoder.h"

#include <type_traits>

#include "targets/cpu/vector_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/products/decoder.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace einloom::cpu::HWY_NAMESPACE {
namespace {

using Byte = std::uint8_t;
using Half = std::uint16_t;
constexpr hn::Rebind<Half, decltype(floats)> halves;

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

HWY_INLINE Floats centered(Ints levels, int middle) {
  return hn::ConvertTo(floats, levels - hn::Set(ints, middle));
}

// The blocks, as they lie in a file. `at` gives a vector of values from a position that is a
// multiple of the lanes. Two positions share a byte of `low`, each with four bits.

struct Q4Block {
  static constexpr int size = 32;
  Half scale;
  Byte low[16];

  HWY_INLINE Floats at(int i) const {
    return splat_half(scale) * centered(bit_fields(low + i % 16, i / 16 * 4, 4), 8);
  }
};

struct Q5Block {
  static constexpr int size = 32;
  Half scale;
  Half high[2];
  Byte low[16];

  HWY_INLINE Floats at(int i) const {
    const Ints fifth = hn::Shr(hn::Set(ints, high[i / 16] << 4), hn::Iota(ints, i % 16));
    const Ints levels = bit_fields(low + i % 16, i / 16 * 4, 4) | (fifth & hn::Set(ints, 16));
    return splat_half(scale) * centered(levels, 16);
  }
};

struct Q8Block {
  static constexpr int size = 32;
  Half scale;
  std::int8_t levels[32];

  HWY_INLINE Floats at(int i) const {
    return splat_half(scale) * centered(load_bytes(levels + i), 0);
  }
};

/// Floats of 4 bits, doubled so that they are integers, and half of a power of two.
struct Fp4Block {
  static constexpr int size = 32;
  Byte exponent;
  Byte low[16];

  HWY_INLINE Floats at(int i) const {
    constexpr auto magnitudes = static_cast<std::int32_t>(0xC8643210);  // four bits for each
    const Ints code = bit_fields(low + i % 16, i / 16 * 4, 4);
    const Ints place = hn::ShiftLeft<2>(code & hn::Set(ints, 7));
    const Ints magnitude = hn::Shr(hn::Set(ints, magnitudes), place) & hn::Set(ints, 15);
    const Ints level = hn::IfThenElse(code > hn::Set(ints, 7), hn::Neg(magnitude), magnitude);
    const std::int32_t scale = exponent < 2 ? 0x200000 << exponent : (exponent - 1) << 23;
    return hn::BitCast(floats, hn::Set(ints, scale)) * centered(level, 0);
  }
};

/// A scale and a minimum for each 32 values of a block, as multiples of 6 bits of one of each.
struct Steps {
  Half scale, minimum;
  Byte packed[12];

  /// The product is exact, so fusing it with the subtraction changes no bit.
  HWY_INLINE Floats apply(int group, Ints levels) const {
    const auto multiple = [&](int which) HWY_ATTR {
      const Byte* six_bits = packed + 4 * which;
      if (group < 4) return splat(six_bits[group] & 63);
      return splat((packed[group + 4] >> 4 * which & 15) | six_bits[group - 4] >> 6 << 4);
    };
    return hn::MulSub(splat_half(scale) * multiple(0), centered(levels, 0),
                      splat_half(minimum) * multiple(1));
  }
};

HWY_INLINE Ints nibbles_by_32(const Byte* low, int i) {
  return bit_fields(low + i / 64 * 32 + i % 32, i / 32 % 2 * 4, 4);
}

struct Q4SuperBlock {
  static constexpr int size = 256;
  Steps steps;
  Byte low[128];

  HWY_INLINE Floats at(int i) const { return steps.apply(i / 32, nibbles_by_32(low, i)); }
};

struct Q5SuperBlock {
  static constexpr int size = 256;
  Steps steps;
  Byte high[32];
  Byte low[128];

  HWY_INLINE Floats at(int i) const {
    const Ints fifth = hn::ShiftLeft<4>(bit_fields(high + i % 32, i / 32, 1));
    return steps.apply(i / 32, nibbles_by_32(low, i) | fifth);
  }
};

struct Q6SuperBlock {
  static constexpr int size = 256;
  Byte low[128];
  Byte high[64];
  std::int8_t multiples[16];
  Half scale;

  HWY_INLINE Floats at(int i) const {
    const Ints four = bit_fields(low + i / 128 * 64 + i % 64, i / 64 % 2 * 4, 4);
    const Ints two = bit_fields(high + i / 128 * 32 + i % 32, i / 32 % 4 * 2, 2);
    const std::int8_t multiple = multiples[i / 16];
    return splat_half(scale) * splat(multiple) * centered(four | hn::ShiftLeft<4>(two), 32);
  }
};

template <class Block>
void decode_blocks(const void* blocks, float* HWY_RESTRICT values, std::int64_t count) {
  const auto* block = static_cast<const Block*>(blocks);
  for (; count > 0; count -= Block::size, values += Block::size, ++block) {
    HWY_UNROLL(32)
    for (int i = 0; i < Block::size; i += lanes) hn::StoreU(block->at(i), floats, values + i);
  }
}

template <class Narrow>
void decode_halves(const void* from, float* values, std::int64_t count) {
  const auto* bits = static_cast<const Half*>(from);
  for (std::int64_t i = 0; i < count; i += lanes) {
    const auto some =
        count - i >= lanes ? hn::LoadU(halves, bits + i) : hn::LoadN(halves, bits + i, count - i);
    store_some(widened<Narrow>(some), values + i, count - i);
  }
}

void copy_floats(const void* from, float* values, std::int64_t count) {
  for (std::int64_t i = 0; i < count; i += lanes)
    store_some(load_some(static_cast<const float*>(from) + i, count - i), values + i, count - i);
}

template <class Block>
QuantizedFormat format_of() {
  return {Block::size, sizeof(Block), decode_blocks<Block>};
}

QuantizedFormat format_named(const std::string& name) {
  if (name == "f32") return {1, sizeof(float), copy_floats};
  if (name == "f16") return {1, sizeof(Half), decode_halves<hwy::float16_t>};
  if (name == "bf16") return {1, sizeof(Half), decode_halves<hwy::bfloat16_t>};
  if (name == "q4_0") return format_of<Q4Block>();
  if (name == "q5_0") return format_of<Q5Block>();
  if (name == "q8_0") return format_of<Q8Block>();
  if (name == "mxfp4") return format_of<Fp4Block>();
  if (name == "q4_K") return format_of<Q4SuperBlock>();
  if (name == "q5_K") return format_of<Q5SuperBlock>();
  if (name == "q6_K") return format_of<Q6SuperBlock>();
  return quantized_format(name);
}

}  // namespace
}  // namespace einloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace einloom::cpu {

HWY_EXPORT(format_named);

QuantizedFormat fast_format(const std::string& name) {
  return HWY_DYNAMIC_DISPATCH(format_named)(name);
}

}  // namespace einloom::cpu
#endif
