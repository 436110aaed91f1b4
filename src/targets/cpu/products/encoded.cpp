// Products and lookups that read a half-precision or quantized operand.
#include "targets/cpu/kernel.h"
#include "targets/cpu/products/encoded_product.h"

namespace einloom::cpu {
namespace {

/// The result is cut into a grid, with a cell for each share.
class EncodedMatmul final : public Kernel {
 public:
  EncodedMatmul(const plan::Call& call, const Environment& environment)
      : a_(call.inputs[0]),
        a_data_(environment.address<float>(a_)),
        result_(environment.address<float>(call.results[0])),
        product_(call, environment),
        rows_(a_.shape.end()[-2]),
        columns_(call.inputs[1].shape.end()[-2]),
        batch_(element_count(a_.shape) / (rows_ * a_.shape.back())) {
    constexpr std::int64_t decoding = EncodedProduct::decoding;
    const std::int64_t units = divide_up(columns_, product_.unit());
    reserve(product_.scratch() * sizeof(float));
    const auto values = static_cast<double>(batch_ * columns_ * a_.shape.back());
    divide(batch_ * rows_ * units, values * static_cast<double>(rows_ + decoding) / 2,
           environment.threads);
    grid_ = Grid::cheapest(batch_ % shares() == 0 ? 1 : shares(), [&](Grid grid) {
      return divide_up(units, grid.column_parts) * (divide_up(rows_, grid.row_parts) + decoding);
    });
  }

  void run(Share share) override {
    const Range mine = share.of(batch_ * grid_.cells());
    for (std::int64_t task = mine.begin; task < mine.end; ++task) {
      const std::int64_t matrix = task / grid_.cells();
      const int cell = static_cast<int>(task % grid_.cells());
      const Range rows = grid_.rows_of(cell, rows_);
      const Range columns = grid_.columns_of(cell, columns_, product_.unit());
      if (rows.size() == 0) continue;
      const ConstMatrix a{a_data_ + start_of_matrix(a_, matrix), a_.strides.end()[-2],
                          a_.strides.back()};
      const Matrix result{result_ + matrix * rows_ * columns_, columns_};
      product_.run({a.from_row(rows.begin), result.from_row(rows.begin), rows.size()}, matrix,
                   columns, scratch_at<float>(share, 0));
    }
  }

 private:
  plan::View a_;
  const float* a_data_;
  float* result_;
  EncodedProduct product_;
  std::int64_t rows_, columns_, batch_;
  Grid grid_;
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
