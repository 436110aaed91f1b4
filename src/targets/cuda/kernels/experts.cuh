// Products with the matrices that indices pick. A route is one of the indices `[t u]`. Sorted, they
// form groups: those below 0, those of each expert, and those beyond the last.
#pragma once

#include "indexing.cuh"
#include "tiles.cuh"

/// The first of `count` numbers for which `is_past` holds, as it does for all later ones.
INLINE int bisect(int count, auto is_past) {
  int low = 0;
  while (low < count) {
    const int middle = low + (count - low) / 2;
    if (is_past(middle)) {
      count = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

/// A thread for the start of each group, and one for the end of the last.
INLINE void find_groups(int experts, int routes, const Key* sorted, int* starts) {
  const long long group = thread_number();
  if (group > experts + 2) return;
  const auto is_past = [&](int i) { return group == 0 || integer_in(sorted[i]) >= group - 1; };
  starts[group] = group == experts + 2 ? routes : bisect(routes, is_past);
}

template <bool tf32>
struct Routes {
  static constexpr int tile = 64, step = 32;

  int experts, used;
  const Key* sorted;
  const int* starts;

  /// `y = x weightᵀ` for `weight[e n k]`. A block for each tile of a group's rows and y's columns.
  template <int n, int k, long long k_stride>
  INLINE void multiply(auto x, auto weight, auto y) const {
    constexpr int tiles = (n + tile - 1) / tile;
    const int band = blockIdx.x / tiles, first_column = blockIdx.x % tiles * tile;
    // That leaves room for each group's bands, and takes no sum over the groups before.
    const auto first_band = [&](int group) { return starts[group] / tile + group; };
    const int group = bisect(experts + 2, [&](int other) { return first_band(other) > band; }) - 1;
    const int first = starts[group] + (band - first_band(group)) * tile;
    const int rows = starts[group + 1] - first, columns = n - first_column;
    if (rows <= 0) return;
    Fragment<tile> sums = product<true, k_stride == 1>(
        rows, columns, group >= 1 && group <= experts ? k : 0,
        [&](int row, int i) { return +row_of(x, first + row)[i]; },
        [&](int column, int i) {
          return +weight.at(group - 1, first_column + column)[i * k_stride];
        });
    sums.for_each([&](float sum, int half, int column) {
      const int row = own_row() + 8 * half;
      if (row < rows && column < columns) set(row_of(y, first + row)[first_column + column], sum);
    });
  }

  /// `result[e n k]` gets `yᵀ x` over each expert's routes. A block for each of its tiles.
  template <int n, int k>
  INLINE void sum_outer_products(auto x, auto y, auto result) const {
    constexpr int row_tiles = (n + tile - 1) / tile, column_tiles = (k + tile - 1) / tile;
    const int expert = blockIdx.x / column_tiles / row_tiles;
    const int first_row = blockIdx.x / column_tiles % row_tiles * tile;
    const int first_column = blockIdx.x % column_tiles * tile;
    const int first = starts[expert + 1], rows = n - first_row, columns = k - first_column;
    Fragment<tile> sums = product<false, false>(
        rows, columns, starts[expert + 2] - first,
        [&](int row, int i) { return +row_of(y, first + i)[first_row + row]; },
        [&](int column, int i) { return +row_of(x, first + i)[first_column + column]; });
    sums.for_each([&](float sum, int half, int column) {
      const int row = own_row() + 8 * half;
      if (row < rows && column < columns)
        set(result.at(expert, first_row + row)[first_column + column], sum);
    });
  }

  template <class T>
  static INLINE void set(T& element, float x) {
    element = T(x);
  }

  /// The row of `tensor[t u|1 c]` for the route at this place among the sorted ones.
  template <class T>
  INLINE T* row_of(Rows<T> tensor, int place) const {
    const int route = position_in(sorted[place]);
    return tensor.at(route / used, route % used);
  }

  /// The first tile of the sums over i of `a(row, i) b(column, i)`. The flags say whether
  /// neighbours in memory differ in i.
  template <bool a_runs_along, bool b_runs_along>
  static INLINE Fragment<tile> product(int rows, int columns, int depth, auto a, auto b) {
    float* free = shared_floats();
    Tile<tile, step, tf32> left(free), right(free);
    Fragment<tile> sums;
#pragma unroll 1
    for (int start = 0; start < depth; start += step) {
      __syncthreads();
      left.template fill<a_runs_along>([&](int row, int i) {
        return row < rows && start + i < depth ? a(row, start + i) : 0.0F;
      });
      right.template fill<b_runs_along>([&](int column, int i) {
        return column < columns && start + i < depth ? b(column, start + i) : 0.0F;
      });
      __syncthreads();
      add_product<false>(sums, left, right);
    }
    return sums;
  }
};
