// The gradient of a convolution's weight, as a product whose depth is the result's pixels:
//
//   gradient[(c tap) o] = x[(c tap) pixel] slopes[pixel o]
//
// The first operand is never laid out. Its value lies at an offset for the channel and the tap,
// plus one for the pixel, in a padded copy of a few images or of a band of one. The copy has a
// plane for each 16 channels, so that a pixel is at most one cache line.
#include "targets/cpu/convolutions/kernels.h"
#include "targets/cpu/operands.h"

namespace einloom::cpu {
namespace {

using Offsets = std::vector<std::int64_t>;

/// Of a product, so that a plane of the copy and a strip of the slopes stay near the first-level
/// cache.
constexpr std::int64_t most_pixels = 224;
/// Of a product. These many rows repay packing a strip.
constexpr std::int64_t most_taps_times_channels = 576;

/// As many as the kernel takes in one pass on AVX2.
constexpr std::int64_t strip_outputs = 16;

/// The offsets of the points of a box, in row-major order.
Offsets offsets_in_box(const Shape& sizes, const Shape& steps, std::int64_t first = 0) {
  Offsets offsets = {first};
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    Offsets refined;
    refined.reserve(offsets.size() * sizes[axis]);
    for (const std::int64_t outer : offsets) {
      for (std::int64_t i = 0; i < sizes[axis]; ++i) refined.push_back(outer + i * steps[axis]);
    }
    offsets = std::move(refined);
  }
  return offsets;
}

/// How the images are cut along their first axis, and laid out in a plane of the copy.
struct Banding {
  Banding(const ir::Window& window, std::int64_t all_images, std::int64_t channels)
      : output(window.output()), slice(element_count(output) / output[0]) {
    const std::int64_t most_slices = std::max<std::int64_t>(most_pixels / slice, 1);
    bands = divide_up(output[0], most_slices);
    slices = divide_up(output[0], bands);
    bands = divide_up(output[0], slices);
    images = std::clamp<std::int64_t>(most_slices / output[0], 1, all_images);
    chunks = divide_up(all_images, images) * bands;

    const std::size_t axes = output.size();
    padded = {(slices - 1) * window.stride[0] + (window.kernel[0] - 1) * window.dilation[0] + 1};
    for (std::size_t axis = 1; axis < axes; ++axis)
      padded.push_back(window.input[axis] + 2 * window.padding[axis]);
    steps = row_major_strides(padded);
    for (std::int64_t& step : steps) step *= channels;
    image_words = padded[0] * steps[0];
    plane_words = panel_stride(images * image_words);
  }

  Shape output;
  std::int64_t slice;           // the result's pixels at one place on the first axis
  std::int64_t slices, bands;   // of a band, and of an image
  std::int64_t images, chunks;  // of a chunk, which is what is copied at once, and in all
  Shape padded, steps;          // of a band of one image in the copy
  std::int64_t image_words, plane_words;
};

/// A share has some chunks and some planes. Those with the first chunks write the result, and the
/// sums of the others are added at the end.
class DirectWeightGradient final : public PanelKernel {
 public:
  DirectWeightGradient(const plan::Call& call, const Environment& environment)
      : window_(std::get<ir::Window>(call.attributes)),
        x_(environment.address<float>(call.inputs[0])),
        slopes_(environment.address<float>(call.inputs[1])),
        result_(environment.address<float>(call.results[0])),
        images_(call.inputs[0].shape[0]),
        channels_(call.inputs[0].shape[1]),
        outputs_(call.inputs[1].shape[1]),
        taps_(element_count(window_.kernel)),
        plane_channels_(std::min<std::int64_t>(channels_, widest_vector)),
        banding_(window_, images_, plane_channels_) {
    const std::int64_t planes = divide_up(channels_, plane_channels_);
    const std::int64_t pixels = images_ * element_count(banding_.output);
    divide(banding_.chunks * planes,
           static_cast<double>(pixels) * static_cast<double>(channels_ * taps_ * outputs_) / 2,
           environment.threads);
    grid_ = Grid::cheapest(shares(), [&](Grid grid) {
      constexpr std::int64_t cost_of_adding = 16;  // in pixels
      const std::int64_t own_planes = divide_up(planes, grid.column_parts);
      const std::int64_t own_pixels =
          divide_up(banding_.chunks, grid.row_parts) * pixels / banding_.chunks;
      return own_pixels * own_planes + (grid.row_parts - 1) * planes * cost_of_adding;
    });
    const std::int64_t own_planes = divide_up(planes, grid_.column_parts);
    const std::int64_t block_planes = std::clamp<std::int64_t>(
        most_taps_times_channels / (taps_ * plane_channels_), 1, own_planes);
    block_channels_ = block_planes * plane_channels_;
    list_offsets();

    copy_ = reserve_panel(block_planes, banding_.plane_words);
    strip_ = reserve(most_pixels * strip_outputs * sizeof(float));
    sums_ = reserve(std::ssize(rows_) * round_up(outputs_, strip_outputs) * sizeof(float));
    turned_ = reserve_panel(strip_outputs, std::ssize(rows_));
    own_ = reserve_panel(grid_.row_parts > 1 ? outputs_ : 0, own_planes * plane_channels_ * taps_);
  }

  void run(Share share) override {
    const Range chunks = grid_.rows_of(share.index, banding_.chunks),
                mine = channels_of(share.index);
    const Matrix to = share.index < grid_.column_parts ? result_from(mine.begin) : own_.in(share);
    for (std::int64_t first = mine.begin; first < mine.end; first += block_channels_) {
      const Range block = mine.part(first, block_channels_);
      const std::int64_t rows = block.size() * taps_;
      // The padding stays zero while the pixels are replaced.
      std::fill_n(copy_.in(share).data, divide_up(block.size(), plane_channels_) * copy_.stride,
                  0.0F);
      std::fill_n(sums_of(0, rows, share).data, rows * round_up(outputs_, strip_outputs), 0.0F);
      for (std::int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk)
        add_chunk(chunk, block, share);
      for (std::int64_t output = 0; output < outputs_; output += strip_outputs) {
        const std::int64_t count = std::min(strip_outputs, outputs_ - output);
        pack(sums_of(output, rows, share).transposed(), count, rows, turned_.in(share));
        put_rows(turned_.in(share), count, rows,
                 to.from_row(output).from_column((first - mine.begin) * taps_), false);
      }
    }
  }

  void finish(std::byte* scratch) override {
    for (int index = grid_.column_parts; index < shares(); ++index) {
      const Range channels = channels_of(index);
      put_rows(own_.in({index, shares(), scratch + index * scratch_bytes()}), outputs_,
               channels.size() * taps_, result_from(channels.begin), true);
    }
  }

 private:
  Range channels_of(int share) const { return grid_.columns_of(share, channels_, plane_channels_); }
  Matrix result_from(std::int64_t channel) const {
    return {result_ + channel * taps_, channels_ * taps_};
  }
  /// Of the strip that starts at `output`.
  Matrix sums_of(std::int64_t output, std::int64_t rows, Share share) const {
    return {scratch_at<float>(share, sums_) + output * rows, strip_outputs};
  }

  void list_offsets() {
    const Shape& steps = banding_.steps;
    Shape tap_steps = steps, pixel_steps = steps;
    std::int64_t margin = 0;
    for (std::size_t axis = 0; axis < steps.size(); ++axis) {
      tap_steps[axis] *= window_.dilation[axis];
      pixel_steps[axis] *= window_.stride[axis];
      if (axis > 0) margin += window_.padding[axis] * steps[axis];
    }
    const auto behind = [](Shape first, const Shape& rest) {
      first.insert(first.end(), rest.begin(), rest.end());
      return first;
    };
    rows_ =
        offsets_in_box(behind({block_channels_ / plane_channels_, plane_channels_}, window_.kernel),
                       behind({banding_.plane_words, 1}, tap_steps));
    Shape band = banding_.output;
    band[0] = banding_.slices;
    pixels_ = offsets_in_box(behind({banding_.images}, band),
                             behind({banding_.image_words}, pixel_steps));

    Shape lines = window_.input;
    line_pixels_ = lines.size() > 1 ? lines.back() : 1;
    lines.front() = lines.back() = 1;
    lines_ = offsets_in_box(lines, steps, margin);
  }

  /// Of one image. `top` is where the band starts on the first axis, which may be in the padding.
  void copy_band(std::int64_t image, std::int64_t top, Range channels, float* plane) const {
    const std::int64_t line_words = line_pixels_ * channels_, step = banding_.steps[0];
    for (std::int64_t at = top; at < top + banding_.padded[0]; ++at, plane += step) {
      if (at < 0 || at >= window_.input[0]) {
        std::fill_n(plane, step, 0.0F);
        continue;
      }
      const float* from =
          x_ + (image * window_.input[0] + at) * std::ssize(lines_) * line_words + channels.begin;
      for (const std::int64_t line : lines_) {
        if (channels.size() == channels_) {
          std::copy_n(from, line_words, plane + line);
        } else {
          put_rows({from, channels_}, line_pixels_, channels.size(),
                   {plane + line, plane_channels_}, false);
        }
        from += line_words;
      }
    }
  }

  void add_chunk(std::int64_t chunk, Range block, Share share) const {
    const std::int64_t image = chunk / banding_.bands * banding_.images;
    const std::int64_t images = std::min(banding_.images, images_ - image);
    const std::int64_t slice = chunk % banding_.bands * banding_.slices;
    const std::int64_t slices = std::min(banding_.slices, banding_.output[0] - slice);
    const Matrix copy = copy_.in(share);
    for (std::int64_t c = block.begin; c < block.end; c += plane_channels_) {
      for (std::int64_t i = 0; i < images; ++i) {
        copy_band(image + i, slice * window_.stride[0] - window_.padding[0],
                  block.part(c, plane_channels_),
                  copy.row((c - block.begin) / plane_channels_) + i * banding_.image_words);
      }
    }

    const ConstMatrix slopes{
        slopes_ + (image * banding_.output[0] + slice) * banding_.slice * outputs_, outputs_};
    const std::int64_t pixels = images * slices * banding_.slice, rows = block.size() * taps_;
    const Matrix strip{scratch_at<float>(share, strip_), strip_outputs};
    Lookahead lookahead;
    if (chunk + 1 < banding_.chunks) request(lookahead, slopes.from_row(pixels), pixels, outputs_);
    for (std::int64_t first = 0; first < pixels; first += most_pixels) {
      const std::int64_t depth = std::min(most_pixels, pixels - first);
      for (std::int64_t output = 0; output < outputs_; output += strip_outputs) {
        const std::int64_t columns = std::min(strip_outputs, outputs_ - output);
        pack(slopes.from_row(first).from_column(output), depth, columns, strip);
        multiply({copy.data}, strip, sums_of(output, rows, share),
                 {rows, columns, depth, true, &lookahead, {.a = rows_.data()}, &pixels_[first]});
      }
    }
  }

  ir::Window window_;
  const float *x_, *slopes_;
  float* result_;
  std::int64_t images_, channels_, outputs_, taps_, plane_channels_;
  Banding banding_;
  Grid grid_;                        // of chunks by planes
  std::int64_t block_channels_ = 0;  // of one product
  // Offsets in the copy: of each channel and tap, of each pixel of a chunk, and of each line along
  // the last axis within a place on the first.
  Offsets rows_, pixels_, lines_;
  std::int64_t line_pixels_ = 1;
  ScratchPanel copy_, turned_, own_;
  std::size_t strip_ = 0, sums_ = 0;
};

}  // namespace

KernelPtr make_direct_weight_gradient(const plan::Call& call, const Environment& environment) {
  return std::make_unique<DirectWeightGradient>(call, environment);
}

}  // namespace einloom::cpu
