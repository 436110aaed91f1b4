#include "targets/reference/evaluate.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/dtype.h"
#include "base/error.h"
#include "base/quantized.h"
#include "base/random.h"

namespace einloom::reference {
namespace {

using namespace ir;
using Index = std::vector<std::int64_t>;

std::int64_t position(const Index& index, const Shape& shape) {
  std::int64_t flat = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) flat = flat * shape[axis] + index[axis];
  return flat;
}

/// Calls `visit(flat, index)` for each element in row-major order, with an index that it may
/// change.
template <class Visit>
void for_each_index(const Shape& shape, Visit visit) {
  Index index(shape.size());
  Index copy;
  for (std::int64_t flat = 0, count = element_count(shape); flat < count; ++flat) {
    copy = index;
    visit(flat, copy);
    for (auto axis = std::ssize(shape) - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) {
      index[axis] = 0;
    }
  }
}

/// Calls `visit(flat, place)` for each element in row-major order, where `place` begins at `start`
/// and moves by `steps[axis]` along each axis.
template <class Visit>
void walk(const Shape& shape, std::int64_t start, const Index& steps, Visit visit) {
  if (shape.empty()) return visit(0, start);
  const std::int64_t length = shape.back();
  const std::int64_t step = steps.back();
  for_each_index(Shape(shape.begin(), shape.end() - 1), [&](std::int64_t row, const Index& at) {
    const std::int64_t first = std::inner_product(at.begin(), at.end(), steps.begin(), start);
    for (std::int64_t i = 0; i < length; ++i) visit(row * length + i, first + i * step);
  });
}

/// Row-major steps, with 0 along the axes of size 1 so that they broadcast.
Index steps_through(const Shape& shape) {
  Index steps(shape.size());
  std::int64_t step = 1;
  for (auto axis = std::ssize(shape) - 1; axis >= 0; step *= shape[axis--]) {
    steps[axis] = shape[axis] == 1 ? 0 : step;
  }
  return steps;
}

// Several sums, so that an addition need not wait for the one before.
double dot(const double* a, const double* b, std::int64_t count) {
  constexpr int lanes = 8;
  std::array<double, lanes> sums{};
  const std::int64_t whole = count / lanes * lanes;
  for (std::int64_t i = 0; i < whole; i += lanes) {
    for (int lane = 0; lane < lanes; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  return std::inner_product(a + whole, a + count, b + whole, std::reduce(sums.begin(), sums.end()));
}

void onto_lattice(Index& index, const Lattice& lattice) {
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    index[axis] = lattice.start[axis] + index[axis] * lattice.step[axis];
  }
}

double combined(Combine combine, DType dtype, double old, double fresh) {
  if (combine == Combine::replace) return fresh;
  if (combine == Combine::sum && dtype == DType::f32) return old + fresh;
  return evaluate_scalar(scalar_of(combine), dtype, std::array{old, fresh});
}

class Evaluation {
 public:
  Evaluation(const Graph& graph, const Node& node, std::span<const Values* const> inputs)
      : graph_(graph),
        node_(node),
        inputs_(inputs),
        shape_(node.type().shape),
        result_(node.type().elements()) {}

  Values run() && {
    switch (node_.op) {
      case Op::literal: std::ranges::fill(result_, node_.get<Literal>().fill.value); break;
      case Op::constant: return node_.get<Constant>().array->values();
      case Op::iota: std::iota(result_.begin(), result_.end(), 0.0); break;
      case Op::random: random(); break;
      case Op::scalar: elementwise(); break;
      case Op::cast: cast(); break;
      case Op::dequantize: dequantize(); break;
      case Op::detach:
      case Op::checked_index:
      case Op::barrier:
      case Op::known_gradient:
      case Op::reshape: return in(0);
      case Op::expand: read_along(steps_through(shape_of(0))); break;
      case Op::permute: permute(); break;
      case Op::flip: flip(); break;
      case Op::slice: read_from([&](Index& at) { onto_lattice(at, node_.get<Lattice>()); }); break;
      case Op::pad: pad(); break;
      case Op::concat: concat(); break;
      case Op::gather:
        for_each_pick([&](auto place, auto pick) { result_[pick] = in(0)[place]; });
        break;
      case Op::scatter: scatter(); break;
      case Op::reduce: reduce(); break;
      case Op::matmul: matmul(); break;
      case Op::argsort: argsort(); break;
      default: fail_internally(fmt::format("{} is not a primitive", name_of(node_.op)));
    }
    return std::move(result_);
  }

 private:
  const Values& in(std::size_t index) const { return *inputs_[index]; }
  const Shape& shape_of(std::size_t index) const { return graph_.type(node_.inputs[index]).shape; }

  void random() {
    const auto half = [&](int i) -> std::uint64_t {
      return static_cast<std::uint32_t>(static_cast<std::int32_t>(in(0)[i]));
    };
    const std::uint64_t key =
        random_bits(half(0) | half(1) << 32, node_.get<RandomStream>().stream);
    for (std::size_t i = 0; i < result_.size(); ++i) result_[i] = random_uniform(key, i);
  }

  void elementwise() {
    const DType dtype = graph_.type(node_.inputs.back()).dtype;
    const Scalar scalar = node_.get<Scalar>();
    Values operands(inputs_.size());
    for (std::size_t i = 0; i < result_.size(); ++i) {
      for (std::size_t j = 0; j < operands.size(); ++j) operands[j] = in(j)[i];
      result_[i] = evaluate_scalar(scalar, dtype, operands);
    }
  }

  void cast() {
    const DType to = node_.type().dtype;
    std::ranges::transform(in(0), result_.begin(), [&](double x) { return convert(x, to); });
  }

  void dequantize() {
    const std::vector<std::uint8_t> blocks(in(0).begin(), in(0).end());
    std::vector<float> values(result_.size());
    quantized_format(node_.get<Quantized>().format)
        .decode(blocks.data(), values.data(), std::ssize(values));
    result_.assign(values.begin(), values.end());
  }

  /// Each result is the input at the index that `source` makes of the result's.
  template <class Source>
  void read_from(Source source) {
    for_each_index(shape_, [&](std::int64_t flat, Index& at) {
      source(at);
      result_[flat] = in(0)[position(at, shape_of(0))];
    });
  }

  void read_along(const Index& steps) {
    const Values& x = in(0);
    walk(shape_, 0, steps,
         [&](std::int64_t flat, std::int64_t place) { result_[flat] = x[place]; });
  }

  void permute() {
    const Index own = steps_through(shape_of(0));
    Index steps;
    for (int axis : node_.get<AxisList>().axes) steps.push_back(own[axis]);
    read_along(steps);
  }

  void flip() {
    read_from([&](Index& at) {
      for (int axis : node_.get<AxisList>().axes) at[axis] = shape_[axis] - 1 - at[axis];
    });
  }

  void pad() {
    const auto& padding = node_.get<Padding>();
    std::ranges::fill(result_, padding.fill.value);
    for_each_index(shape_of(0), [&](std::int64_t flat, Index& at) {
      onto_lattice(at, padding.lattice);
      result_[position(at, shape_)] = in(0)[flat];
    });
  }

  void concat() {
    const int axis = node_.get<AxisList>().axes[0];
    std::int64_t start = 0;
    for (std::size_t piece = 0; piece < inputs_.size(); ++piece) {
      for_each_index(shape_of(piece), [&](std::int64_t flat, Index& at) {
        at[axis] += start;
        result_[position(at, shape_)] = in(piece)[flat];
      });
      start += shape_of(piece)[axis];
    }
  }

  /// Calls `visit(place in x, place among the picks)` for each element with an index in range.
  template <class Visit>
  void for_each_pick(Visit visit) {
    const Shape& x = shape_of(0);
    const std::int64_t picks = shape_of(1)[1];
    for_each_index({x[0], picks, x[2]}, [&](std::int64_t flat, Index& at) {
      at[1] = static_cast<std::int64_t>(in(1)[at[0] * picks + at[1]]);
      if (at[1] >= 0 && at[1] < x[1]) visit(position(at, x), flat);
    });
  }

  void scatter() {
    result_ = in(0);
    for_each_pick([&](auto place, auto pick) {
      result_[place] =
          combined(node_.get<Combine>(), node_.type().dtype, result_[place], in(2)[pick]);
    });
  }

  void reduce() {
    const auto& reduction = node_.get<Reduction>();
    const DType dtype = node_.type().dtype;
    std::ranges::fill(result_, identity_of(reduction.combine, dtype));
    walk(shape_of(0), 0, steps_through(shape_), [&](std::int64_t flat, std::int64_t place) {
      result_[place] = combined(reduction.combine, dtype, result_[place], in(0)[flat]);
    });
  }

  void matmul() {
    const std::int64_t rows = shape_[shape_.size() - 2];
    const std::int64_t columns = shape_.back();
    const std::int64_t depth = shape_of(0).back();
    for (std::int64_t row = 0; row * columns < std::ssize(result_); ++row) {
      const double* a = in(0).data() + row * depth;
      const double* b = in(1).data() + row / rows * columns * depth;
      for (std::int64_t column = 0; column < columns; ++column) {
        result_[row * columns + column] = dot(a, b + column * depth, depth);
      }
    }
  }

  void argsort() {
    const bool descending = node_.get<SortOrder>() == SortOrder::descending;
    const std::int64_t length = shape_.back();
    for (std::int64_t start = 0; start < std::ssize(result_); start += length) {
      const std::span row(result_.data() + start, length);
      std::iota(row.begin(), row.end(), 0.0);
      std::stable_sort(row.begin(), row.end(), [&](double i, double j) {
        const double a = in(0)[start + static_cast<std::int64_t>(descending ? j : i)];
        const double b = in(0)[start + static_cast<std::int64_t>(descending ? i : j)];
        return a < b || (std::isnan(b) && !std::isnan(a));
      });
    }
  }

  const Graph& graph_;
  const Node& node_;
  std::span<const Values* const> inputs_;
  const Shape& shape_;
  Values result_;
};

}  // namespace

Values evaluate_node(const Graph& graph, const Node& node, std::span<const Values* const> inputs) {
  return Evaluation(graph, node, inputs).run();
}

std::vector<Values> evaluate(const Graph& graph, const std::vector<Values>& inputs) {
  std::vector<int> uses(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    for (Value input : node.inputs) ++uses[input.node];
  }
  const std::vector<Value> roots = graph.roots();
  for (Value root : roots) ++uses[root.node];

  std::vector<Values> values(graph.nodes.size());
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    std::vector<const Values*> operands;
    operands.reserve(node.inputs.size());
    for (Value input : node.inputs) operands.push_back(&values[input.node]);
    values[id] = node.op == Op::input ? inputs[node.get<InputSlot>().index]
                                      : evaluate_node(graph, node, operands);
    for (Value input : node.inputs) {
      if (--uses[input.node] == 0) values[input.node] = Values();
    }
  }
  std::vector<Values> results;
  results.reserve(roots.size());
  for (Value root : roots) results.push_back(values[root.node]);
  return results;
}

}  // namespace einloom::reference
