// Matrix products. cuBLASLt is column-major, so it computes each result transposed: b aᵀ.
#include <algorithm>
#include <numeric>

#include "base/dtype.h"
#include "base/error.h"
#include "targets/cuda/launches.h"

namespace einloom::cuda {
namespace {

/// The distance between the matrices of a view, if it is always the same and forward.
std::optional<std::int64_t> batch_stride(const plan::View& view) {
  const Shape batch(view.shape.begin(), view.shape.end() - 2);
  const std::optional<Shape> strides =
      plan::strides_after_reshape(batch, view.strides, {element_count(batch)});
  return strides && strides->front() >= 0 ? std::optional(strides->front()) : std::nullopt;
}

plan::View as_one_batch(Launches& launches, const plan::View& view) {
  if (batch_stride(view)) return view;
  return launches.copy_of(view, plan::row_major_order(view.shape.size()));
}

/// The matrices of a view, or their transposes if `transposed`.
Matrix matrix_of(const Launches& launches, const plan::View& view, bool transposed) {
  const std::size_t last = view.shape.size() - 1;
  const bool by_rows = (view.shape[last] == 1 || view.strides[last] == 1) &&
                       (view.shape[last - 1] == 1 || view.strides[last - 1] >= view.shape[last]);
  const std::size_t along = by_rows ? last : last - 1;
  const std::size_t across = by_rows ? last - 1 : last;
  Matrix matrix{.dtype = launches.dtype(view),
                .rows = view.shape[along],
                .columns = view.shape[across],
                .leading = view.shape[across] == 1 ? view.shape[along] : view.strides[across],
                .batch_stride = *batch_stride(view),
                .transposed = by_rows != transposed};
  const auto element = static_cast<std::int64_t>(size_of(matrix.dtype));
  matrix.alignment = std::gcd(std::gcd(view.offset, matrix.batch_stride) * element, 256);
  return matrix;
}

}  // namespace

void add_product(Launches& launches, const plan::Call& call) {
  const plan::View a = as_one_batch(launches, call.inputs[0]);
  const plan::View b = as_one_batch(launches, call.inputs[1]);
  const plan::View& result = call.results[0];
  Product product{.a = matrix_of(launches, b, false),
                  .b = matrix_of(launches, a, true),
                  .d = matrix_of(launches, result, true),
                  .tf32 = launches.precision() == ComputePrecision::tf32};
  Launch launch{.label = fmt::format("cuBLASLt {} {} {}", name_of(product.a.dtype),
                                     to_text(a.shape), to_text(b.shape)),
                .operands = {reading(b), reading(a), writing(result)}};
  Shape batch_strides = {product.a.batch_stride, product.b.batch_stride, product.d.batch_stride};
  if (call.inputs.size() > 2) {
    const bool is_bias = plan::repeats(call.inputs[2]);
    product.addend = is_bias ? Product::Addend::column : Product::Addend::matrix;
    launch.label += is_bias ? " + bias" : " + matrix";
    launch.operands.push_back(reading(call.inputs[2]));
    batch_strides.push_back(is_bias ? 0 : product.d.batch_stride);
  }
  const std::int64_t batch = element_count(std::span(a.shape).first(a.shape.size() - 2));
  for (std::int64_t left = batch; left > 0; left -= product.batch) {
    product.batch = std::min(left, Product::largest_batch);
    launch.routine = launches.gpu().routine(product);
    if (launch.routine == nullptr) fail("cuda: there is no algorithm for {}", launch.label);
    launches.add(launch);
    for (std::size_t i = 0; i < batch_strides.size(); ++i)
      launch.operands[i].offset += product.batch * batch_strides[i];
  }
}

}  // namespace einloom::cuda
