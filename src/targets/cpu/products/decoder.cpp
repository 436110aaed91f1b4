#include "targets/cpu/products/decoder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>

#include "base/error.h"
#include "targets/cpu/vector_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/products/decoder.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/products/codebook_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace einloom::cpu::HWY_NAMESPACE {
namespace {

constexpr std::int64_t largest_block = 256;

template <class Block>
HWY_INLINE void decode_group(const Block* HWY_RESTRICT block, unsigned group,
                             float* HWY_RESTRICT values) {
  Floats decoded[group_values / lanes];  // stored last, so that their common work is done once
  HWY_UNROLL(8)
  for (int i = 0; i < group_values; i += lanes) decoded[i / lanes] = values_at(*block, group, i);
  HWY_UNROLL(8)
  for (int i = 0; i < group_values; i += lanes) hn::StoreU(decoded[i / lanes], floats, values + i);
}

template <class Block>
HWY_NOINLINE void decode_groups(EncodedLines from, std::int64_t lines, std::int64_t count,
                                Matrix to) {
  constexpr unsigned groups = Block::size / group_values;
  const std::uint64_t begin = from.first / group_values, end = begin + count / group_values;
  for (std::int64_t line = 0; line < lines; ++line) {
    const auto* blocks = reinterpret_cast<const Block*>(from.data + line * from.stride);
    float* values = to.row(line);
    for (std::uint64_t group = begin; group < end; ++group, values += group_values)
      decode_group(blocks + group / groups, group % groups, values);
  }
}

template <HasCodes Block>
void unpack_groups(const EncodedLines& from, std::int64_t lines, std::int64_t ahead,
                   UnpackedGroups& HWY_RESTRICT to, std::int64_t place) {
  constexpr int middle = 1 << (Block::bits - 1), spare_bits = 8 - Block::bits;
  const auto first = static_cast<std::uint64_t>(from.first);
  const unsigned group = first % Block::size / group_values;
  const std::byte* bytes = from.data + first / Block::size * sizeof(Block);
  ahead += group * sizeof(Block) * group_values / Block::size;
  for (const std::int64_t end = place + lines; place < end; ++place, bytes += from.stride) {
    const Block& block = *reinterpret_cast<const Block*>(bytes);
    __builtin_prefetch(bytes + ahead, 0, 2);
    HWY_UNROLL(2)
    for (int half = 0; half < 2; ++half) {
      const float scale = block.scale_of(group, half);
      float offset = middle == Block::zero ? 0 : scale * (middle - Block::zero);
      if constexpr (HasMinimum<Block>) offset += block.minimum_of(group, half);
      to.scales[half][place] = scale / (1 << spare_bits);
      to.offsets[half][place] = offset;
      hn::StoreU(moved_up<spare_bits>(block.codes(group, half)) ^ hn::Set(sixteen_bytes, 128),
                 sixteen_bytes, reinterpret_cast<Byte*>(to.levels[place]) + 16 * half);
    }
  }
}

template <class Stored>
void decode_values(EncodedLines from, std::int64_t lines, std::int64_t count, Matrix to) {
  for (std::int64_t line = 0; line < lines; ++line) {
    const std::byte* bytes = from.data + line * from.stride + from.first * sizeof(Stored);
    for (std::int64_t i = 0; i < count; i += lanes) {
      Floats values;
      if constexpr (std::is_same_v<Stored, float>) {
        values = load_some(reinterpret_cast<const float*>(bytes) + i, count - i);
      } else {
        const Half* bits = reinterpret_cast<const Half*>(bytes) + i;
        values = widened<Stored>(count - i >= lanes ? hn::LoadU(halves, bits)
                                                    : hn::LoadN(halves, bits, count - i));
      }
      store_some(values, to.row(line) + i, count - i);
    }
  }
}

/// ggml's decoder takes only whole blocks.
void decode_with_ggml(const QuantizedFormat& format, EncodedLines from, std::int64_t lines,
                      std::int64_t count, Matrix to) {
  std::array<float, largest_block> block;
  for (std::int64_t line = 0; line < lines; ++line) {
    for (std::int64_t done = 0; done < count;) {
      const std::int64_t index = (from.first + done) / format.block_values;
      const std::int64_t skipped = (from.first + done) % format.block_values;
      format.decode(from.data + line * from.stride + index * format.block_bytes, block.data(),
                    format.block_values);
      const std::int64_t taken = std::min(format.block_values - skipped, count - done);
      std::copy_n(block.begin() + skipped, taken, to.row(line) + done);
      done += taken;
    }
  }
}

using LineDecoder = void (*)(EncodedLines, std::int64_t, std::int64_t, Matrix);

template <LineDecoder decoder>
void decode_run(const void* blocks, float* values, std::int64_t count) {
  decoder({static_cast<const std::byte*>(blocks)}, 1, count, {values});
}

template <LineDecoder decoder>
void decode_part(const QuantizedFormat& /*format*/, EncodedLines from, std::int64_t lines,
                 std::int64_t count, Matrix to) {
  decoder(from, lines, count, to);
}

template <LineDecoder decoder>
FastFormat format_with(std::int64_t values, std::size_t bytes) {
  return {{values, bytes, decode_run<decoder>}, decode_part<decoder>};
}

template <class Block>
void read_codebook(const QuantizedFormat& of_ggml) {
  ensure(of_ggml.block_bytes == sizeof(Block), "a block of ggml has changed its size");
  std::array<float, Block::size> values;
  for (int entry = 0; entry < Block::entries; ++entry) {
    const Block block = Block::showing(entry);
    of_ggml.decode(&block, values.data(), Block::size);
    for (int i = 0; i < Block::entry_values; ++i)
      codebook<Block>[entry][i] = static_cast<std::int8_t>(std::lround(values[i] / Block::unit));
  }
}

template <class Block>
FastFormat format_of(const std::string& name) {
  if constexpr (requires { Block::entries; }) {
    static std::once_flag once;
    std::call_once(once, read_codebook<Block>, quantized_format(name));
  }
  FastFormat format = format_with<decode_groups<Block>>(Block::size, sizeof(Block));
  if constexpr (HasCodes<Block>) format.unpack = unpack_groups<Block>;
  return format;
}

FastFormat format_named(const std::string& name) {
  if (name == "f32") return format_with<decode_values<float>>(1, sizeof(float));
  if (name == "f16") return format_with<decode_values<hwy::float16_t>>(1, sizeof(Half));
  if (name == "bf16") return format_with<decode_values<hwy::bfloat16_t>>(1, sizeof(Half));
  if (name == "q1_0") return format_of<Q1Block>(name);
  if (name == "q4_0") return format_of<Q4Block>(name);
  if (name == "q4_1") return format_of<Q4BlockWithMinimum>(name);
  if (name == "q5_0") return format_of<Q5Block>(name);
  if (name == "q5_1") return format_of<Q5BlockWithMinimum>(name);
  if (name == "q8_0") return format_of<Q8Block>(name);
  if (name == "mxfp4") return format_of<Fp4Block>(name);
  if (name == "q2_K") return format_of<Q2SuperBlock>(name);
  if (name == "q3_K") return format_of<Q3SuperBlock>(name);
  if (name == "q4_K") return format_of<Q4SuperBlock>(name);
  if (name == "q5_K") return format_of<Q5SuperBlock>(name);
  if (name == "q6_K") return format_of<Q6SuperBlock>(name);
  if (name == "tq1_0") return format_of<Ternary1Block>(name);
  if (name == "tq2_0") return format_of<Ternary2Block>(name);
  if (name == "iq1_s") return format_of<Iq1SBlock>(name);
  if (name == "iq1_m") return format_of<Iq1MBlock>(name);
  if (name == "iq2_xxs") return format_of<Iq2XxsBlock>(name);
  if (name == "iq2_xs") return format_of<Iq2XsBlock>(name);
  if (name == "iq2_s") return format_of<Iq2SBlock>(name);
  if (name == "iq3_xxs") return format_of<Iq3XxsBlock>(name);
  if (name == "iq3_s") return format_of<Iq3SBlock>(name);
  if (name == "iq4_nl") return format_of<Iq4Block>(name);
  if (name == "iq4_xs") return format_of<Iq4SuperBlock>(name);
  const QuantizedFormat format = quantized_format(name);
  ensure(format.block_values <= largest_block, "ggml has a larger block than any before");
  return {format, decode_with_ggml};
}

}  // namespace
}  // namespace einloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace einloom::cpu {

HWY_EXPORT(format_named);

FastFormat fast_format(const std::string& name) { return HWY_DYNAMIC_DISPATCH(format_named)(name); }

}  // namespace einloom::cpu
#endif
