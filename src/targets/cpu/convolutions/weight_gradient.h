// How threads divide the gradient of a convolution's weight.
#pragma once

#include "targets/cpu/operands.h"

namespace einloom::cpu {

/// A share has some chunks of the pixels and some input channels. Those with the first chunks write
/// the result, and the sums of the others are added at the end.
class WeightGradientKernel : public PanelKernel {
 public:
  void finish(std::byte* scratch) override {
    for (int index = grid_.column_parts; index < shares(); ++index) {
      const Range mine = channels_of(index);
      put_rows(own_.in({index, shares(), scratch + index * scratch_bytes()}), outputs,
               mine.size() * taps, result_from(mine.begin), true);
    }
  }

 protected:
  /// The most outputs that `put_gradient` takes.
  static constexpr std::int64_t strip_outputs = 16;

  WeightGradientKernel(const plan::Call& call, const Environment& environment)
      : channels(call.inputs[0].shape[1]),
        outputs(call.inputs[1].shape[1]),
        taps(element_count(std::get<ir::Window>(call.attributes).kernel)),
        pixels_(element_count(call.inputs[1].shape) / outputs),
        threads_(environment.threads),
        result_(environment.address<float>(call.results[0])) {}

  /// `put_gradient` will get up to `block_channels` at a time. Gives the most that a share has.
  std::int64_t divide_chunks(std::int64_t chunks, std::int64_t block_channels) {
    chunks_ = chunks;
    const std::int64_t groups = divide_up(channels, widest_vector);
    divide(chunks * groups,
           static_cast<double>(pixels_) * static_cast<double>(channels * taps * outputs) / 2,
           threads_);
    grid_ = Grid::cheapest(shares(), [&](Grid grid) {
      constexpr std::int64_t cost_of_adding = 16;  // in pixels
      const std::int64_t own_pixels = divide_up(chunks, grid.row_parts) * pixels_ / chunks;
      // Each part of the channels reads all the slopes, which costs as much as a few more.
      const std::int64_t own_channels = divide_up(groups, grid.column_parts) * widest_vector + 2;
      return own_pixels * own_channels + (grid.row_parts - 1) * channels * cost_of_adding;
    });
    const std::int64_t most =
        std::min(divide_up(groups, grid_.column_parts) * widest_vector, channels);
    turned_ = reserve_panel(strip_outputs, std::min(most, block_channels) * taps);
    own_ = reserve_panel(grid_.row_parts > 1 ? outputs : 0, most * taps);
    return most;
  }

  Range chunks_of(int share) const { return grid_.rows_of(share, chunks_); }
  Range channels_of(int share) const { return grid_.columns_of(share, channels, widest_vector); }

  /// `sums[(channel tap) output]` has the share's whole sums for these channels and outputs.
  void put_gradient(ConstMatrix sums, Range some_channels, Range some_outputs, Share share) const {
    const std::int64_t first = channels_of(share.index).begin, count = some_channels.size() * taps;
    const Matrix to = share.index < grid_.column_parts ? result_from(first) : own_.in(share);
    pack(sums.transposed(), some_outputs.size(), count, turned_.in(share));
    put_rows(turned_.in(share), some_outputs.size(), count,
             to.from_row(some_outputs.begin).from_column((some_channels.begin - first) * taps),
             false);
  }

  std::int64_t channels, outputs, taps;

 private:
  Matrix result_from(std::int64_t channel) const {
    return {result_ + channel * taps, channels * taps};
  }

  std::int64_t pixels_, chunks_ = 1;
  int threads_;
  float* result_;
  Grid grid_;  // of chunks by channels
  ScratchPanel turned_, own_;
};

}  // namespace einloom::cpu
