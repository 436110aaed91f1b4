// The second operand of a product, which may be in half precision or quantized.
#pragma once

#include "targets/cpu/kernel.h"
#include "targets/cpu/products/decoder.h"

namespace einloom::cpu {

/// `[depth columns]`. Its lines, the runs of consecutive values, lie along either axis.
struct EncodedMatrix {
  const FastFormat* format = nullptr;
  EncodedLines lines;
  bool lies_along_depth = false;

  bool is_f32() const { return format->block_values == 1 && format->block_bytes == sizeof(float); }
  /// Only if it is f32.
  ConstMatrix floats() const {
    const ConstMatrix matrix{reinterpret_cast<const float*>(lines.data) + lines.first,
                             lines.stride / static_cast<std::int64_t>(sizeof(float))};
    return lies_along_depth ? matrix.transposed() : matrix;
  }

  /// Within the lines of a quantized matrix, parts start at a multiple of `group_values`.
  EncodedMatrix from(std::int64_t depth, std::int64_t column) const {
    const std::int64_t line = lies_along_depth ? column : depth;
    const std::int64_t value = lies_along_depth ? depth : column;
    return {format,
            {lines.data + line * lines.stride, lines.stride, lines.first + value},
            lies_along_depth};
  }

  /// The start of each of the first `count` lines becomes a row of `to`.
  void decode(std::int64_t count, std::int64_t values, Matrix to) const {
    format->decode_lines(*format, lines, count, values, to);
  }

  /// Asks for one of so many equal parts of its first `depth` by `columns` values.
  void request(Lookahead& lookahead, std::int64_t depth, std::int64_t columns,
               Share part = {}) const {
    const Range mine = part.of(lies_along_depth ? columns : depth);
    const auto bytes = static_cast<std::int64_t>(format->block_bytes);
    const std::int64_t begin = lines.first / format->block_values;
    const std::int64_t end =
        divide_up(lines.first + (lies_along_depth ? depth : columns), format->block_values);
    lookahead.request(lines.data + mine.begin * lines.stride + begin * bytes, (end - begin) * bytes,
                      mine.size(), lines.stride);
  }
};

/// Where matrix `index` of a view `[batch... rows columns]` starts, past the view's own offset.
inline std::int64_t start_of_matrix(const plan::View& view, std::int64_t index) {
  std::int64_t start = 0;
  for (auto axis = std::ssize(view.shape) - 3; axis >= 0; --axis) {
    start += index % view.shape[axis] * view.strides[axis];
    index /= view.shape[axis];
  }
  return start;
}

/// The matrices of the second operand of a call, `[batch... columns depth]`.
class EncodedStack {
 public:
  EncodedStack(const plan::Call& call, const Environment& environment)
      : view_(call.inputs[1]),
        format_(fast_format(call.encoding.empty() ? "f32" : call.encoding)),
        bytes_(environment.addresses[view_.buffer]) {}

  EncodedMatrix operator[](std::int64_t index) const {
    const std::int64_t column_stride = view_.strides.end()[-2], depth_stride = view_.strides.back();
    const bool along_depth = depth_stride == 1 || (view_.shape.back() == 1 && column_stride != 1);
    return {&format_,
            {bytes_ + bytes_of(view_.offset + start_of_matrix(view_, index)),
             bytes_of(along_depth ? column_stride : depth_stride)},
            along_depth};
  }

 private:
  std::int64_t bytes_of(std::int64_t values) const {
    return values / format_.block_values * static_cast<std::int64_t>(format_.block_bytes);
  }

  plan::View view_;
  FastFormat format_;
  const std::byte* bytes_;
};

}  // namespace einloom::cpu
