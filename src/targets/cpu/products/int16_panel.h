// Products in 16-bit integers, of matrices that fit the cache.
//
// Each row of `a` and each column of `b` is scaled and rounded, to levels below 2^14 and a squared
// length below 2^31. By Cauchy and Schwarz no sum of products can then overflow.
//
// Such a line is held in 32-bit words, which travel as floats: pairs of levels that are 8 apart,
// then the step between levels, and a correction for the kernel.
#pragma once

#include "targets/cpu/products/encoded_matrix.h"

namespace einloom::cpu {

/// The columns of a strip, and what the depth is padded to.
inline constexpr std::int64_t int16_unit = 32;

constexpr std::int64_t words_of_levels(std::int64_t depth) {
  return round_up(depth, int16_unit) / 2;
}
/// Of a whole line, in whole fours, which transpose fastest.
constexpr std::int64_t words_of_line(std::int64_t depth) { return words_of_levels(depth) + 4; }

/// The multiplications between two of the kernel's fetches from its `Lookahead`.
inline constexpr std::int64_t int16_products_of_a_turn = 32 * int16_unit;

/// `a[rows rank] strip[rank int16_unit]`, in f32.
struct ThinProduct {
  ConstMatrix a;
  const float* strip = nullptr;
  std::int64_t rank = 0;
};

struct Int16Kernels {
  /// Each of `count` rows of `from`, or those at the offsets `picked`, becomes a line in a row of
  /// `to`. Those of `a` are `paired`: the second of two holds its difference from the first.
  void (*round_rows)(ConstMatrix from, const std::int64_t* picked, std::int64_t count,
                     std::int64_t depth, Matrix to, bool paired);
  /// The columns of `from[depth int16_unit]` become the columns of a strip. Both are dense, and
  /// zeros pad the depth of `from`.
  void (*round_columns)(const float* from, std::int64_t depth, float* strip);
  /// The same for `b`, whose format can `unpack`. The depth is at most `UnpackedGroups::most`.
  void (*round_blocks)(const EncodedMatrix& b, std::int64_t depth, std::int64_t columns,
                       float* strip);
  /// As `multiply`, and adds `thin`. `a` has an even number of rows, of which the last may be left
  /// over.
  void (*multiply)(ConstMatrix a, const float* strip, Matrix result, const Product& product,
                   const ThinProduct& thin);
};

/// Null unless the processor's widest vectors are AVX2's. With AVX-512, f32 is as fast as these.
const Int16Kernels* int16_kernels();

}  // namespace einloom::cpu
