// A pass takes a block of `b` that fits the cache, decoded and packed in strips, and
// multiplies it with one band of the rows of `a` after another. Each of these steps fetches what
// the next one needs, so packing seldom waits for memory.
#include "targets/cpu/products/blocked_product.h"

#include <algorithm>
#include <utility>

namespace einloom::cpu {
namespace {

/// The most that a block of `b` has, and the usual rows of a band.
struct BlockLimits {
  std::int64_t words, depth, band_rows = 48;
};
constexpr BlockLimits plain_block{96 << 10, 256};
/// So deep that the processor fetches the rows of `a` by itself.
constexpr BlockLimits decoded_block{48 << 10, 768};
/// Its kernel loads a whole strip for two rows, so that must stay in the first-level cache. Each
/// block rounds `a` again, which costs more than reading strips from the third level.
constexpr BlockLimits int16_block{256 << 10, 288, 128};

/// Rows that have at most this many words in a pass make one band. Each strip is then multiplied
/// while it is still in the first-level cache, and never stored.
constexpr std::int64_t most_band_words = 56 << 10;
constexpr BlockLimits plain_block_of_one_band{96 << 10, 400};
/// Lines of `b` are decoded this many at a time, and then transposed.
constexpr std::int64_t staged_lines = widest_vector;

bool repays_rounding(const EncodedMatrix& b, std::int64_t rows, std::int64_t columns,
                     std::int64_t depth) {
  return rows >= (b.format->unpack != nullptr ? 8 : 32) && columns >= 64 && depth >= 64;
}

}  // namespace

class BlockedProduct::Passes {
 public:
  Passes(const BlockedProduct& blocking, const ProductOperands& operands, float* scratch,
         RowConsumer* consumer)
      : blocking_(blocking),
        int16_(blocking.int16_),
        whole_(operands),
        depth_(blocking.depth_),
        width_(even_piece(operands.columns, blocking.most_width_, blocking.strip_columns_)),
        band_rows_(operands.rows <= blocking.most_band_rows_ ? operands.rows : blocking.band_rows_),
        bands_(static_cast<int>(divide_up(operands.rows, band_rows_))),
        fetches_strips_(int16_ == nullptr && operands.b.is_f32()),
        scratch_(scratch),
        consumer_(consumer) {}

  void run() {
    for (Place place; place.column < whole_.columns; place = after(place)) multiply_band(place);
  }

 private:
  /// Where a band of a pass starts.
  struct Place {
    std::int64_t column = 0, depth = 0, row = 0;
  };

  Place next_pass(Place place) const {
    if (place.depth + depth_ < whole_.depth) return {place.column, place.depth + depth_};
    return {place.column + width_};
  }

  Place after(Place place) const {
    if (place.row + band_rows_ >= whole_.rows) return next_pass(place);
    return {place.column, place.depth, place.row + band_rows_};
  }

  ProductOperands part_at(Place place) const {
    const auto [a, result] = whole_.picked;
    return {
        whole_.a.from_row(a != nullptr ? 0 : place.row).from_column(place.depth),
        whole_.b.from(place.depth, place.column),
        whole_.result.from_row(result != nullptr ? 0 : place.row).from_column(place.column),
        std::min(band_rows_, whole_.rows - place.row),
        std::min(width_, whole_.columns - place.column),
        std::min(depth_, whole_.depth - place.depth),
        {a != nullptr ? a + place.row : nullptr, result != nullptr ? result + place.row : nullptr},
        whole_.accumulate || place.depth > 0};
  }

  void request_strip(const ProductOperands& part, std::int64_t column) {
    if (!fetches_strips_ || column >= part.columns) return;
    request(lookahead_, part.b.floats().from_column(column), part.depth,
            std::min(strip_columns, part.columns - column));
  }

  void request_after(Place place) {
    // Encoded strips are too narrow to be fetched apart, and their whole block is small.
    if (const Place next = next_pass(place); !fetches_strips_ && next.column < whole_.columns) {
      const ProductOperands part = part_at(next);
      part.b.request(lookahead_, part.depth, part.columns,
                     {static_cast<int>(place.row / band_rows_), bands_});
    }
    place = after(place);
    const bool is_decoded_block = int16_ == nullptr && !whole_.b.is_f32();
    if (place.column >= whole_.columns || is_decoded_block) return;
    const ProductOperands part = part_at(place);
    // The 16-bit kernel fetches its own results, just in time.
    if (part.picked.result == nullptr && int16_ == nullptr)
      request(lookahead_, part.result, part.rows, part.columns);
    if (part.picked.a == nullptr) request(lookahead_, part.a, part.rows, part.depth);
    if (place.row == 0) request_strip(part, 0);
  }

  void pack_floats(const EncodedMatrix& b, std::int64_t depth, std::int64_t columns, Matrix strip) {
    if (b.is_f32()) return pack(b.floats(), depth, columns, strip);
    if (!b.lies_along_depth) return decode_padded(b, depth, columns, strip);
    for (std::int64_t left = 0; left < columns; left += staged_lines) {
      const std::int64_t count = std::min(staged_lines, columns - left);
      pack(lines_of(b.from(0, left), count, depth).transposed(), depth, count,
           strip.from_column(left));
    }
  }

  void pack_integers(const EncodedMatrix& b, std::int64_t depth, std::int64_t columns,
                     Matrix strip) {
    if (b.format->unpack != nullptr) return int16_->round_blocks(b, depth, columns, strip.data);
    if (!b.lies_along_depth) {
      const Matrix staged{scratch_ + blocking_.staged_, int16_unit};
      decode_padded(b, depth, columns, staged);
      std::fill(staged.row(depth), staged.row(round_up(depth, int16_unit)), 0.0F);
      return int16_->round_columns(staged.data, depth, strip.data);
    }
    const Matrix rounded{scratch_ + blocking_.rounded_lines_, panel_stride(words_of_line(depth))};
    for (std::int64_t left = 0; left < columns; left += staged_lines) {
      const std::int64_t count = std::min(staged_lines, columns - left);
      int16_->round_rows(lines_of(b.from(0, left), count, depth), nullptr, count, depth, rounded,
                         /*paired=*/false);
      pack(rounded.transposed(), words_of_line(depth), count, strip.from_column(left));
    }
  }

  ConstMatrix lines_of(const EncodedMatrix& b, std::int64_t count, std::int64_t depth) const {
    if (b.is_f32()) return b.floats().transposed();
    const Matrix staged{scratch_ + blocking_.staged_, panel_stride(depth)};
    b.decode(count, depth, staged);
    return staged;
  }

  /// Zeros fill the rest of each row of `to`.
  static void decode_padded(const EncodedMatrix& b, std::int64_t depth, std::int64_t columns,
                            Matrix to) {
    if (columns < to.row_stride) std::fill(to.data, to.row(depth), 0.0F);
    b.decode(depth, columns, to);
  }

  void pack_band(ProductOperands& part) const {
    // Along the depth of a transposed `a`, each value would lie in another cache line.
    if (part.a.column_stride != 1 && (part.columns > strip_columns || int16_ != nullptr)) {
      const Matrix band{scratch_, panel_stride(depth_)};
      pack(part.a, part.rows, part.depth, band);
      part.a = band;
    }
    if (int16_ == nullptr) return;
    const Matrix rounded{scratch_ + blocking_.rounded_band_, panel_stride(blocking_.column_words_)};
    int16_->round_rows(part.a, part.picked.a, part.rows, part.depth, rounded, /*paired=*/true);
    part.a = rounded;
  }

  /// The first pass over some columns also has the thin product.
  ThinProduct pack_thin(Place place, std::int64_t column, std::int64_t columns) const {
    if (place.depth > 0 || whole_.rank == 0) return {};
    const Matrix strip{scratch_ + blocking_.thin_ + column * whole_.rank, blocking_.strip_columns_};
    if (place.row == 0)
      pack(whole_.thin_b.from_column(place.column + column), whole_.rank, columns, strip);
    return {whole_.thin_a.from_row(place.row), strip.data, whole_.rank};
  }

  /// The strip that starts `column` columns into the block.
  void multiply_strip(const ProductOperands& part, Place place, std::int64_t column,
                      const Product& size) {
    const Matrix result = part.result.from_column(column);
    // A strip that only one band needs makes room for the next.
    const Matrix strip{
        scratch_ + blocking_.strips_ + (bands_ > 1 ? column * blocking_.column_words_ : 0),
        int16_ != nullptr ? int16_unit : round_up(size.columns, widest_vector)};
    const ThinProduct thin = pack_thin(place, column, size.columns);
    if (int16_ != nullptr) {
      if (place.row == 0) pack_integers(part.b.from(0, column), size.depth, size.columns, strip);
      return int16_->multiply(part.a, strip.data, result, size, thin);
    }
    if (place.row == 0) {
      pack_floats(part.b.from(0, column), size.depth, size.columns, strip);
      request_strip(part, column + strip_columns);
    }
    multiply(part.a, strip, result, size);
    if (thin.rank == 0) return;
    multiply(thin.a, {thin.strip, strip_columns}, result,
             {size.rows, size.columns, thin.rank, /*accumulate=*/true});
  }

  void multiply_band(Place place) {
    ProductOperands part = part_at(place);
    const bool completes_rows = consumer_ != nullptr && place.column + width_ >= whole_.columns &&
                                place.depth + depth_ >= whole_.depth;
    lookahead_.clear();
    if (completes_rows) consumer_->expect(place.row, place.row + part.rows, lookahead_);
    request_after(place);
    // The first band of a pass may have the strips to fetch too, and must then hurry.
    const std::int64_t turn = int16_ != nullptr ? 2 * int16_products_of_a_turn : products_of_a_turn;
    lookahead_.spread_over(
        place.row == 0 && fetches_strips_ ? 0 : part.rows * part.columns * part.depth / turn);
    pack_band(part);

    const std::int64_t step = blocking_.strip_columns_;
    for (std::int64_t column = 0; column < part.columns; column += step) {
      const std::int64_t columns = std::min(step, part.columns - column);
      multiply_strip(part, place, column,
                     {part.rows, columns, part.depth, part.accumulate, &lookahead_, part.picked});
    }
    if (completes_rows) consumer_->consume(place.row + part.rows);
  }

  const BlockedProduct& blocking_;
  const Int16Kernels* int16_;
  const ProductOperands& whole_;
  std::int64_t depth_, width_;  // of a block
  std::int64_t band_rows_;
  int bands_;
  bool fetches_strips_;
  float* scratch_;
  RowConsumer* consumer_;
  Lookahead lookahead_;
};

BlockedProduct::BlockedProduct(const EncodedMatrix& b, std::int64_t rows, std::int64_t columns,
                               std::int64_t depth, bool may_round, std::int64_t rank)
    : int16_(may_round && repays_rounding(b, rows, columns, depth) ? int16_kernels() : nullptr) {
  static_assert(int16_unit == group_values && int16_block.depth <= UnpackedGroups::most);
  const bool rounds = int16_ != nullptr;
  const auto unit_if = [&](bool has_lines) -> std::int64_t {
    return rounds || (has_lines && b.format->block_values > 1) ? group_values : widest_vector;
  };
  unit_ = unit_if(!b.lies_along_depth);
  strip_columns_ = rounds ? int16_unit : strip_columns;
  BlockLimits most = rounds ? int16_block : b.is_f32() ? plain_block : decoded_block;
  if (!rounds && b.is_f32() && rows * plain_block_of_one_band.depth <= most_band_words)
    most = plain_block_of_one_band;
  depth_ = even_piece(depth, most.depth, unit_if(b.lies_along_depth));
  column_words_ = rounds ? words_of_line(depth_) : depth_;
  most_width_ = most.words / column_words_;
  band_rows_ = most.band_rows;
  // In pairs, as the 16-bit kernel takes them.
  most_band_rows_ =
      round_up(std::max(std::min(most_band_words / column_words_, rows), band_rows_), 2);

  // The scratch area starts with a band in f32.
  const std::int64_t width = std::min(most_width_, round_up(columns, strip_columns_));
  const auto reserve = [&](std::int64_t words) {
    return std::exchange(scratch_words_, scratch_words_ + round_up(words, widest_vector));
  };
  const std::int64_t rounded_stride = rounds ? panel_stride(column_words_) : 0;
  reserve(most_band_rows_ * panel_stride(depth_));
  rounded_band_ = reserve(most_band_rows_ * rounded_stride);
  rounded_lines_ = reserve(staged_lines * rounded_stride);
  staged_ = reserve((rounds ? int16_unit : staged_lines) * panel_stride(depth_));
  thin_ = reserve(width * rank);
  strips_ = reserve(width * column_words_);
}

void BlockedProduct::run(const ProductOperands& operands, float* scratch,
                         RowConsumer* consumer) const {
  if (operands.rows > 0 && operands.columns > 0) Passes(*this, operands, scratch, consumer).run();
}

}  // namespace einloom::cpu
