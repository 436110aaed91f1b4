// Products of small matrices in shared memory. Each warp of a block computes 16 rows of a result.
#pragma once

#include "reduction.cuh"

constexpr int padded(int width) { return (width + 7) / 8 * 8; }

/// The first of the two rows in which this thread holds results. The other is 8 below.
INLINE int own_row() { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4; }
/// Four neighbouring threads share their rows.
INLINE int own_quarter() { return threadIdx.x % 4; }

/// This thread's part of a result, in the layout of `multiply_tf32`.
template <int width>
struct Fragment {
  static constexpr int pieces = padded(width) / 8;

  /// Calls `visit(element, which of the two rows, column)`.
  INLINE void for_each(auto visit) {
#pragma unroll
    for (int piece = 0; piece < pieces; ++piece) {
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(at[piece][i], i / 2, 8 * piece + 2 * own_quarter() + i % 2);
    }
  }

  INLINE void multiply_by(const Fragment& other, float scale) {
#pragma unroll
    for (int i = 0; i < 4 * pieces; ++i) at[i / 4][i % 4] *= other.at[i / 4][i % 4] * scale;
  }

  /// Writes the first `count` rows.
  template <class T>
  INLINE void write(T* first, long long row_stride, int count) {
    for_each([&](float x, int half, int column) {
      const int row = own_row() + 8 * half;
      if (row < count && column < width) first[row * row_stride + column] = T(x);
    });
  }

  float at[pieces][4] = {};
};

/// A matrix in shared memory, with zeros beyond its data. The block has two threads for each row.
template <int rows, int width, bool tf32>
struct Tile {
  // The 4 more spread the rows that a warp reads over all banks.
  static constexpr int stride = padded(width) + 4;

  /// Takes its place from `free`.
  INLINE explicit Tile(float*& free) : data(free) { free += rows * stride; }

  INLINE void set(int row, int column, float x) {
    data[row * stride + column] = tf32 ? rounded_to_tf32(x) : x;
  }
  template <bool transposed>
  INLINE float get(int row, int column) const {
    return transposed ? data[column * stride + row] : data[row * stride + column];
  }

  /// Sets each element to `value(row, column)`. Neighbouring threads take neighbours in a row, or
  /// else in a column. A barrier must follow.
  template <bool along_rows>
  INLINE void fill(auto value) {
#pragma unroll 16
    for (int pass = 0; pass < padded(width) / 2; ++pass) {
      const int i = pass * 2 * rows + threadIdx.x;
      const int row = along_rows ? i / padded(width) : i % rows;
      const int column = along_rows ? i % padded(width) : i / rows;
      set(row, column, value(row, column));
    }
  }

  /// Fills it with up to `count` rows.
  INLINE void read(const auto* first, long long row_stride, int count) {
    fill<true>([&](int row, int column) {
      return row < count && column < width ? +first[row * row_stride + column] : 0.0F;
    });
  }

  /// Sets the rows of this warp, for this warp alone to read.
  INLINE void keep(Fragment<width>& fragment) {
    __syncwarp();
    fragment.for_each([&](float x, int half, int column) { set(own_row() + 8 * half, column, x); });
    __syncwarp();
  }

  float* data;
};

/// c += a bᵀ, or a b if `transposed`.
template <bool transposed, int width, int rows, int depth, bool tf32>
INLINE void add_product(Fragment<width>& c, const Tile<rows, depth, tf32>& a, const auto& b) {
  const auto left = [&](int half, int k) { return a.template get<false>(own_row() + 8 * half, k); };
  const auto right = [&](int column, int k) { return b.template get<transposed>(column, k); };
  if constexpr (tf32) {
#pragma unroll 2
    for (int start = 0; start < padded(depth); start += 8) {
      const int k = start + own_quarter();
      const float lefts[4] = {left(0, k), left(1, k), left(0, k + 4), left(1, k + 4)};
#pragma unroll
      for (int piece = 0; piece < c.pieces; ++piece) {
        const int column = 8 * piece + threadIdx.x % 32 / 4;
        const float rights[2] = {right(column, k), right(column, k + 4)};
        multiply_tf32(c.at[piece], lefts, rights);
      }
    }
  } else {
#pragma unroll 2
    for (int k = 0; k < depth; ++k) {
      c.for_each(
          [&](float& x, int half, int column) { x = fmaf(left(half, k), right(column, k), x); });
    }
  }
}
