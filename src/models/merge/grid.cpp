#include "models/merge/grid.h"

#include <algorithm>
#include <map>

namespace einloom::models {
namespace {

constexpr int mask_of(const Grid::Field& field) { return (1 << field.bits) - 1; }

}  // namespace

const Grid* Grid::of(ggml_type type) {
  static const std::vector<Grid> grids = {
      {GGML_TYPE_Q4_0, {2, 4, 16}, {}},
      {GGML_TYPE_Q4_1, {4, 4, 16}, {}},
      {GGML_TYPE_Q5_0, {6, 4, 16}, {2, 1, 1}},
      {GGML_TYPE_Q5_1, {8, 4, 16}, {4, 1, 1}},
      {GGML_TYPE_Q8_0, {2, 8, 1}, {}},
      {GGML_TYPE_Q2_K, {16, 2, 32}, {}},
      {GGML_TYPE_Q3_K, {32, 2, 32}, {0, 1, 32}},
      {GGML_TYPE_Q4_K, {16, 4, 32}, {}},
      {GGML_TYPE_Q5_K, {48, 4, 32}, {16, 1, 32}},
      {GGML_TYPE_Q6_K, {0, 4, 64}, {128, 2, 32}},
      {GGML_TYPE_IQ4_NL, {2, 4, 16}, {}},
      {GGML_TYPE_IQ4_XS, {8, 4, 16}, {}},
      {GGML_TYPE_MXFP4, {1, 4, 16}, {}},
  };
  const auto found = std::ranges::find(grids, type, &Grid::type_);
  return found == grids.end() ? nullptr : &*found;
}

Grid::Grid(ggml_type type, Field low, Field high)
    : type_(type),
      block_weights_(ggml_blck_size(type)),
      block_bytes_(ggml_type_size(type)),
      low_(low),
      high_(high) {
  const auto place = [](const Field& field, int weight) {
    if (field.bits == 0) return Place{};
    const int in_byte = 8 / field.bits, run = weight / field.run;
    return Place{
        static_cast<std::uint16_t>(field.offset + run / in_byte * field.run + weight % field.run),
        static_cast<std::uint8_t>(run % in_byte * field.bits)};
  };
  std::vector<float> values(block_weights_);
  for (int weight = 0; weight < block_weights_; ++weight) {
    low_places_.push_back(place(low, weight));
    high_places_.push_back(place(high, weight));
    values[weight] = static_cast<float>(weight % 16 - 8);
  }

  std::vector<std::byte> block(block_bytes_);
  ggml_quantize_chunk(type, values.data(), block.data(), 0, 1, block_weights_, nullptr);
  std::map<float, std::vector<int>> codes_by_value;
  for (int code = 0; code < 1 << (low.bits + high.bits); ++code) {
    if (type == GGML_TYPE_Q8_0 && code == 0x80) continue;  // ggml's kernels cannot negate -128
    decode_with(code, block, values);
    codes_by_value[values.front()].push_back(code);
  }
  const float least = codes_by_value.begin()->first, most = codes_by_value.rbegin()->first;
  for (const auto& [value, codes] : codes_by_value) {
    for (const int code : codes) indices_[code] = levels_.size();
    codes_.push_back(codes.front());
    levels_.push_back((value - least) / (most - least));
  }
}

void Grid::decode_with(int code, std::vector<std::byte>& blocks, std::span<float> values) const {
  for (const auto& [field, bits] : {std::pair(low_, code), {high_, code >> low_.bits}}) {
    if (field.bits == 0) continue;
    const auto repeated = static_cast<std::byte>((bits & mask_of(field)) * (255 / mask_of(field)));
    for (std::size_t block = 0; block < blocks.size(); block += block_bytes_)
      std::fill_n(&blocks[block + field.offset], block_weights_ * field.bits / 8, repeated);
  }
  ggml_get_type_traits(type_)->to_float(blocks.data(), values.data(), std::ssize(values));
}

void Grid::read(std::span<const std::byte> blocks, std::span<float> ranges,
                std::span<std::uint8_t> indices) const {
  std::vector<std::byte> copy(blocks.begin(), blocks.end());
  std::vector<float> origins(ranges.size());
  decode_with(codes_.front(), copy, origins);
  decode_with(codes_.back(), copy, ranges);
  for (std::size_t i = 0; i < ranges.size(); ++i) ranges[i] -= origins[i];

  std::uint8_t* index = indices.data();
  for (; !blocks.empty(); blocks = blocks.subspan(block_bytes_)) {
    const auto bits = [&](const Field& field, Place place) {
      return (std::to_integer<int>(blocks[place.byte]) >> place.shift) & mask_of(field);
    };
    for (std::int64_t i = 0; i < block_weights_; ++i)
      *index++ = indices_[bits(low_, low_places_[i]) | bits(high_, high_places_[i]) << low_.bits];
  }
}

void Grid::set_index(std::span<std::byte> blocks, std::int64_t weight, int index) const {
  const auto set = [&](const Field& field, Place place, int bits) {
    std::byte& byte = blocks[weight / block_weights_ * block_bytes_ + place.byte];
    byte &= ~static_cast<std::byte>(mask_of(field) << place.shift);
    byte |= static_cast<std::byte>((bits & mask_of(field)) << place.shift);
  };
  set(low_, low_places_[weight % block_weights_], codes_[index]);
  set(high_, high_places_[weight % block_weights_], codes_[index] >> low_.bits);
}

}  // namespace einloom::models
