#include "passes/simplify.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "base/dtype.h"
#include "base/random.h"

namespace einloom {
namespace {

using namespace ir;

/// Attributes are left to the comparison, except where many nodes differ in nothing else: literals,
/// random numbers, and the slices of one tensor.
std::uint64_t hash_of(const Node& node) {
  auto hash = static_cast<std::uint64_t>(node.op);
  for (Value input : node.inputs) hash = random_bits(hash, input.node);
  for (std::int64_t size : node.type().shape) hash = random_bits(hash, size);
  if (node.op == Op::input) return random_bits(hash, node.get<InputSlot>().index);
  if (node.op == Op::random) return random_bits(hash, node.get<RandomStream>().stream);
  if (node.op == Op::slice) {
    for (std::int64_t start : node.get<Lattice>().start) hash = random_bits(hash, start);
  }
  if (node.op != Op::literal) return hash;
  return random_bits(hash, std::bit_cast<std::uint64_t>(node.get<Literal>().fill.value));
}

/// The quotient of two such numbers rounds to the same f32, whether it is taken in f32 or float64.
bool is_f32(std::optional<double> number) {
  return number && convert(*number, DType::f32) == *number;
}

/// Elements that follow each other in row-major order.
struct Run {
  std::int64_t begin = 0, end = 0;
  bool operator==(const Run&) const = default;
};

/// The elements of a lattice within `shape`, if they have no gaps.
std::optional<Run> run_of(const Lattice& lattice, const Shape& shape) {
  std::int64_t first = 0, last = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    first = first * shape[axis] + lattice.start[axis];
    last =
        last * shape[axis] + lattice.start[axis] + (lattice.count[axis] - 1) * lattice.step[axis];
  }
  if (last - first + 1 != element_count(lattice.count)) return std::nullopt;
  return Run{first, last + 1};
}

/// The axis along which the input of `second` goes on where that of `first` ends, if there is one.
std::optional<int> axis_of_contact(const Padding& first, const Padding& second) {
  if (first.shape != second.shape) return std::nullopt;
  for (int axis = 0; axis < std::ssize(first.shape); ++axis) {
    Lattice next = first.lattice;
    next.start[axis] += next.count[axis];
    next.count[axis] = second.lattice.count[axis];
    if (next.step[axis] == 1 && next == second.lattice) return axis;
  }
  return std::nullopt;
}

/// Builds the new graph. Each node is rewritten as it is added, so its inputs are simple already.
class Simplifier {
 public:
  /// The first result. Nodes with several are never rewritten, so the others follow it.
  Value add(Node node) {
    origin_ = node.origin;
    if (auto simpler = is_composite(node.op) ? std::nullopt : rewrite(node)) return *simpler;
    const std::uint64_t hash = hash_of(node);
    for (auto [it, end] = seen_.equal_range(hash); it != end; ++it) {
      const Node& old = graph_.nodes[it->second];
      if (node.op != Op::barrier && old.op == node.op && old.inputs == node.inputs &&
          old.attributes == node.attributes) {
        return {it->second};
      }
    }
    const auto id = static_cast<NodeId>(graph_.nodes.size());
    graph_.nodes.push_back(std::move(node));
    seen_.emplace(hash, id);
    return {id};
  }

  Graph& graph() { return graph_; }

 private:
  Value add(Op op, std::vector<Value> inputs, Attributes attributes) {
    graph_.add(op, std::move(inputs), std::move(attributes), origin_);
    Node node = std::move(graph_.nodes.back());
    graph_.nodes.pop_back();
    return add(std::move(node));
  }

  Value literal(double value, const Type& type) {
    return add(Op::literal, {}, Literal{{value}, type});
  }

  std::optional<double> literal_value(Value value) const {
    const Node& node = graph_.producer(value);
    if (node.op != Op::literal) return std::nullopt;
    return node.get<Literal>().fill.value;
  }

  bool is_empty(Value value) const { return graph_.type(value).elements() == 0; }

  std::optional<Value> rewrite(const Node& node) {
    if (node.op == Op::literal || node.op == Op::input) return std::nullopt;
    if (node.type().elements() == 0) return literal(0, node.type());
    if (node.inputs.empty()) return std::nullopt;
    if (node.op == Op::known_gradient || node.op == Op::custom_gradient) return node.inputs[0];
    if (std::ranges::any_of(node.inputs, [&](Value v) { return is_empty(v); }))
      return without_empty_inputs(node);
    if (node.op == Op::detach || node.op == Op::checked_index) return node.inputs[0];
    if (node.op == Op::scalar || node.op == Op::cast) return rewrite_elementwise(node);
    return only_rearranges(node.op) ? rewrite_view(node) : std::nullopt;
  }

  Value without_empty_inputs(const Node& node) {
    const Type& type = node.type();
    if (node.op == Op::scatter) return node.inputs[0];
    if (node.op == Op::pad) return literal(node.get<Padding>().fill.value, type);
    if (node.op == Op::reduce)
      return literal(identity_of(node.get<Reduction>().combine, type.dtype), type);
    if (node.op != Op::concat) return literal(0, type);  // a gather or a matmul
    std::vector<Value> pieces = node.inputs;
    std::erase_if(pieces, [&](Value piece) { return is_empty(piece); });
    return pieces.size() == 1 ? pieces[0] : add(Op::concat, pieces, node.attributes);
  }

  std::optional<Value> rewrite_view(const Node& node) {
    const Value input = node.inputs[0];
    if (auto fill = literal_value(input)) return literal(*fill, node.type());
    const Node& producer = graph_.producer(input);
    if (node.op == Op::reshape || node.op == Op::expand) {
      if (graph_.type(input) == node.type()) return input;
      if (producer.op == node.op) return add(node.op, producer.inputs, node.attributes);
    }
    if (node.op == Op::slice) return unpacked(node);
    if (node.op != Op::permute) return std::nullopt;

    std::vector<int> axes = node.get<AxisList>().axes;
    if (producer.op == Op::permute) {
      for (int& axis : axes) axis = producer.get<AxisList>().axes[axis];
      return add(Op::permute, producer.inputs, AxisList{axes});
    }
    std::erase_if(axes, [&](int axis) { return graph_.type(input).shape[axis] == 1; });
    if (std::ranges::is_sorted(axes)) return add(Op::reshape, {input}, node.type());
    return std::nullopt;
  }

  /// A slice that takes back what was joined or padded. ggml packs an op's results that way.
  std::optional<Value> unpacked(const Node& slice) {
    const std::optional<Run> run = run_of(slice.get<Lattice>(), graph_.type(slice.inputs[0]).shape);
    const Node* whole = &behind_reshape(slice.inputs[0]);
    if (run && whole->op == Op::pad) {
      const auto& padding = whole->get<Padding>();
      const std::optional<Run> filled = run_of(padding.lattice, padding.shape);
      if (filled == run) return add(Op::reshape, whole->inputs, slice.type());
      if (filled && (filled->end <= run->begin || run->end <= filled->begin))
        return literal(padding.fill.value, slice.type());
    }
    if (!run || whole->op != Op::concat ||
        element_count(std::span(whole->type().shape).first(whole->get<AxisList>().axes[0])) != 1) {
      return std::nullopt;
    }
    Run place;
    for (const Value piece : whole->inputs) {
      place = {place.end, place.end + graph_.type(piece).elements()};
      if (place == run) return add(Op::reshape, {piece}, slice.type());
    }
    return std::nullopt;
  }

  std::optional<Value> rewrite_elementwise(const Node& node) {
    const std::optional<double> first = literal_value(node.inputs[0]);
    if (node.op == Op::cast && first) {
      const DType from = graph_.type(node.inputs[0]).dtype;
      return literal(convert(convert(*first, from), node.type().dtype), node.type());
    }
    if (node.is(Scalar::divide) && is_f32(first) && is_f32(literal_value(node.inputs[1])))
      return literal(*first / *literal_value(node.inputs[1]), node.type());
    if (node.is(Scalar::multiply) && first == 1) return node.inputs[1];
    if (node.is(Scalar::multiply) || node.is(Scalar::divide)) {
      if (literal_value(node.inputs[1]) == 1) return node.inputs[0];
    }
    if (node.is(Scalar::select) && first) return node.inputs[*first != 0 ? 1 : 2];
    if (auto joined = node.is(Scalar::add) ? side_by_side(node) : std::nullopt) return joined;
    return before_expanding(node);
  }

  const Node& behind_reshape(Value value) const {
    const Node& node = graph_.producer(value);
    return node.op == Op::reshape ? graph_.producer(node.inputs[0]) : node;
  }

  /// The gradient of a tensor that is read in slices is a sum of paddings, each as large as the
  /// whole. Two that touch become one.
  std::optional<Value> side_by_side(const Node& sum) {
    const auto is_zero_padding = [&](Value value) {
      const Node& node = behind_reshape(value);
      return node.op == Op::pad && node.get<Padding>().fill.value == 0;
    };
    if (!std::ranges::all_of(sum.inputs, is_zero_padding)) return std::nullopt;
    Node first = behind_reshape(sum.inputs[0]), second = behind_reshape(sum.inputs[1]);
    if (second.get<Padding>().lattice.start < first.get<Padding>().lattice.start)
      std::swap(first, second);
    Padding padding = first.get<Padding>();
    const std::optional<int> axis = axis_of_contact(padding, second.get<Padding>());
    if (!axis) return std::nullopt;
    Value whole = joined(first.inputs[0], second.inputs[0], *axis);
    padding.lattice.count = graph_.type(whole).shape;
    whole = padding.lattice.count != padding.shape ? add(Op::pad, {whole}, padding)
                                                   : repeated(whole).value_or(whole);
    return add(Op::reshape, {whole}, sum.type());
  }

  /// In one node, unless copying its list of pieces again and again would take long.
  Value joined(Value first, Value second, int axis) {
    constexpr std::size_t most_pieces = 64;
    std::vector<Value> pieces;
    for (const Value part : {first, second}) {
      const Node& node = graph_.producer(part);
      if (node.op == Op::concat && node.get<AxisList>().axes[0] == axis &&
          node.inputs.size() < most_pieces) {
        pieces.insert(pieces.end(), node.inputs.begin(), node.inputs.end());
      } else {
        pieces.push_back(part);
      }
    }
    return add(Op::concat, pieces, AxisList{{axis}});
  }

  /// One piece several times over needs no memory.
  std::optional<Value> repeated(Value joined) {
    const Node concat = graph_.producer(joined);  // a copy, since the graph grows
    const Value piece = concat.inputs[0];
    if (std::ranges::count(concat.inputs, piece) < std::ssize(concat.inputs)) return std::nullopt;
    const int axis = concat.get<AxisList>().axes[0];
    Type type = graph_.type(piece);
    if (type.rank() == max_rank) return std::nullopt;
    type.shape.insert(type.shape.begin() + axis, 1);
    const Value once = add(Op::reshape, {piece}, type);
    type.shape[axis] = std::ssize(concat.inputs);
    return add(Op::reshape, {add(Op::expand, {once}, type)}, concat.type());
  }

  /// Where all operands repeat along an axis, computes once and repeats the result.
  std::optional<Value> before_expanding(const Node& node) {
    Shape needed(node.type().shape.size(), 1);
    for (Value input : node.inputs) {
      const Node& producer = graph_.producer(input);
      if (producer.op == Op::literal) continue;
      if (producer.op != Op::expand) return std::nullopt;
      std::ranges::transform(needed, graph_.type(producer.inputs[0]).shape, needed.begin(),
                             [](auto a, auto b) { return std::max(a, b); });
    }
    if (needed == node.type().shape) return std::nullopt;
    std::vector<Value> smaller;
    for (Value input : node.inputs) {
      const Type type{graph_.type(input).dtype, needed};
      const std::optional<double> fill = literal_value(input);
      smaller.push_back(fill ? literal(*fill, type)
                             : add(Op::expand, graph_.producer(input).inputs, type));
    }
    return add(Op::expand, {add(node.op, smaller, node.attributes)}, node.type());
  }

  Graph graph_;
  OriginPtr origin_;
  std::unordered_multimap<std::uint64_t, NodeId> seen_;
};

/// Passes each needed node to `add`, with its inputs translated by what `add` returned before.
void copy_needed(const Graph& graph, Graph& copy, const std::function<Value(Node)>& add) {
  const std::vector<bool> needed = needed_by(graph, graph.roots());
  std::vector<Value> first_results(graph.nodes.size());
  const auto translate = [&](Value old) {
    return Value{first_results[old.node].node, first_results[old.node].result + old.result};
  };
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    if (!needed[id]) continue;
    Node node = graph.nodes[id];
    for (Value& input : node.inputs) input = translate(input);
    first_results[id] = add(std::move(node));
  }
  copy.adopt_interface(graph, translate);
}

}  // namespace

bool only_rearranges(Op op) {
  return op == Op::reshape || op == Op::expand || op == Op::permute || op == Op::flip ||
         op == Op::slice;
}

Graph simplify(const Graph& graph) {
  Simplifier simplifier;
  copy_needed(graph, simplifier.graph(),
              [&](Node node) { return simplifier.add(std::move(node)); });
  return without_unused_nodes(simplifier.graph());
}

Graph without_unused_nodes(const Graph& graph) {
  Graph result;
  copy_needed(graph, result, [&](Node node) {
    result.nodes.push_back(std::move(node));
    return Value{static_cast<NodeId>(result.nodes.size()) - 1};
  });
  return result;
}

}  // namespace einloom
