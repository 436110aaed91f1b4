// A product of any size on one thread, in blocks that fit the cache.
#pragma once

#include "targets/cpu/products/division.h"
#include "targets/cpu/products/encoded_matrix.h"
#include "targets/cpu/products/int16_panel.h"
#include "targets/cpu/row_consumer.h"

namespace einloom::cpu {

/// `result[rows columns] = a[rows depth] b[depth columns]`. The result's rows are contiguous, and
/// the rows or the columns of `a`. Picked rows are contiguous.
struct ProductOperands {
  ConstMatrix a;
  EncodedMatrix b;
  Matrix result;
  std::int64_t rows = 0, columns = 0, depth = 0;
  PickedRows picked;
  bool accumulate = false;
  /// `thin_a[rows rank] thin_b[rank columns]` is added, in f32.
  ConstMatrix thin_a, thin_b;
  std::int64_t rank = 0;
};

/// For products with matrices like `b`, of `depth` by `columns`, or with some of their columns. An
/// element of the result has the same bits in whichever such product it is computed.
class BlockedProduct {
 public:
  /// `rows` is how many there usually are. It computes in 16-bit integers if it `may_round`, and if
  /// that is faster.
  BlockedProduct(const EncodedMatrix& b, std::int64_t rows, std::int64_t columns,
                 std::int64_t depth, bool may_round, std::int64_t rank = 0);

  ProductWork work(std::int64_t batch, std::int64_t rows, std::int64_t columns) const {
    return {batch, rows, columns, unit_, int16_ != nullptr ? 14 : 24, 24};
  }

  std::size_t scratch_bytes() const { return scratch_words_ * sizeof(float); }
  /// `scratch` starts on a cache line. `consumer` may be null.
  void run(const ProductOperands& operands, float* scratch, RowConsumer* consumer) const;

 private:
  class Passes;

  const Int16Kernels* int16_;
  std::int64_t unit_, strip_columns_;
  std::int64_t depth_, most_width_;  // of a block
  std::int64_t column_words_;        // of a strip
  std::int64_t band_rows_, most_band_rows_;
  std::int64_t scratch_words_ = 0;
  // Where these start in the scratch area.
  std::int64_t rounded_band_, rounded_lines_, staged_, thin_, strips_;
};

}  // namespace einloom::cpu
