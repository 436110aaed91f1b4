#include "targets/cpu/products/division.h"

#include <cmath>

namespace einloom::cpu {
namespace {

constexpr int most_pieces_of_a_cell = 3;

std::int64_t widest_cell(const ProductWork& work, Grid grid) {
  return divide_up(divide_up(work.columns, work.unit), grid.column_parts) * work.unit;
}

/// Piece `index` of `count`, each of which has half as many `unit`s as the one before.
Range halving(Range whole, std::int64_t unit, int index, int count) {
  const std::int64_t units = divide_up(whole.size(), unit), parts = (1 << count) - 1;
  const auto edge = [&](int piece) {
    const std::int64_t parts_before = parts + 1 - (1 << (count - piece));
    return std::min(whole.begin + (units * parts_before + parts / 2) / parts * unit, whole.end);
  };
  return {edge(index), edge(index + 1)};
}

}  // namespace

Grid grid_for(const ProductWork& work, int shares) {
  if (work.batch >= 4 * shares || work.batch % shares == 0) return {};
  return Grid::cheapest(shares, [&](Grid grid) {
    return work.cost(divide_up(work.rows, grid.row_parts), widest_cell(work, grid));
  });
}

std::vector<Piece> pieces_for(const ProductWork& work, int shares) {
  const Grid grid = grid_for(work, shares);
  // What a further piece adds to the cost of a cell, as a share of it.
  const auto added = [](std::int64_t cost, std::int64_t size) {
    return static_cast<double>(cost) / static_cast<double>(size + cost);
  };
  const double by_rows = added(work.cost_of_b, divide_up(work.rows, grid.row_parts));
  const double by_columns = added(work.cost_of_a, widest_cell(work, grid));
  // The more threads there are, the further the slowest falls behind.
  const double affordable = 0.02 * std::log2(shares);
  const int count = static_cast<int>(
      std::min<double>(1 + affordable / std::min(by_rows, by_columns), most_pieces_of_a_cell));

  std::vector<Piece> pieces;
  for (int index = 0; index < count; ++index) {
    for (std::int64_t task = 0; task < work.batch * grid.cells(); ++task) {
      const int cell = static_cast<int>(task % grid.cells());
      Piece piece{task / grid.cells(), grid.rows_of(cell, work.rows),
                  grid.columns_of(cell, work.columns, work.unit)};
      if (by_rows < by_columns) {
        piece.rows = halving(piece.rows, 1, index, count);
      } else {
        piece.columns = halving(piece.columns, work.unit, index, count);
      }
      if (piece.rows.size() > 0 && piece.columns.size() > 0) pieces.push_back(piece);
    }
  }
  return pieces;
}

}  // namespace einloom::cpu
