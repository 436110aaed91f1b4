// `dot` and `einsum`, as one `matmul` for each pair of operands.
#include <algorithm>
#include <array>
#include <bit>

#include "base/dtype.h"
#include "ops/notation/contraction_order.h"
#include "ops/notation/lower.h"
#include "ops/primitives.h"

namespace einloom::lowering {
namespace {

bool ends_with(const AxisIds& axes, const AxisIds& end) {
  return std::equal(end.rbegin(), end.rend(), axes.rbegin());
}

// `axes` in the order of `model`, with those that it lacks at the end.
AxisIds ordered_like(const AxisIds& model, const AxisIds& axes) {
  return merged(those_of(model, [&](AxisId id) { return contains(axes, id); }), axes);
}

// Sums over the axes that no other operand and no output has, which only `einsum` allows.
void sum_lone_axes(const Arranger& arranger, std::vector<Labelled>& inputs, const AxisIds& output) {
  const auto is_shared = [&](AxisId id) {
    return contains(output, id) || !std::has_single_bit(presence(inputs, id));
  };
  for (Labelled& x : inputs) {
    if (std::ranges::all_of(x.axes, is_shared)) continue;
    const Groups groups = cut(arranger.groups_of(x), is_shared);
    std::vector<int> summed;
    for (int i = 0; i < groups.size(); ++i) {
      if (!groups[i].empty() && !is_shared(groups[i][0])) summed.push_back(i);
    }
    x = {sum(arranger.align(x, groups), summed, {.keepdims = true}).as(x.tensor.dtype()),
         those_of(x.axes, is_shared)};
  }
}

class PairProduct {
 public:
  PairProduct(const Arranger& arranger, const Labelled& a, const Labelled& b, const AxisIds& kept,
              const AxisIds& output)
      : arranger_(arranger), a_(a), b_(b), kept_(kept), output_(output) {}

  Labelled compute() {
    // An operand that already ends in the summed axes, as a weight does, stays as it is.
    const AxisIds summed_in_a = shared(a_, false);
    summed_ = shared(b_, false);
    if (summed_.empty()) return multiply();
    if (!ends_with(b_.axes, summed_) && ends_with(a_.axes, summed_in_a)) summed_ = summed_in_a;
    batch_ = shared(a_, true);
    if (batch_ != shared(b_, true)) batch_ = ordered_like(output_, batch_);

    Labelled left = as_matrices(a_, b_);
    Labelled right = as_matrices(b_, a_);
    const AxisIds free = ordered_like(output_, merged(left.axes, right.axes));
    if (!left.axes.empty() && contains(right.axes, free[0])) std::swap(left, right);
    return {matmul(left.tensor, right.tensor), merged(merged(batch_, left.axes), right.axes)};
  }

 private:
  // The axes of both operands that are kept, or those that are not, in the order of `x`.
  AxisIds shared(const Labelled& x, bool kept) const {
    return those_of(x.axes, [&](AxisId id) {
      return contains(a_.axes, id) && contains(b_.axes, id) && contains(kept_, id) == kept;
    });
  }

  Labelled multiply() const {
    const Groups groups = cut_by_presence({ordered_like(output_, kept_)}, std::array{a_, b_});
    return {arranger_.align(a_, groups) * arranger_.align(b_, groups), flattened(groups)};
  }

  // `x` as `[batch... rows summed]`, labelled with the axes of its rows only.
  Labelled as_matrices(const Labelled& x, const Labelled& other) const {
    AxisIds rows = those_of(x.axes, [&](AxisId id) { return !contains(other.axes, id); });
    // If `x` must be permuted anyway, that may as well save permuting the result.
    if (merged(merged(batch_, rows), summed_) != x.axes) rows = ordered_like(output_, rows);
    Groups groups;
    groups.reserve(batch_.size() + 2);
    for (const AxisId id : batch_) groups.push_back({id});
    groups.push_back(rows);
    groups.push_back(summed_);
    return {arranger_.align(x, groups), std::move(rows)};
  }

  const Arranger& arranger_;
  const Labelled& a_;
  const Labelled& b_;
  const AxisIds& kept_;
  const AxisIds& output_;
  AxisIds summed_;
  AxisIds batch_;
};

}  // namespace

Labelled contract(const Arranger& arranger, std::vector<Labelled> inputs) {
  const AxisIds output = axes_of(arranger.solution().outputs[0]);
  DType dtype = inputs[0].tensor.dtype();
  for (const Labelled& x : inputs) dtype = promote(dtype, x.tensor.dtype());
  // Partial results are not rounded to half precision. A single `matmul` widens its own operands.
  for (Labelled& x : inputs) {
    if (inputs.size() == 2 && is_float(x.tensor.dtype())) continue;
    x.tensor = x.tensor.as(is_float(dtype) ? DType::f32 : dtype);
  }

  sum_lone_axes(arranger, inputs, output);
  while (inputs.size() > 1) {
    Groups operands;
    operands.reserve(inputs.size());
    for (const Labelled& x : inputs) operands.push_back(x.axes);
    const auto [first, second, kept] = next_contraction(arranger, operands, output);
    inputs[first] = PairProduct(arranger, inputs[first], inputs[second], kept, output).compute();
    inputs.erase(inputs.begin() + static_cast<std::ptrdiff_t>(second));
  }
  return {inputs[0].tensor.as(dtype), std::move(inputs[0].axes)};
}

}  // namespace einloom::lowering
