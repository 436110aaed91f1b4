// Products and lookups that read a half-precision or quantized operand, and decode only as much of
// it at a time as stays in the cache.
#include "targets/cpu/decoder.h"
#include "targets/cpu/kernel.h"
#include "targets/cpu/panel.h"

namespace einloom::cpu {
namespace {

/// Where matrix `index` of a view `[batch... rows columns]` starts, past the view's own offset.
std::int64_t start_of_matrix(const plan::View& view, std::int64_t index) {
  std::int64_t start = 0;
  for (auto axis = std::ssize(view.shape) - 3; axis >= 0; --axis) {
    start += index % view.shape[axis] * view.strides[axis];
    index /= view.shape[axis];
  }
  return start;
}

class Encoded {
 public:
  Encoded(const plan::Call& call, const plan::View& view, const Environment& environment)
      : format_(fast_format(call.encoding)),
        bytes_(environment.addresses[view.buffer]),
        offset_(view.offset) {}

  std::int64_t block() const { return format_.block_values; }

  /// Consecutive values, from the one at `first` within the view.
  void decode(std::int64_t first, std::int64_t count, float* to) const {
    format_.decode(bytes_ + (offset_ + first) / block() * format_.block_bytes, to, count);
  }

 private:
  QuantizedFormat format_;
  const std::byte* bytes_;
  std::int64_t offset_;
};

/// The result is cut into a grid, with a cell for each share. A share goes through its columns a
/// panel at a time, and multiplies all of its rows with each.
class EncodedMatmul final : public Kernel {
 public:
  EncodedMatmul(const plan::Call& call, const Environment& environment)
      : a_(call.inputs[0]),
        b_(call.inputs[1]),
        a_data_(environment.address<float>(a_)),
        result_(environment.address<float>(call.results[0])),
        weight_(call, b_, environment),
        rows_(a_.shape.end()[-2]),
        columns_(b_.shape.end()[-2]),
        depth_(a_.shape.back()),
        batch_(element_count(a_.shape) / (rows_ * depth_)),
        along_depth_(b_.strides.back() == 1) {
    // A panel of about 200 KB leaves the second-level cache room for the other operand.
    constexpr std::int64_t panel_values = 48 << 10;
    constexpr std::int64_t strip = 4 * widest_vector;
    unit_ = along_depth_ ? widest_vector : std::max<std::int64_t>(weight_.block(), widest_vector);
    width_ = round_up(strip, unit_);
    const std::int64_t passes = divide_up(depth_, panel_values / width_);
    height_ = round_up(divide_up(depth_, passes), along_depth_ ? weight_.block() : 1);
    reserve(height_ * panel_stride(width_) * sizeof(float));
    lines_ = reserve(widest_vector * panel_stride(height_) * sizeof(float));

    const double cost = static_cast<double>(batch_ * columns_ * depth_) * (rows_ + decoding) / 2;
    divide(batch_ * rows_ * divide_up(columns_, unit_), cost, environment.threads);
    choose_grid();
  }

  void run(Share share) override {
    const std::int64_t cells = row_parts_ * column_parts_;
    const Range mine = share.of(batch_ * cells);
    for (std::int64_t task = mine.begin; task < mine.end; ++task) {
      const int cell = static_cast<int>(task % cells);
      const Range units = Share{cell % column_parts_, column_parts_}.of(divide_up(columns_, unit_));
      multiply_cell(task / cells, Share{cell / column_parts_, row_parts_}.of(rows_),
                    {units.begin * unit_, std::min(units.end * unit_, columns_)}, share);
    }
  }

 private:
  /// Decoding a panel costs as much as multiplying this many rows with it.
  static constexpr std::int64_t decoding = 16;

  void choose_grid() {
    const int cells = batch_ % shares() == 0 ? 1 : shares();
    std::int64_t least = -1;
    for (int parts = 1; parts <= cells; ++parts) {
      if (cells % parts != 0) continue;
      const std::int64_t work = divide_up(divide_up(columns_, unit_), parts) *
                                (divide_up(rows_, cells / parts) + decoding);
      if (least >= 0 && work >= least) continue;
      least = work;
      column_parts_ = parts;
      row_parts_ = cells / parts;
    }
  }

  void multiply_cell(std::int64_t matrix, Range rows, Range columns, Share share) const {
    if (rows.begin == rows.end) return;
    const Matrix panel{scratch_at<float>(share, 0), panel_stride(width_)};
    const ConstMatrix a{a_data_ + start_of_matrix(a_, matrix), a_.strides.end()[-2],
                        a_.strides.back()};
    float* result = result_ + (matrix * rows_ + rows.begin) * columns_;
    for (std::int64_t top = 0; top < depth_; top += height_) {
      for (std::int64_t left = columns.begin; left < columns.end; left += width_) {
        const Product product{rows.end - rows.begin, std::min(width_, columns.end - left),
                              std::min(height_, depth_ - top), top > 0};
        const std::int64_t first =
            start_of_matrix(b_, matrix) + left * b_.strides.end()[-2] + top * b_.strides.back();
        fill(panel, first, product, share);
        multiply({a.row(rows.begin) + top * a.column_stride, a.row_stride, a.column_stride}, panel,
                 {result + left, columns_}, product);
      }
    }
  }

  void fill(Matrix panel, std::int64_t first, const Product& size, Share share) const {
    if (!along_depth_) {
      for (std::int64_t k = 0; k < size.depth; ++k) {
        weight_.decode(first + k * b_.strides.back(), size.columns, panel.row(k));
        std::fill(panel.row(k) + size.columns, panel.row(k) + round_up(size.columns, widest_vector),
                  0.0F);
      }
      return;
    }
    const Matrix lines{scratch_at<float>(share, lines_), panel_stride(height_)};
    for (std::int64_t left = 0; left < size.columns; left += widest_vector) {
      const std::int64_t count = std::min<std::int64_t>(widest_vector, size.columns - left);
      for (std::int64_t line = 0; line < count; ++line)
        weight_.decode(first + (left + line) * b_.strides.end()[-2], size.depth, lines.row(line));
      pack(lines.transposed(), size.depth, count, {panel.data + left, panel.row_stride});
    }
  }

  plan::View a_, b_;
  const float* a_data_;
  float* result_;
  Encoded weight_;
  std::int64_t rows_, columns_, depth_, batch_;
  bool along_depth_;                     // whether the blocks lie that way, or along the columns
  std::int64_t unit_ = 0;                // in which the columns are dealt out
  std::int64_t width_ = 0, height_ = 0;  // of a panel
  std::size_t lines_ = 0;                // in the scratch area: decoded, and still to be transposed
  int row_parts_ = 1, column_parts_ = 1;
};

class EncodedGather final : public Kernel {
 public:
  EncodedGather(const plan::Call& call, const Environment& environment)
      : table_(call.inputs[0]),
        indices_(call.inputs[1]),
        values_(call, table_, environment),
        index_data_(environment.address<std::int32_t>(indices_)),
        result_(environment.address<float>(call.results[0])) {
    divide(element_count(indices_.shape), 4.0 * element_count(call.results[0].shape),
           environment.threads);
  }

  void run(Share share) override {
    const std::int64_t width = table_.shape[2];
    const Range mine = share.of(element_count(indices_.shape));
    for (std::int64_t i = mine.begin; i < mine.end; ++i) {
      const std::int64_t batch = i / indices_.shape[1];
      const std::int32_t index =
          index_data_[batch * indices_.strides[0] + i % indices_.shape[1] * indices_.strides[1]];
      if (index >= 0 && index < table_.shape[1]) {
        values_.decode(batch * table_.strides[0] + index * table_.strides[1], width,
                       result_ + i * width);
      } else {
        std::fill_n(result_ + i * width, width, 0.0F);
      }
    }
  }

 private:
  plan::View table_, indices_;
  Encoded values_;
  const std::int32_t* index_data_;
  float* result_;
};

}  // namespace

KernelPtr make_encoded(const plan::Call& call, const Environment& environment) {
  if (call.op == ir::Op::gather) return std::make_unique<EncodedGather>(call, environment);
  return std::make_unique<EncodedMatmul>(call, environment);
}

}  // namespace einloom::cpu
