// Matrix products, divided among the threads.
#include "targets/cpu/kernel.h"
#include "targets/cpu/products/blocked_product.h"

namespace einloom::cpu {
namespace {

/// The matrices of one operand.
class Stack {
 public:
  Stack(const plan::View& view, const Environment& environment)
      : view_(view), data_(environment.address<float>(view)) {}

  std::int64_t rows() const { return view_.shape[view_.shape.size() - 2]; }
  std::int64_t columns() const { return view_.shape.back(); }
  std::int64_t count() const { return element_count(view_.shape) / (rows() * columns()); }

  /// An axis of size 1 gets the stride that makes the matrix row-major or column-major.
  Matrix operator[](std::int64_t index) const {
    Matrix matrix{data_, view_.strides[view_.shape.size() - 2], view_.strides.back()};
    if (columns() == 1) matrix.column_stride = 1;
    if (rows() == 1) matrix.row_stride = matrix.column_stride == 1 ? columns() : 1;
    for (auto axis = std::ssize(view_.shape) - 3; axis >= 0; --axis) {
      matrix.data += index % view_.shape[axis] * view_.strides[axis];
      index /= view_.shape[axis];
    }
    return matrix;
  }

 private:
  plan::View view_;
  float* data_;
};

class MatmulKernel : public Kernel {
 protected:
  MatmulKernel(const plan::Call& call, const Environment& environment)
      : a(call.inputs[0], environment),
        b(call.inputs[1], environment),
        result(call.results[0], environment),
        product{a.rows(), b.rows(), a.columns()},
        batch(a.count()) {}

  double cost() const {
    return static_cast<double>(batch * product.rows * product.columns) *
           static_cast<double>(product.depth) / 2;
  }

  Stack a, b, result;
  Product product;
  std::int64_t batch;
};

class SmallMatmul final : public MatmulKernel {
 public:
  SmallMatmul(const plan::Call& call, const Environment& environment)
      : MatmulKernel(call, environment) {
    is_panel_already_ = b[0].row_stride == 1 && product.columns % widest_vector == 0;
    reserve(product.depth * panel_stride(product.columns) * sizeof(float));
    divide(batch, cost(), environment.threads);
  }

  void run(Share share) override {
    const Matrix packed{scratch_at<float>(share, 0), panel_stride(product.columns)};
    const Range mine = share.of(batch);
    for (std::int64_t i = mine.begin; i < mine.end; ++i) {
      const Matrix right = b[i].transposed();
      if (!is_panel_already_) pack(right, product.depth, product.columns, packed);
      multiply(a[i], is_panel_already_ ? right : packed, result[i], product);
    }
  }

 private:
  bool is_panel_already_ = false;
};

/// Each product is cut into a grid, and the cells of all are dealt out to the shares.
class LargeMatmul final : public MatmulKernel {
 public:
  LargeMatmul(const plan::Call& call, const Environment& environment)
      : MatmulKernel(call, environment) {
    reserve(blocked_scratch(product.columns, product.depth) * sizeof(float));
    divide(batch * product.rows * column_units(), cost(), environment.threads);
    // With whole rows, every share packs all of the second operand, which takes some to repay.
    if (environment.wants_rows && batch == 1 && product.rows >= 4 * fetching * shares()) {
      grid_.row_parts = shares();
    } else if (batch < 4 * shares() && batch % shares() != 0) {
      choose_grid();
    }
  }

  std::int64_t rows() const override {
    return batch == 1 && grid_.column_parts == 1 ? product.rows : 0;
  }

  void run(Share share) override {
    const int cells = grid_.cells();
    const Range mine = share.of(batch * cells);
    for (std::int64_t task = mine.begin; task < mine.end; ++task)
      multiply_cell(task / cells, static_cast<int>(task % cells), share);
  }

 private:
  /// Fetching and packing an operand costs as much as multiplying it with this many lines.
  static constexpr std::int64_t fetching = 24;

  std::int64_t column_units() const { return divide_up(product.columns, widest_vector); }

  void choose_grid() {
    grid_ = Grid::cheapest(shares(), [&](Grid grid) {
      return (divide_up(product.rows, grid.row_parts) + fetching) *
             (divide_up(column_units(), grid.column_parts) * widest_vector + fetching);
    });
  }

  void multiply_cell(std::int64_t matrix, int cell, Share share) const {
    const Range own = grid_.rows_of(cell, product.rows);
    const Range columns = grid_.columns_of(cell, product.columns, widest_vector);
    if (own.size() == 0 || columns.size() == 0) return;
    multiply_in_blocks({.a = a[matrix].from_row(own.begin),
                        .b = b[matrix].transposed().from_column(columns.begin),
                        .result = result[matrix].from_row(own.begin).from_column(columns.begin),
                        .rows = own.size(),
                        .columns = columns.size(),
                        .depth = product.depth},
                       scratch_at<float>(share, 0), share.consumer);
  }

  Grid grid_;
};

bool is_small(const plan::Call& call) {
  // Packing costs as much as a few rows of the product, and panels are whole vectors wide.
  constexpr std::int64_t most_small_work = 1 << 18;
  const Shape& b = call.inputs[1].shape;
  const std::int64_t panel = round_up(b.end()[-2], widest_vector) * b.back();
  return std::max<std::int64_t>(call.inputs[0].shape.end()[-2], 16) <= most_small_work / panel;
}

}  // namespace

KernelPtr make_matmul(const plan::Call& call, const Environment& environment) {
  if (is_small(call)) return std::make_unique<SmallMatmul>(call, environment);
  return std::make_unique<LargeMatmul>(call, environment);
}

}  // namespace einloom::cpu
