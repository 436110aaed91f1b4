#include "targets/ggml/lowering/idioms.h"

#include <algorithm>
#include <cmath>

#include "targets/ggml/lowering/arithmetic.h"
#include "targets/ggml/lowering/contraction.h"

namespace einloom::ggml_target {
namespace {

using ir::Scalar;

/// A tree of scalar nodes over one argument and up to two numbers.
struct Formula {
  enum class Kind { argument, first_number, second_number, literal, scalar };

  Formula(Kind leaf) : kind(leaf) {}
  Formula(double number) : kind(Kind::literal), literal(number) {}
  Formula(Scalar function, std::vector<Formula> of)
      : kind(Kind::scalar), scalar(function), operands(std::move(of)) {}

  Kind kind;
  double literal = 0;
  Scalar scalar = Scalar::add;
  std::vector<Formula> operands;
};

/// What the leaves of a formula stand for.
struct Match {
  std::optional<ir::Value> argument;
  std::optional<double> first, second;

  bool holds(const ir::Graph& graph, const ir::Node& node, const Formula& formula) {
    if (!node.is(formula.scalar)) return false;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (!holds(graph, node.inputs[i], formula.operands[i])) return false;
    }
    return true;
  }

  bool holds(const ir::Graph& graph, ir::Value value, const Formula& formula) {
    const ir::Node& node = graph.producer(value);
    if (formula.kind == Formula::Kind::scalar) return holds(graph, node, formula);
    if (formula.kind == Formula::Kind::argument) return binds(argument, value);
    if (node.op != ir::Op::literal) return false;
    const double number = node.get<ir::Literal>().fill.value;
    if (formula.kind == Formula::Kind::literal)
      return static_cast<float>(number) == static_cast<float>(formula.literal);
    return binds(formula.kind == Formula::Kind::first_number ? first : second, number);
  }

  template <class T>
  static bool binds(std::optional<T>& leaf, T found) {
    if (!leaf) leaf = found;
    return leaf == found;
  }
};

struct Idiom {
  Formula formula;
  Value (*emit)(const Value& x, double first, double second);
};

template <ggml_tensor* (*function)(ggml_context*, ggml_tensor*)>
Value unary_idiom(const Value& x, double /*first*/, double /*second*/) {
  return apply(function, x);
}

Value leaky_relu_idiom(const Value& x, double slope, double /*second*/) {
  const Elements elements(as_f32(x), Need::dense);
  return elements.restore(
      x.emitter->call(ggml_leaky_relu, elements.tensor(), static_cast<float>(slope), false));
}

Value at_least(const Value& x, double low, double /*second*/) {
  return low == 0 ? apply(ggml_relu, x) : clamped(x, low, INFINITY);
}

Value at_most(const Value& x, double high, double /*second*/) {
  return clamped(x, -INFINITY, high);
}

Value between(const Value& x, double low, double high) {
  return clamped(x, std::min(low, high), high);
}

/// As ops/elementwise.cpp writes them.
std::vector<Idiom> make_idioms() {
  const Formula x(Formula::Kind::argument);
  const Formula a(Formula::Kind::first_number);
  const Formula b(Formula::Kind::second_number);
  const auto of = [](Scalar scalar, const auto&... operands) {
    return Formula(scalar, std::vector<Formula>{Formula(operands)...});
  };
  const double infinity = INFINITY;
  const Formula positive = of(Scalar::less, 0.0, x);
  const Formula raised = of(Scalar::select, of(Scalar::less, x, a), a, x);
  const Formula distance = of(Scalar::select, of(Scalar::equal, x, 0.0), 0.0,
                              of(Scalar::abs, of(Scalar::subtract, x, 0.0)));
  // As PyTorch's docs write hardsigmoid and hardswish.
  const Formula shifted = of(Scalar::add, x, 3.0);
  const Formula above_0 = of(Scalar::select, of(Scalar::less, shifted, 0.0), 0.0, shifted);
  const Formula ramp = of(Scalar::select, of(Scalar::less, 6.0, above_0), 6.0, above_0);
  const Formula hard_sigmoid = of(Scalar::divide, ramp, 6.0);
  return {
      {hard_sigmoid, unary_idiom<ggml_hardsigmoid>},
      {of(Scalar::multiply, x, hard_sigmoid), unary_idiom<ggml_hardswish>},
      {of(Scalar::divide, of(Scalar::multiply, x, ramp), 6.0), unary_idiom<ggml_hardswish>},
      {of(Scalar::select, positive, x, of(Scalar::multiply, a, x)), leaky_relu_idiom},
      {of(Scalar::select, positive, x, of(Scalar::expm1, of(Scalar::select, positive, 0.0, x))),
       unary_idiom<ggml_elu>},
      {of(Scalar::multiply, of(Scalar::select, of(Scalar::equal, x, -infinity), 0.0, x),
          of(Scalar::sigmoid, of(Scalar::multiply, 1.702, x))),
       unary_idiom<ggml_gelu_quick>},
      {of(Scalar::add, of(Scalar::maximum, x, 0.0),
          of(Scalar::log1p, of(Scalar::exp, of(Scalar::negate, distance)))),
       unary_idiom<ggml_softplus>},
      {of(Scalar::select, of(Scalar::less, b, raised), b, raised), between},
      {of(Scalar::maximum, x, a), at_least},
      {of(Scalar::maximum, a, x), at_least},
      {of(Scalar::minimum, x, a), at_most},
      {of(Scalar::minimum, a, x), at_most},
  };
}

/// The sum that `node` divides by the number of its terms, if it does.
const ir::Node* averaged_sum(const ir::Graph& graph, const ir::Node& node) {
  if (!node.is(Scalar::divide)) return nullptr;
  const ir::Node& sum = graph.producer(node.inputs[0]);
  const ir::Node& divisor = graph.producer(node.inputs[1]);
  if (sum.op != ir::Op::reduce || sum.get<ir::Reduction>().combine != ir::Combine::sum ||
      divisor.op != ir::Op::literal) {
    return nullptr;
  }
  const std::int64_t terms = graph.type(sum.inputs[0]).elements() / sum.type().elements();
  return divisor.get<ir::Literal>().fill.value == static_cast<double>(terms) ? &sum : nullptr;
}

}  // namespace

std::optional<Value> as_idiom(const ir::Graph& graph, const ir::Node& node,
                              const std::function<Value(ir::Value)>& lookup) {
  if (node.op != ir::Op::scalar || node.type().dtype != DType::f32) return std::nullopt;
  if (const ir::Node* sum = averaged_sum(graph, node))
    return mean(lookup(sum->inputs[0]), sum->get<ir::Reduction>().axes);
  static const std::vector<Idiom> idioms = make_idioms();
  for (const Idiom& idiom : idioms) {
    Match match;
    if (match.holds(graph, node, idiom.formula))
      return idiom.emit(lookup(*match.argument), match.first.value_or(0), match.second.value_or(0));
  }
  return std::nullopt;
}

}  // namespace einloom::ggml_target
