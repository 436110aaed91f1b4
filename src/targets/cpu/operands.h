// The operands of calls, as matrices.
#pragma once

#include "targets/cpu/kernel.h"
#include "targets/cpu/products/panel.h"

namespace einloom::cpu {

/// A tensor of matrices, one for each example and head.
class Heads {
 public:
  Heads(const plan::View& view, const Environment& environment, int head_axis = 2, int row_axis = 1)
      : first_{environment.address<float>(view), view.strides[row_axis]},
        example_stride_(view.strides[0]),
        head_stride_(view.strides[head_axis]) {}

  Matrix operator()(std::int64_t example, std::int64_t head) const {
    return {first_.data + example * example_stride_ + head * head_stride_, first_.row_stride};
  }

 private:
  Matrix first_;
  std::int64_t example_stride_, head_stride_;
};

/// A view with two axes or more, as the matrix of its first two. A single row serves for all.
template <class T>
Strided<const T> matrix_of(const plan::View& view, const Environment& environment) {
  return {environment.address<T>(view), view.strides[0], view.strides[1]};
}

/// Where a panel lies in the scratch area of each share.
struct ScratchPanel {
  std::size_t offset = 0;
  std::int64_t stride = 0;

  Matrix in(Share share) const { return {scratch_at<float>(share, offset), stride}; }
};

class PanelKernel : public Kernel {
 protected:
  ScratchPanel reserve_panel(std::int64_t rows, std::int64_t columns) {
    return {reserve(rows * panel_stride(columns) * sizeof(float)), panel_stride(columns)};
  }
};

}  // namespace einloom::cpu
