// Products of matrices that fit the cache.
#pragma once

#include "base/shape.h"
#include "targets/cpu/lookahead.h"
#include "targets/cpu/vector_targets.h"

namespace einloom::cpu {

template <class T>
struct Strided {
  T* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;

  T* row(std::int64_t index) const { return data + index * row_stride; }
  T& at(std::int64_t line, std::int64_t column) const { return row(line)[column * column_stride]; }
  Strided from_row(std::int64_t index) const { return {row(index), row_stride, column_stride}; }
  Strided from_column(std::int64_t index) const {
    return {data + index * column_stride, row_stride, column_stride};
  }
  Strided transposed() const { return {data, column_stride, row_stride}; }
  operator Strided<const T>() const { return {data, row_stride, column_stride}; }
};

using Matrix = Strided<float>;
using ConstMatrix = Strided<const float>;

/// The row stride of a panel: a matrix whose contiguous rows can be read in whole vectors. An odd
/// number of cache lines spreads a column over all sets of the cache.
constexpr std::int64_t panel_stride(std::int64_t columns) {
  return (divide_up(columns, widest_vector) | 1) * widest_vector;
}

/// The widest panel that `multiply` goes through in one pass.
inline constexpr std::int64_t strip_columns = 4 * widest_vector;

/// The multiplications in a turn of `multiply` on such a panel, at its widest vectors.
inline constexpr std::int64_t products_of_a_turn = 2 * 6 * strip_columns;

/// Copies `source`, whose rows or columns are contiguous, into the panel `to`, and pads its rows
/// with zeros.
void pack(ConstMatrix source, std::int64_t rows, std::int64_t columns, Matrix to);

/// Copies, or adds, a matrix with contiguous rows to another, of which nothing else is touched.
void put_rows(ConstMatrix source, std::int64_t rows, std::int64_t columns, Matrix to, bool adds);

inline void request(Lookahead& lookahead, ConstMatrix matrix, std::int64_t rows,
                    std::int64_t columns) {
  constexpr std::int64_t bytes = sizeof(float);
  if (matrix.column_stride == 1) {
    lookahead.request(matrix.data, columns * bytes, rows, matrix.row_stride * bytes);
  } else {
    lookahead.request(matrix.data, rows * bytes, columns, matrix.column_stride * bytes);
  }
}

/// Which rows of `a` and of the result take part in a product, by their offsets in floats. Null
/// for all the rows, in order.
struct PickedRows {
  const std::int64_t *a = nullptr, *result = nullptr;
};

struct Product {
  std::int64_t rows = 0, columns = 0, depth = 0;
  bool accumulate = false;  // adds to the result instead of replacing it
  Lookahead* lookahead = nullptr;
  PickedRows picked;
  /// With picked rows of `a`, the offsets of its columns within a row, if they are uneven.
  const std::int64_t* picked_columns = nullptr;
};

/// `result[rows columns] = a[rows depth] panel[depth columns]`. The result's rows are contiguous.
void multiply(ConstMatrix a, ConstMatrix panel, Matrix result, Product product);

}  // namespace einloom::cpu
