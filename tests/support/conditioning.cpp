#include "support/conditioning.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/random.h"
#include "passes/simplify.h"
#include "support/tolerance.h"

namespace einloom::testing {
namespace {

using namespace ir;

// Errors of 32 units in the last place may move a result by 5e-5 of its scale. Those of a device
// are at most 4, and so stay below its 1e-5.
constexpr double noise = 0x1p-18;
constexpr double allowed_share = 5e-5;

bool accumulates(const Node& node) {
  if (node.op == Op::reduce) return node.get<Reduction>().combine <= Combine::product;
  if (node.op == Op::scatter) return node.get<Combine>() <= Combine::product;
  return node.op == Op::matmul;
}

bool rounds(const Node& node) {
  if (node.op != Op::scalar) return false;
  constexpr Scalar exact[] = {Scalar::negate,  Scalar::abs,     Scalar::relu,
                              Scalar::maximum, Scalar::minimum, Scalar::select};
  return std::ranges::count(exact, node.get<Scalar>()) == 0;
}

void disturb(Values& values, std::uint64_t key, double size) {
  double* value = values.data();
  for (std::size_t i = 0, count = values.size(); i < count; ++i) {
    value[i] *= 1 + size * (2 * random_uniform(key, i) - 1);
  }
}

/// The value of every node, with relative errors of up to `size`.
std::vector<Values> run_with_errors(const Graph& graph, const std::vector<Values>& inputs,
                                    std::uint64_t key, double size) {
  std::vector<Values> values;
  for (const Node& node : graph.nodes) {
    const bool noisy = size != 0 && is_float(node.type().dtype);
    const std::uint64_t node_key = random_bits(key, values.size());
    std::vector<const Values*> operands;
    operands.reserve(node.inputs.size());
    for (Value input : node.inputs) operands.push_back(&values[input.node]);
    // The error of a sum follows the size of its terms, which may cancel.
    Values terms;
    if (noisy && accumulates(node)) {
      terms = *operands.back();
      disturb(terms, node_key, size);
      operands.back() = &terms;
    }
    Values result = node.op == Op::input ? inputs[node.get<InputSlot>().index]
                                         : reference::evaluate_node(graph, node, operands);
    if (noisy && rounds(node)) disturb(result, node_key, size);
    values.push_back(std::move(result));
  }
  return values;
}

// Infinities are exact: masks are made of them.
bool fits_f32(const Values& values) {
  return std::ranges::all_of(values, [](double value) {
    return value == 0 || std::isinf(value) || (std::abs(value) > 1e-30 && std::abs(value) < 1e30);
  });
}

bool stays_close(const Graph& graph, const std::vector<Values>& exact,
                 const std::vector<Values>& noisy) {
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    if (!is_float(graph.nodes[id].type().dtype) && exact[id] != noisy[id]) return false;
  }
  return std::ranges::all_of(graph.roots(), [&](Value root) -> bool {
    const Values& wanted = exact[root.node];
    return are_within(noisy[root.node], wanted, allowed_share * scale_of(wanted));
  });
}

}  // namespace

bool is_well_conditioned(const Graph& graph, const std::vector<Values>& inputs) {
  const Graph primitives = simplify(primitives_of(graph));
  const std::vector<Values> exact = run_with_errors(primitives, inputs, 0, 0);
  if (!std::ranges::all_of(exact, fits_f32)) return false;
  // Of two runs with opposite errors, one pushes a near tie over the edge.
  for (std::uint64_t key : {1, 2}) {
    for (double size : {noise, -noise}) {
      const std::vector<Values> noisy = run_with_errors(primitives, inputs, key, size);
      if (!stays_close(primitives, exact, noisy)) return false;
    }
  }
  return true;
}

}  // namespace einloom::testing
