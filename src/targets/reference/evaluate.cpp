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

void onto_lattice(Index& index, const Lattice& lattice) {
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    index[axis] = lattice.start[axis] + index[axis] * lattice.step[axis];
  }
}

double combined(Combine combine, DType dtype, double old, double fresh) {
  if (combine == Combine::replace) return fresh;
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
      case Op::reshape: return in(0);
      case Op::expand: expand(); break;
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
    Values operands(inputs_.size());
    for (std::size_t i = 0; i < result_.size(); ++i) {
      for (std::size_t j = 0; j < operands.size(); ++j) operands[j] = in(j)[i];
      result_[i] = evaluate_scalar(node_.get<Scalar>(), dtype, operands);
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

  void expand() {
    read_from([&](Index& at) {
      for (std::size_t axis = 0; axis < at.size(); ++axis) at[axis] %= shape_of(0)[axis];
    });
  }

  void permute() {
    const std::vector<int>& axes = node_.get<AxisList>().axes;
    Index permuted;
    read_from([&](Index& at) {
      permuted = at;
      for (std::size_t axis = 0; axis < at.size(); ++axis) at[axes[axis]] = permuted[axis];
    });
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
    for_each_index(shape_of(0), [&](std::int64_t flat, Index& at) {
      for (int axis : reduction.axes) at[axis] = 0;
      double& total = result_[position(at, shape_)];
      total = combined(reduction.combine, dtype, total, in(0)[flat]);
    });
  }

  void matmul() {
    const std::int64_t rows = shape_[shape_.size() - 2];
    const std::int64_t columns = shape_.back();
    const std::int64_t depth = shape_of(0).back();
    for (std::int64_t i = 0; i < std::ssize(result_); ++i) {
      const std::int64_t batch = i / (rows * columns);
      const double* a = in(0).data() + i / columns * depth;
      const double* b = in(1).data() + (batch * columns + i % columns) * depth;
      result_[i] = std::inner_product(a, a + depth, b, 0.0);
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
