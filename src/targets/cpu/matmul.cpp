// Matrix products: oneDNN's for large matrices, our panels for small ones.
#include "targets/cpu/kernel.h"
#include "targets/cpu/onednn.h"
#include "targets/cpu/panel.h"
#include "targets/cpu/threads.h"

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

/// A batch with a matrix for each thread is divided; otherwise oneDNN divides each product.
class LargeMatmul final : public MatmulKernel {
 public:
  LargeMatmul(const plan::Call& call, const Environment& environment)
      : MatmulKernel(call, environment) {
    if (batch >= 4 * environment.threads || batch % environment.threads == 0)
      divide(batch, cost(), environment.threads);
    const ThreadLimit limit(shares() > 1 ? 1 : environment.threads);
    const auto descriptor = [](Matrix matrix, std::int64_t rows, std::int64_t columns) {
      return float_descriptor({rows, columns}, {matrix.row_stride, matrix.column_stride});
    };
    const dnnl::matmul::primitive_desc description(
        onednn_engine(), descriptor(a[0], product.rows, product.depth),
        descriptor(b[0].transposed(), product.depth, product.columns),
        descriptor(result[0], product.rows, product.columns), onednn_attributes());
    for (int share = 0; share < shares(); ++share) {
      primitives_.push_back({description, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}});
    }
    reserve(primitives_[0].scratch_bytes());
  }

  void run(Share share) override {
    const Range mine = share.of(batch);
    for (std::int64_t i = mine.begin; i < mine.end; ++i) {
      primitives_[share.index].run({a[i].data, b[i].data, result[i].data}, share.scratch);
    }
  }

 private:
  std::vector<Primitive> primitives_;
};

}  // namespace

KernelPtr make_matmul(const plan::Call& call, const Environment& environment) {
  const Stack a(call.inputs[0], environment);
  const Stack b(call.inputs[1], environment);
  // Packing costs as much as a few rows of the product, and panels are whole vectors wide.
  constexpr std::int64_t most_small_work = 1 << 18;
  const std::int64_t panel = round_up(b.rows(), widest_vector) * b.columns();
  if (std::max<std::int64_t>(a.rows(), 16) <= most_small_work / panel) {
    return std::make_unique<SmallMatmul>(call, environment);
  }
  return std::make_unique<LargeMatmul>(call, environment);
}

}  // namespace einloom::cpu
