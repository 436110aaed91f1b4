// A pass takes a block of `b` that fits the second-level cache, packed in strips, and multiplies
// it with one band of the rows of `a` after another. Each of these steps fetches what the next one
// needs, so packing seldom waits for memory.
#include "targets/cpu/products/blocked_product.h"

#include <algorithm>

namespace einloom::cpu {
namespace {

constexpr std::int64_t most_block_values = 96 << 10;
constexpr std::int64_t most_block_depth = 256;
constexpr std::int64_t band_rows = 48;

/// The size of the fewest equal pieces of `total` that are at most `most`, in whole `unit`s.
std::int64_t even_piece(std::int64_t total, std::int64_t most, std::int64_t unit) {
  return round_up(divide_up(total, divide_up(total, most / unit * unit)), unit);
}

class BlockedProduct {
 public:
  BlockedProduct(const ProductOperands& operands, float* scratch, RowConsumer* consumer)
      : whole_(operands),
        depth_(even_piece(operands.depth, most_block_depth, widest_vector)),
        width_(even_piece(operands.columns, most_block_values / depth_, strip_columns)),
        band_{scratch, panel_stride(depth_)},
        strips_(band_.row(band_rows)),
        consumer_(consumer) {}

  void run() {
    for (Place place; place.column < whole_.columns; place = after(place)) multiply_band(place);
  }

 private:
  /// Where a band of a pass starts.
  struct Place {
    std::int64_t column = 0, depth = 0, row = 0;
  };

  Place after(Place place) const {
    if (place.row + band_rows < whole_.rows)
      return {place.column, place.depth, place.row + band_rows};
    if (place.depth + depth_ < whole_.depth) return {place.column, place.depth + depth_};
    return {place.column + width_};
  }

  ProductOperands part_at(Place place) const {
    return {whole_.a.from_row(place.row).from_column(place.depth),
            whole_.b.from_row(place.depth).from_column(place.column),
            whole_.result.from_row(place.row).from_column(place.column),
            std::min(band_rows, whole_.rows - place.row),
            std::min(width_, whole_.columns - place.column),
            std::min(depth_, whole_.depth - place.depth)};
  }

  void request_strip(const ProductOperands& part, std::int64_t column) {
    request(lookahead_, part.b.from_column(column), part.depth,
            std::min(strip_columns, part.columns - column));
  }

  void request_band(Place place) {
    if (place.column >= whole_.columns) return;
    const ProductOperands part = part_at(place);
    request(lookahead_, part.result, part.rows, part.columns);
    request(lookahead_, part.a, part.rows, part.depth);
    if (place.row == 0) request_strip(part, 0);
  }

  void multiply_band(Place place) {
    ProductOperands part = part_at(place);
    const bool completes_rows = consumer_ != nullptr && place.column + width_ >= whole_.columns &&
                                place.depth + depth_ >= whole_.depth;
    lookahead_.clear();
    if (completes_rows) consumer_->expect(place.row, place.row + part.rows, lookahead_);
    request_band(after(place));
    // The first band of a pass has the strips to fetch too, and must hurry.
    lookahead_.spread_over(
        place.row == 0 ? 0 : part.rows * part.columns * part.depth / products_of_a_turn);
    // Along the depth of a transposed `a`, each value would lie in another cache line.
    if (part.a.column_stride != 1 && part.columns > strip_columns) {
      pack(part.a, part.rows, part.depth, band_);
      part.a = band_;
    }
    for (std::int64_t column = 0; column < part.columns; column += strip_columns) {
      const std::int64_t columns = std::min(strip_columns, part.columns - column);
      const Matrix strip{strips_ + column * depth_, round_up(columns, widest_vector)};
      if (place.row == 0) {
        pack(part.b.from_column(column), part.depth, columns, strip);
        if (column + strip_columns < part.columns) request_strip(part, column + strip_columns);
      }
      multiply(part.a, strip, part.result.from_column(column),
               {part.rows, columns, part.depth, place.depth > 0, &lookahead_});
    }
    if (completes_rows) consumer_->consume(place.row + part.rows);
  }

  const ProductOperands& whole_;
  std::int64_t depth_, width_;  // of a block
  Matrix band_;
  float* strips_;
  RowConsumer* consumer_;
  Lookahead lookahead_;
};

}  // namespace

std::int64_t blocked_scratch(std::int64_t columns, std::int64_t depth) {
  depth = std::min(round_up(depth, widest_vector), most_block_depth);
  return panel_stride(depth) * band_rows +
         std::min(depth * round_up(columns, strip_columns), most_block_values);
}

void multiply_in_blocks(const ProductOperands& operands, float* scratch, RowConsumer* consumer) {
  BlockedProduct(operands, scratch, consumer).run();
}

}  // namespace einloom::cpu
