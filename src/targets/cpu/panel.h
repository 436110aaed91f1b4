// Products of matrices that fit the cache, for which a call of oneDNN costs too much.
#pragma once

#include "base/shape.h"
#include "targets/cpu/vector_targets.h"

namespace einloom::cpu {

template <class T>
struct Strided {
  T* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;

  T* row(std::int64_t index) const { return data + index * row_stride; }
  Strided from_row(std::int64_t index) const { return {row(index), row_stride, column_stride}; }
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

/// Copies `source` into the panel `to`, and pads its rows with zeros.
void pack(ConstMatrix source, std::int64_t rows, std::int64_t columns, Matrix to);

struct Product {
  std::int64_t rows = 0, columns = 0, depth = 0;
  bool accumulate = false;  // adds to the result instead of replacing it
};

/// `result[rows columns] = a[rows depth] panel[depth columns]`. The result's rows are contiguous.
void multiply(ConstMatrix a, ConstMatrix panel, Matrix result, Product product);

}  // namespace einloom::cpu
