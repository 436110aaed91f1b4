#include "inspect/referee/estimate.h"

#include <algorithm>
#include <cmath>

#include "inspect/referee/product.h"
#include "inspect/referee/vectors.h"
#include "targets/reference/evaluate.h"

namespace einloom::inspect {
namespace {

using ir::Op;
using ir::Scalar;

double square(double x) { return x * x; }

enum class OwnError {
  none,
  relative,
  // Kernels get the result from a value near 1, as `exp(x) - 1`, so a small one keeps its error.
  absolute,
};

OwnError own_error_of(Scalar scalar) {
  using enum Scalar;
  switch (scalar) {
    case negate:
    case abs:
    case relu:
    case floor:
    case floor_divide:
    case maximum:
    case minimum:
    case select: return OwnError::none;
    case expm1:
    case log:
    case log1p:
    case sin:
    case cos:
    case tanh:
    case erf:
    case gelu_erf:
    case gelu_tanh: return OwnError::absolute;
    case exp:
    case sqrt:
    case rsqrt:
    case sigmoid:
    case silu:
    case add:
    case subtract:
    case multiply:
    case divide:
    case remainder:
    case power:
    case atan2:
    case less:
    case less_equal:
    case equal:
    case not_equal:
    case logical_and:
    case logical_or:
    case logical_not: break;
  }
  return OwnError::relative;
}

bool rounds(Scalar scalar) { return own_error_of(scalar) != OwnError::none; }

Values evaluated(const ir::Graph& graph, const ir::Node& node,
                 std::span<const Values* const> inputs) {
  return node.op == Op::matmul ? matrix_product(*inputs[0], *inputs[1], node.type().shape)
                               : reference::evaluate_node(graph, node, inputs);
}

/// The variance of one node's result.
class Propagation {
 public:
  Propagation(const ir::Graph& graph, const ir::Node& node,
              const std::vector<const Estimate*>& operands, const Values& result,
              const Precision& precision)
      : graph_(graph), node_(node), operands_(operands), result_(result), precision_(precision) {}

  Values variances(bool is_last_product) const {
    if (precision_.exact || node_.type().dtype != DType::f32 || result_.empty()) return {};
    switch (node_.op) {
      case Op::scalar: return elementwise();
      case Op::matmul:
        return is_last_product ? with_drift(product(precision_.products))
                               : product(precision_.inner_products);
      case Op::reduce:
        return node_.get<ir::Reduction>().combine == ir::Combine::sum ? sum() : extreme();
      case Op::scatter: return node_.get<ir::Combine>() == ir::Combine::sum ? sum() : moved();
      case Op::detach: return {};  // rules detach only what a later step makes up for
      default: return moved();
    }
  }

 private:
  /// The node applied to `of(value, variance)` of each float operand. Indices stay as they are.
  template <class Function>
  Values applied_to(Function of) const {
    std::vector<Values> replaced(operands_.size());
    std::vector<const Values*> inputs;
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      const bool is_float = graph_.type(node_.inputs[i]).dtype == DType::f32;
      if (is_float) replaced[i] = mapped(*operands_[i], of);
      inputs.push_back(is_float ? &replaced[i] : &operands_[i]->values);
    }
    return evaluated(graph_, node_, inputs);
  }

  template <class Function>
  static Values mapped(const Estimate& operand, Function of) {
    const double* values = operand.values.data();
    const double* variances = operand.variances.data();
    const std::size_t count = operand.values.size();
    if (operand.variances.empty())
      return tabulate(count, [=](std::size_t i) { return of(values[i], 0.0); });
    return tabulate(count, [=](std::size_t i) { return of(values[i], variances[i]); });
  }

  Values moved() const {
    const auto is_exact = [](const Estimate* operand) { return operand->variances.empty(); };
    if (std::ranges::all_of(operands_, is_exact)) return {};
    return applied_to([](double /*value*/, double variance) { return variance; });
  }

  // An extreme is one of the elements, and softmax cancels the one that it subtracts. Of uncertain
  // elements, it may be any.
  Values extreme() const {
    if (!precision_.inherits) return {};
    Values variances = applied_to([](double /*value*/, double variance) { return variance; });
    const Values negated = applied_to([](double /*value*/, double variance) { return -variance; });
    std::ranges::transform(variances, negated, variances.begin(),
                           [](double a, double b) { return std::max(a, -b); });
    return variances;
  }

  // Moving each operand by its own deviation gives the slope without a table of derivatives.
  Values elementwise() const {
    const Scalar scalar = node_.get<Scalar>();
    Rounding own = rounds(scalar) ? precision_.step : Rounding();
    if (own_error_of(scalar) == OwnError::absolute) own.absolute = own.relative;
    // x / (1 + exp(-x)) is 0 once the power overflows, where the true value is still 2^-121.5.
    if (scalar == Scalar::silu) own.absolute = 0x1p-124;
    const double* result = result_.data();
    Values variances = tabulate(result_.size(), [=](std::size_t i) {
      return std::isfinite(result[i]) ? own.variance(result[i]) : 0;
    });
    double* total = variances.data();
    for (std::size_t j = 0; j < operands_.size(); ++j) {
      if (operands_[j]->variances.empty()) continue;
      const double* inherited = operands_[j]->variances.data();
      const auto add = [&](auto share) {
        assign_each(variances, [=](std::size_t i) {
          const double more = share(i);
          const bool counts = inherited[i] != 0;
          return total[i] + (std::isfinite(result[i]) && counts ? more : 0);
        });
      };
      if (precision_.inherits && !rounds(scalar)) {  // it may lie on the other side of a kink
        add([=](std::size_t i) { return inherited[i]; });
        continue;
      }
      const Values moved = with_operand_moved(j);
      add([=, other = moved.data()](std::size_t i) { return square(other[i] - result[i]); });
    }
    return variances;
  }

  Values with_operand_moved(std::size_t moving) const {
    const Values moved = mapped(*operands_[moving], [](double value, double variance) {
      return value + std::sqrt(variance);
    });
    std::vector<const Values*> inputs(operands_.size());
    for (std::size_t j = 0; j < inputs.size(); ++j)
      inputs[j] = j == moving ? &moved : &operands_[j]->values;
    return reference::evaluate_scalars(node_.get<Scalar>(), DType::f32, inputs);
  }

  // Each addition rounds a partial sum, which is about as large as the total or as a random walk
  // over the terms.
  Values sum() const {
    Values variances = applied_to([](double /*value*/, double variance) { return variance; });
    const Values squares =
        applied_to([](double value, double /*variance*/) { return square(value); });
    const Values counts = applied_to([](double /*value*/, double /*variance*/) { return 1.0; });
    for (std::size_t i = 0; i < variances.size(); ++i) {
      variances[i] +=
          counts[i] * precision_.sums.variance(std::sqrt(square(result_[i]) + squares[i]));
    }
    return variances;
  }

  Values product(const Rounding& addition) const {
    const auto terms = static_cast<double>(graph_.type(node_.inputs[0]).shape.back());
    const Rounding& factors = precision_.factors;
    const double share = 2 * square(factors.relative) + terms * square(addition.relative);
    // Adding this to a square makes the absolute error of a factor part of the relative one.
    const double floor = square(factors.absolute) / share;
    const auto squared = [=](double value, double /*variance*/) { return square(value) + floor; };
    const Values left = mapped(*operands_[0], [=](double value, double variance) {
      return variance + share * (square(value) + floor);
    });
    Values variances = multiplied(left, mapped(*operands_[1], squared));
    if (!operands_[1]->variances.empty()) {
      const Values more = multiplied(mapped(*operands_[0], squared), operands_[1]->variances);
      std::ranges::transform(variances, more, variances.begin(), std::plus());
    }
    for (std::size_t i = 0; i < variances.size(); ++i) {
      variances[i] += terms * addition.variance(result_[i]);
    }
    return variances;
  }

  // Errors of one sign add up in full, each a share of a partial sum that the terms' magnitudes
  // bound. Masked terms are zeros, which lose nothing.
  Values with_drift(Values variances) const {
    if (!precision_.drifts) return variances;
    const Values bounds =
        applied_to([](double value, double /*variance*/) { return std::abs(value); });
    const std::int64_t depth = graph_.type(node_.inputs[0]).shape.back();
    const std::int64_t columns = node_.type().shape.back();
    for (std::int64_t row = 0; row * columns < std::ssize(result_); ++row) {
      const auto left = std::span(operands_[0]->values).subspan(row * depth, depth);
      const auto terms = static_cast<double>(depth - std::ranges::count(left, 0.0));
      const double drift = 2 * terms * precision_.products.relative / deviations_allowed;
      for (std::int64_t i = row * columns; i < (row + 1) * columns; ++i) {
        variances[i] += square(drift * bounds[i]);
      }
    }
    return variances;
  }

  Values multiplied(const Values& left, const Values& right) const {
    return matrix_product(left, right, node_.type().shape);
  }

  const ir::Graph& graph_;
  const ir::Node& node_;
  const std::vector<const Estimate*>& operands_;
  const Values& result_;
  const Precision& precision_;
};

}  // namespace

Estimate estimate(const ir::Graph& graph, std::vector<Estimate> inputs,
                  const Precision& precision) {
  std::vector<int> uses(graph.nodes.size());
  int products_left = 0;
  for (const ir::Node& node : graph.nodes) {
    for (const ir::Value input : node.inputs) ++uses[input.node];
    products_left += node.op == Op::matmul ? 1 : 0;
  }
  ++uses[graph.outputs[0].node];

  std::vector<Estimate> estimates(graph.nodes.size());
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    const ir::Node& node = graph.nodes[id];
    if (node.op == Op::input) {
      estimates[id] = std::move(inputs[node.get<ir::InputSlot>().index]);
      continue;
    }
    if (node.op == Op::reshape && uses[node.inputs[0].node] == 1 &&
        node.type().dtype == DType::f32) {
      estimates[id] = std::move(estimates[node.inputs[0].node]);
      continue;
    }
    std::vector<const Estimate*> operands;
    std::vector<const Values*> values;
    for (const ir::Value input : node.inputs) {
      operands.push_back(&estimates[input.node]);
      values.push_back(&estimates[input.node].values);
    }
    products_left -= node.op == Op::matmul ? 1 : 0;
    Estimate& result = estimates[id];
    result.values = evaluated(graph, node, values);
    result.variances =
        Propagation(graph, node, operands, result.values, precision).variances(products_left == 0);
    for (const ir::Value input : node.inputs) {
      if (--uses[input.node] == 0) estimates[input.node] = {};
    }
  }
  return std::move(estimates[graph.outputs[0].node]);
}

}  // namespace einloom::inspect
