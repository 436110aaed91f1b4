// Sums of shifted slices, which become one loop. So does the gradient, after one padding, where
// that of the slices would pad for each tap.
#include "ops/short_convolution.h"

#include <einloom/layers.h>

#include "ops/composites.h"

namespace einloom {
namespace {

Tensor rows_from(const Tensor& x, std::int64_t first, std::int64_t count) {
  return slice(x, 1, {first, first + count});
}

/// `term`, but zeros where the column `tap` of `counts`, if there is one, is false.
Tensor if_counted(const Tensor& term, const Tensor& counts, std::int64_t tap) {
  return counts.defined() ? where(slice(counts, 2, {tap, tap + 1}), term, 0) : term;
}

Tensor counted_taps(Tensors inputs) { return inputs.size() > 2 ? inputs[2] : Tensor(); }

}  // namespace

Tensor short_convolution(Tensor x, Tensor kernel, const Tensor& starts, Here here) {
  const Call call(x, "short_convolution", here, kernel, starts);
  const std::int64_t taps = kernel.shape()[0];
  std::vector inputs = {x.as(DType::f32),
                        expand(kernel.as(DType::f32), {x.shape()[0], taps, kernel.shape()[1]})};
  if (starts.defined()) {
    const Shape column = {starts.shape()[0], starts.shape()[1], 1};
    Tensor continues = !pad(reshape(starts, column), {{taps - 1, 0}, {}});
    // The last tap is the token's own. One before counts if no example starts in between.
    std::vector<Tensor> counts(taps, literal(x, 1, {DType::boolean, column}));
    for (std::int64_t tap = taps - 2; tap >= 0; --tap)
      counts[tap] = counts[tap + 1] && rows_from(continues, tap + 1, column[1]);
    inputs.push_back(cat(counts, 2));
  }
  return call.builder().add_all(ir::Op::short_convolution, inputs, {})[0];
}

Tensor short_convolution_body(Tensors inputs) {
  const std::int64_t taps = inputs[1].shape()[1];
  const std::int64_t tokens = inputs[0].shape()[1] - taps + 1;
  Tensor total;
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    Tensor term = rows_from(inputs[0], tap, tokens) * rows_from(inputs[1], tap, 1);
    term = if_counted(term, counted_taps(inputs), tap);
    total = total.defined() ? total + term : term;
  }
  return total;
}

std::vector<Tensor> short_convolution_gradients(Tensors inputs, Tensor dy) {
  const std::int64_t taps = inputs[1].shape()[1];
  const std::int64_t rows = inputs[0].shape()[1];
  const Tensor counts = counted_taps(inputs);
  const auto padded = [&](const Tensor& x) { return pad(x, {{taps - 1, taps - 1}, {}}); };

  // The gradient by x is the same op, with the taps in reverse.
  std::vector reversed = {padded(dy), flip(inputs[1], 1)};
  std::vector<Tensor> d_kernel(taps), columns;
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    Tensor terms = dy * rows_from(inputs[0], tap, dy.shape()[1]);
    d_kernel[tap] = sum(if_counted(terms, counts, tap), 1, {.keepdims = true});
    if (!counts.defined()) continue;
    columns.push_back(rows_from(padded(slice(counts, 2, {taps - 1 - tap, taps - tap})), tap, rows));
  }
  if (counts.defined()) reversed.push_back(cat(columns, 2));
  return {Builder::of(dy).add_all(ir::Op::short_convolution, reversed, {})[0], cat(d_kernel, 1)};
}

}  // namespace einloom
