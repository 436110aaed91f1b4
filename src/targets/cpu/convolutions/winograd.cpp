// Convolutions of 3×3 windows, as a product for each of Winograd's 16 terms.
#include "targets/cpu/convolutions/kernels.h"
#include "targets/cpu/convolutions/winograd_tiles.h"
#include "targets/cpu/operands.h"
#include "targets/cpu/products/division.h"

namespace einloom::cpu {
namespace {

/// Of the terms of a chunk's tiles, to stay in the second-level cache.
constexpr std::int64_t cached_term_words = 64 << 10;

std::int64_t count_tiles(const plan::Call& call) {
  const Shape& shape = call.results[0].shape;
  return shape[0] * divide_up(shape[2], 2) * divide_up(shape[3], 2);
}

TiledImages tiled(const plan::View& view, const plan::Call& call, const Environment& environment) {
  const Shape &own = view.shape, &output = call.results[0].shape;
  // Windows of three pixels lose two, and the rest of the difference is padding on both sides.
  const auto start = [&](int axis) {
    return &own == &output ? 0 : (own[axis] - 2 - output[axis]) / 2;
  };
  return {environment.address<float>(view), own[2],   own[3],  own[1], divide_up(output[2], 2),
          divide_up(output[3], 2),          start(2), start(3)};
}

/// Where terms lie in the scratch area of each share.
struct ScratchTerms {
  ScratchTerms() = default;
  ScratchTerms(std::int64_t rows, std::int64_t columns)
      : row_stride(panel_stride(columns)), step(panel_stride(rows * row_stride)) {}

  std::size_t bytes() const { return winograd_terms * step * sizeof(float); }
  /// Several of the same size may follow each other.
  Terms in(Share share, std::int64_t index = 0) const {
    return {{scratch_at<float>(share, offset + index * bytes()), row_stride}, step};
  }

  std::int64_t row_stride = 0, step = 0;
  std::size_t offset = 0;
};

/// The gradient of the images is a convolution too, with the weight flipped and transposed. A share
/// has some tiles and some output channels, and transforms all the weights for those.
class WinogradConvolution final : public PanelKernel {
 public:
  WinogradConvolution(const plan::Call& call, const Environment& environment)
      : x_(tiled(call.inputs[0], call, environment)),
        y_(tiled(call.results[0], call, environment)),
        weight_(environment.address<float>(call.inputs[1])),
        is_transposed_(call.op == ir::Op::transposed_convolution),
        images_(call.results[0].shape[0]),
        tiles_(count_tiles(call)) {
    const std::int64_t groups = divide_up(y_.channels, widest_vector);
    divide(tiles_ * groups,
           8.0 * static_cast<double>(tiles_) * static_cast<double>(x_.channels * y_.channels),
           environment.threads);
    // Transforming a weight costs as much as a dozen tiles, and an input as a few channels.
    grid_ = Grid::cheapest(shares(), [&](Grid grid) {
      return (divide_up(tiles_, grid.row_parts) + 12) *
             (divide_up(groups, grid.column_parts) * widest_vector + 4);
    });
    by_images_ = environment.wants_rows && grid_.column_parts == 1 && images_ % shares() == 0;

    const std::int64_t own_tiles = divide_up(tiles_, grid_.row_parts);
    const std::int64_t own_outputs = divide_up(groups, grid_.column_parts) * widest_vector;
    block_outputs_ = own_outputs <= 80 ? own_outputs : 48;  // which `panel_stride` does not pad
    // Large weights are transformed a block at a time, for as many tiles as memory allows.
    constexpr std::int64_t most_kept_weights = 16 << 10, most_words_of_a_chunk = 1 << 20;
    keeps_weights_ = x_.channels * own_outputs <= most_kept_weights;
    const std::int64_t tile_words = winograd_terms * (x_.channels + block_outputs_);
    const std::int64_t words = keeps_weights_ ? cached_term_words : most_words_of_a_chunk;
    constexpr std::int64_t block_rows = 6;  // of the product's kernel
    chunk_ = even_piece(own_tiles, std::max(words / tile_words, 8 * block_rows), block_rows);

    inputs_ = {chunk_, x_.channels};
    weights_ = {x_.channels, block_outputs_};
    products_ = {chunk_, block_outputs_};
    inputs_.offset = reserve(inputs_.bytes());
    weights_.offset =
        reserve(weights_.bytes() * (keeps_weights_ ? divide_up(own_outputs, block_outputs_) : 1));
    products_.offset = reserve(products_.bytes());
    taps_ = reserve_panel(9 * staged_channels, block_outputs_);
  }

  std::int64_t rows() const override { return by_images_ ? images_ : 0; }

  void run(Share share) override {
    const Range mine = grid_.rows_of(share.index, tiles_);
    const Range outputs = grid_.columns_of(share.index, y_.channels, widest_vector);
    const Terms inputs = inputs_.in(share), products = products_.in(share);
    for (std::int64_t tile = mine.begin; tile < mine.end; tile += chunk_) {
      const Range tiles = mine.part(tile, chunk_);
      transforms_.from_inputs(x_, tiles, {0, x_.channels}, inputs);
      for (std::int64_t first = outputs.begin; first < outputs.end; first += block_outputs_) {
        const Range block = outputs.part(first, block_outputs_);
        const Terms weights =
            weights_.in(share, keeps_weights_ ? (first - outputs.begin) / block_outputs_ : 0);
        if (!keeps_weights_ || tile == mine.begin) transform_weights(block, weights, share);
        const Product size{tiles.size(), block.size(), x_.channels};
        for (int term = 0; term < winograd_terms; ++term)
          multiply(inputs[term], weights[term], products[term], size);
        transforms_.to_outputs(y_, tiles, block, products);
      }
      if (share.consumer != nullptr)
        share.consumer->consume((tiles.end - mine.begin) / (tiles_ / images_));
    }
  }

 private:
  static constexpr std::int64_t staged_channels = 8;

  void transform_weights(Range outputs, Terms to, Share share) const {
    const Matrix taps = taps_.in(share);
    for (std::int64_t first = 0; first < x_.channels; first += staged_channels) {
      const std::int64_t count = std::min(staged_channels, x_.channels - first);
      const Terms part{to.first.from_row(first), to.step};
      if (is_transposed_) {
        for (std::int64_t i = 0; i < count; ++i) {
          pack({weight_ + ((first + i) * y_.channels + outputs.begin) * 9, 1, 9}, 9, outputs.size(),
               taps.from_row(9 * i));
        }
        transforms_.from_flipped_weights(taps, count, outputs.size(), part);
      } else {
        pack({weight_ + (outputs.begin * x_.channels + first) * 9, 1, 9 * x_.channels}, 9 * count,
             outputs.size(), taps);
        transforms_.from_weights(taps, count, outputs.size(), part);
      }
    }
  }

  WinogradTransforms transforms_ = winograd_transforms();
  TiledImages x_, y_;
  const float* weight_;
  bool is_transposed_, by_images_ = false, keeps_weights_ = false;
  std::int64_t images_, tiles_;
  Grid grid_;                                   // of tiles by output channels
  std::int64_t chunk_ = 0, block_outputs_ = 0;  // the rows and columns of a product
  ScratchTerms inputs_, weights_, products_;
  ScratchPanel taps_;
};

}  // namespace

bool suits_winograd(const plan::Call& call) {
  const auto& window = std::get<ir::Window>(call.attributes);
  if (window.kernel != Shape{3, 3} || window.stride != Shape{1, 1} ||
      window.dilation != Shape{1, 1})
    return false;
  constexpr std::int64_t fewest_channels = 16, fewest_tiles = 24;
  const Shape& output = call.results[0].shape;
  // Tiles overhang an odd side, and what they compute there is lost.
  const bool fills_tiles = output[0] * output[2] * output[3] >= 3 * count_tiles(call);
  return std::min(call.inputs[0].shape[1], output[1]) >= fewest_channels &&
         count_tiles(call) >= fewest_tiles && fills_tiles;
}

KernelPtr make_winograd(const plan::Call& call, const Environment& environment) {
  return std::make_unique<WinogradConvolution>(call, environment);
}

}  // namespace einloom::cpu
