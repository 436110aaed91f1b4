// Matrix products, divided among the threads.
#include <atomic>

#include "targets/cpu/kernel.h"
#include "targets/cpu/products/blocked_product.h"

namespace einloom::cpu {
namespace {

/// The matrices of one operand.
class Stack {
 public:
  Stack(const plan::View& view, const Environment& environment)
      : view_(view),
        first_{environment.address<float>(view), view.strides.end()[-2], view.strides.back()} {
    // An axis of size 1 gets the stride that makes the matrix row-major or column-major.
    if (columns() == 1) first_.column_stride = 1;
    if (rows() == 1) first_.row_stride = first_.column_stride == 1 ? columns() : 1;
  }

  std::int64_t rows() const { return view_.shape[view_.shape.size() - 2]; }
  std::int64_t columns() const { return view_.shape.back(); }
  std::int64_t count() const { return element_count(view_.shape) / (rows() * columns()); }

  Matrix operator[](std::int64_t index) const {
    if (index == 0) return first_;
    return {first_.data + start_of_matrix(view_, index), first_.row_stride, first_.column_stride};
  }

 private:
  plan::View view_;
  Matrix first_;
};

double cost_of(const plan::Call& call, std::int64_t further_rows) {
  const Shape& b = call.inputs[1].shape;
  return static_cast<double>(element_count(b)) *
         static_cast<double>(call.inputs[0].shape.end()[-2] + further_rows) / 2;
}

class SmallMatmul final : public Kernel {
 public:
  SmallMatmul(const plan::Call& call, const Environment& environment)
      : a_(call.inputs[0], environment),
        b_(call.inputs[1], environment),
        result_(call.results[0], environment),
        product_{a_.rows(), b_.rows(), a_.columns()},
        batch_(a_.count()),
        is_panel_already_(b_[0].row_stride == 1 && product_.columns % widest_vector == 0) {
    reserve(product_.depth * panel_stride(product_.columns) * sizeof(float));
    divide(batch_, cost_of(call, 0), environment.threads);
  }

  void run(Share share) override {
    const Matrix packed{scratch_at<float>(share, 0), panel_stride(product_.columns)};
    const Range mine = share.of(batch_);
    for (std::int64_t i = mine.begin; i < mine.end; ++i) {
      const Matrix right = b_[i].transposed();
      if (!is_panel_already_) pack(right, product_.depth, product_.columns, packed);
      multiply(a_[i], is_panel_already_ ? right : packed, result_[i], product_);
    }
  }

 private:
  Stack a_, b_, result_;
  Product product_;
  std::int64_t batch_;
  bool is_panel_already_;
};

/// Each share computes the piece of its number, and then whichever is next.
class LargeMatmul final : public Kernel {
 public:
  LargeMatmul(const plan::Call& call, const Environment& environment)
      : a_(call.inputs[0], environment),
        result_(call.results[0], environment),
        b_(call, environment),
        rank_(call.inputs.size() > 2 ? call.inputs[2].shape.back() : 0),
        product_(b_[0], a_.rows(), result_.columns(), a_.columns(), environment.may_round, rank_) {
    if (rank_ > 0) thin_ = {{call.inputs[2], environment}, {call.inputs[3], environment}};
    const ProductWork work = product_.work(a_.count(), a_.rows(), result_.columns());
    reserve(product_.scratch_bytes());
    divide(work.batch * work.rows * divide_up(work.columns, work.unit),
           cost_of(call, call.encoding.empty() ? 0 : work.cost_of_b), environment.threads);
    // With whole rows, every share packs all of the second operand, which takes some to repay.
    const std::int64_t repaying_rows = (call.encoding.empty() ? 4 : 16) * work.cost_of_b * shares();
    by_rows_ = environment.wants_rows && work.batch == 1 &&
               (work.rows >= repaying_rows || grid_for(work, shares()).column_parts == 1);
    if (by_rows_) {
      for (int index = 0; index < shares(); ++index)
        pieces_.push_back({0, Share{index, shares()}.of(work.rows), {0, work.columns}});
    } else {
      pieces_ = pieces_for(work, shares());
    }
    next_ = shares();
  }

  std::int64_t rows() const override { return by_rows_ ? a_.rows() : 0; }

  void run(Share share) override {
    for (std::size_t index = share.index; index < pieces_.size(); index = next_++) {
      product_.run(operands_of(pieces_[index]), scratch_at<float>(share, 0), share.consumer);
      if (by_rows_) return;
    }
  }

  void finish(std::byte* /*scratch*/) override { next_ = shares(); }

 private:
  ProductOperands operands_of(const Piece& piece) const {
    const auto& [matrix, rows, columns] = piece;
    ProductOperands operands{
        .a = a_[matrix].from_row(rows.begin),
        .b = b_[matrix].from(0, columns.begin),
        .result = result_[matrix].from_row(rows.begin).from_column(columns.begin),
        .rows = rows.size(),
        .columns = columns.size(),
        .depth = a_.columns(),
        .rank = rank_};
    if (rank_ == 0) return operands;
    operands.thin_a = thin_[0][matrix].from_row(rows.begin);
    operands.thin_b = thin_[1][matrix].transposed().from_column(columns.begin);
    return operands;
  }

  Stack a_, result_;
  EncodedStack b_;
  std::vector<Stack> thin_;  // the operands of a product of low rank, if one is added
  std::int64_t rank_;
  BlockedProduct product_;
  bool by_rows_ = false;
  std::vector<Piece> pieces_;
  std::atomic<std::size_t> next_;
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
  if (call.encoding.empty() && is_small(call))
    return std::make_unique<SmallMatmul>(call, environment);
  return std::make_unique<LargeMatmul>(call, environment);
}

}  // namespace einloom::cpu
