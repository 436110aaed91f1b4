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

/// Calls `visit(flat, index)` for each element in row-major order.
template <class Visit>
void for_each_index(const Shape& shape, Visit visit) {
  Index index(shape.size());
  for (std::int64_t flat = 0, count = element_count(shape); flat < count; ++flat) {
    visit(flat, index);
    for (auto axis = std::ssize(shape) - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) {
      index[axis] = 0;
    }
  }
}

/// The places of a tensor's elements in another tensor: from `start`, by `steps` along each axis.
struct Walk {
  Shape shape;
  std::int64_t start = 0;
  Index steps;

  /// Calls `visit(flat, place, length, step)` for runs of evenly spaced places, in row-major order.
  template <class Visit>
  void for_each_run(Visit visit) const {
    Shape outer = shape;
    std::int64_t length = 1;
    std::int64_t step = 0;
    for (; !outer.empty(); outer.pop_back()) {
      const std::int64_t next = steps[outer.size() - 1];
      if (length == 1) step = next;
      if (outer.back() != 1 && next != length * step) break;
      length *= outer.back();
    }
    if (length == 0) return;
    for_each_index(outer, [&](std::int64_t run, const Index& at) {
      visit(run * length, std::inner_product(at.begin(), at.end(), steps.begin(), start), length,
            step);
    });
  }

  void read(const Values& other, Values& own) const {
    for_each_run([&](std::int64_t flat, std::int64_t place, auto length, auto step) {
      if (step == 0) {
        std::fill_n(&own[flat], length, other[place]);
      } else {
        for (std::int64_t i = 0; i < length; ++i) own[flat + i] = other[place + i * step];
      }
    });
  }

  void write(const Values& own, Values& other) const {
    for_each_run([&](std::int64_t flat, std::int64_t place, auto length, auto step) {
      for (std::int64_t i = 0; i < length; ++i) other[place + i * step] = own[flat + i];
    });
  }
};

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

Walk walk_on(const Lattice& lattice, const Shape& whole) {
  Walk walk{lattice.count, 0, steps_through(whole)};
  for (std::size_t axis = 0; axis < whole.size(); ++axis) {
    walk.start += lattice.start[axis] * walk.steps[axis];
    // The step of a single place may be of any size.
    walk.steps[axis] *= lattice.count[axis] > 1 ? lattice.step[axis] : 0;
  }
  return walk;
}

double combined(Combine combine, DType dtype, double old, double fresh) {
  if (combine == Combine::replace) return fresh;
  if (combine == Combine::sum && dtype == DType::f32) return old + fresh;
  if (combine == Combine::max) return std::isnan(old) || old > fresh ? old : fresh;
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
      case Op::cast: cast(); break;
      case Op::dequantize: dequantize(); break;
      case Op::detach:
      case Op::checked_index:
      case Op::barrier:
      case Op::known_gradient:
      case Op::custom_gradient:
      case Op::reshape: return in(0);
      case Op::expand: Walk{shape_, 0, steps_through(shape_of(0))}.read(in(0), result_); break;
      case Op::permute: permute(); break;
      case Op::flip: flip(); break;
      case Op::slice: walk_on(node_.get<Lattice>(), shape_of(0)).read(in(0), result_); break;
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

  void permute() {
    const Index own = steps_through(shape_of(0));
    Index steps;
    for (int axis : node_.get<AxisList>().axes) steps.push_back(own[axis]);
    Walk{shape_, 0, steps}.read(in(0), result_);
  }

  void flip() {
    Walk walk{shape_, 0, steps_through(shape_)};
    for (int axis : node_.get<AxisList>().axes) {
      walk.start += (shape_[axis] - 1) * walk.steps[axis];
      walk.steps[axis] *= -1;
    }
    walk.read(in(0), result_);
  }

  void pad() {
    const auto& padding = node_.get<Padding>();
    std::ranges::fill(result_, padding.fill.value);
    walk_on(padding.lattice, shape_).write(in(0), result_);
  }

  void concat() {
    const int axis = node_.get<AxisList>().axes[0];
    Walk walk{.steps = steps_through(shape_)};
    for (std::size_t piece = 0; piece < inputs_.size(); ++piece) {
      walk.shape = shape_of(piece);
      walk.write(in(piece), result_);
      walk.start += walk.shape[axis] * walk.steps[axis];
    }
  }

  /// Calls `visit(place in x, place among the picks)` for each element with an index in range.
  template <class Visit>
  void for_each_pick(Visit visit) {
    const Shape& x = shape_of(0);
    const std::int64_t picks = shape_of(1)[1];
    for_each_index({x[0], picks}, [&](std::int64_t pick, const Index& at) {
      const auto row = static_cast<std::int64_t>(in(1)[pick]);
      if (row < 0 || row >= x[1]) return;
      for (std::int64_t i = 0; i < x[2]; ++i)
        visit((at[0] * x[1] + row) * x[2] + i, pick * x[2] + i);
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
    const Walk walk{shape_of(0), 0, steps_through(shape_)};
    walk.for_each_run([&](std::int64_t flat, std::int64_t place, auto length, auto step) {
      const double* x = in(0).data() + flat;
      const auto merge = [&](double a, double b) {
        return combined(reduction.combine, dtype, a, b);
      };
      if (step == 0) {
        result_[place] = std::accumulate(x, x + length, result_[place], merge);
        return;
      }
      for (std::int64_t i = 0; i < length; ++i, place += step)
        result_[place] = merge(result_[place], x[i]);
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
  if (node.op == Op::scalar)
    return evaluate_scalars(node.get<Scalar>(), graph.type(node.inputs.back()).dtype, inputs);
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
