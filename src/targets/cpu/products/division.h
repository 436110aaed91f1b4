// Dividing a batch of products among threads, whose cores may differ in speed.
#pragma once

#include <vector>

#include "targets/cpu/kernel.h"

namespace einloom::cpu {

/// The size of the fewest equal pieces of `total` that are at most `most`, in whole `unit`s.
constexpr std::int64_t even_piece(std::int64_t total, std::int64_t most, std::int64_t unit) {
  return round_up(divide_up(total, divide_up(total, most / unit * unit)), unit);
}

/// Part of the result of one product.
struct Piece {
  std::int64_t matrix = 0;
  Range rows, columns;
};

struct ProductWork {
  std::int64_t batch = 1, rows = 0, columns = 0;
  /// Ranges of columns start at multiples of this.
  std::int64_t unit = 1;
  /// Each piece packs its part of both operands. The first costs as much as this many more
  /// columns, and the second as this many more rows.
  std::int64_t cost_of_a = 0, cost_of_b = 0;

  std::int64_t cost(std::int64_t some_rows, std::int64_t some_columns) const {
    return (some_rows + cost_of_b) * (some_columns + cost_of_a);
  }
};

/// The cheapest grid with a cell for each of `shares`, or one cell if the batch divides well.
Grid grid_for(const ProductWork& work, int shares);

/// The cells of that grid, each cut into pieces of falling size where that costs little. The large
/// ones come first, so threads that take the next as they finish all end at about the same time.
std::vector<Piece> pieces_for(const ProductWork& work, int shares);

}  // namespace einloom::cpu
