#include "targets/cpu/products/encoded_product.h"

#include <algorithm>

namespace einloom::cpu {

std::int64_t start_of_matrix(const plan::View& view, std::int64_t index) {
  std::int64_t start = 0;
  for (auto axis = std::ssize(view.shape) - 3; axis >= 0; --axis) {
    start += index % view.shape[axis] * view.strides[axis];
    index /= view.shape[axis];
  }
  return start;
}

EncodedProduct::EncodedProduct(const plan::Call& call, const Environment& environment)
    : view_(call.inputs[1]),
      weight_(call, view_, environment),
      depth_(view_.shape.back()),
      column_stride_(view_.strides.end()[-2]),
      depth_stride_(view_.strides.back()),
      along_depth_(depth_stride_ == 1 || (depth_ == 1 && column_stride_ > 1)),
      unit_(along_depth_ ? widest_vector : std::max<std::int64_t>(weight_.block(), widest_vector)) {
  // A panel of about 200 KB leaves the second-level cache room for the other operand.
  constexpr std::int64_t panel_values = 48 << 10;
  width_ = round_up(strip_columns, unit_);
  const std::int64_t passes = divide_up(depth_, panel_values / width_);
  height_ = round_up(divide_up(depth_, passes), along_depth_ ? weight_.block() : 1);
}

// After the panel come lines that are decoded, and still to be transposed.
std::int64_t EncodedProduct::scratch() const {
  return height_ * panel_stride(width_) + widest_vector * panel_stride(height_);
}

void EncodedProduct::run(const Rows& rows, std::int64_t matrix, Range columns,
                         float* scratch) const {
  const Matrix panel{scratch, panel_stride(width_)};
  const std::int64_t start = start_of_matrix(view_, matrix);
  const auto first_at = [&](std::int64_t top, std::int64_t left) {
    return start + left * column_stride_ + top * depth_stride_;
  };
  Lookahead lookahead;
  const auto request_panel = [&](std::int64_t top, std::int64_t left) {
    const std::int64_t width = std::min(width_, columns.end - left);
    const std::int64_t height = std::min(height_, depth_ - top);
    lookahead.clear();
    if (along_depth_) {
      weight_.request(lookahead, first_at(top, left), height, width, column_stride_);
    } else {
      weight_.request(lookahead, first_at(top, left), width, height, depth_stride_);
    }
    lookahead.spread_over(rows.count * width * height / products_of_a_turn);
  };
  for (std::int64_t top = 0; top < depth_; top += height_) {
    for (std::int64_t left = columns.begin; left < columns.end; left += width_) {
      const Product product{rows.count,
                            std::min(width_, columns.end - left),
                            std::min(height_, depth_ - top),
                            rows.accumulate || top > 0,
                            &lookahead,
                            rows.picked};
      fill(panel, first_at(top, left), product);
      if (left + width_ < columns.end) {
        request_panel(top, left + width_);
      } else if (top + height_ < depth_) {
        request_panel(top + height_, columns.begin);
      }
      multiply(rows.a.from_column(top), panel, rows.result.from_column(left), product);
    }
  }
}

void EncodedProduct::fill(Matrix panel, std::int64_t first, const Product& size) const {
  if (!along_depth_) {
    for (std::int64_t k = 0; k < size.depth; ++k) {
      weight_.decode(first + k * depth_stride_, size.columns, panel.row(k));
      std::fill(panel.row(k) + size.columns, panel.row(k) + round_up(size.columns, widest_vector),
                0.0F);
    }
    return;
  }
  const Matrix lines{panel.row(height_), panel_stride(height_)};
  for (std::int64_t left = 0; left < size.columns; left += widest_vector) {
    const std::int64_t count = std::min<std::int64_t>(widest_vector, size.columns - left);
    for (std::int64_t line = 0; line < count; ++line)
      weight_.decode(first + (left + line) * column_stride_, size.depth, lines.row(line));
    pack(lines.transposed(), size.depth, count, panel.from_column(left));
  }
}

}  // namespace einloom::cpu
