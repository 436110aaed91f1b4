#include "targets/ggml/lowering/translate.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "base/ggml_types.h"
#include "passes/channel_scales.h"
#include "passes/decompose.h"
#include "passes/simplify.h"
#include "targets/ggml/host.h"
#include "targets/ggml/lowering/contraction.h"
#include "targets/ggml/lowering/idioms.h"
#include "targets/ggml/lowering/indexing.h"
#include "targets/ggml/lowering/integers.h"
#include "targets/ggml/lowering/layers.h"
#include "targets/ggml/lowering/scalars.h"
#include "targets/ggml/lowering/windows.h"

namespace einloom::ggml_target {
namespace {

using ir::Node;
using ir::Op;

class Translation {
 public:
  Translation(const ir::Graph& graph, Emitter& emitter, const Sources& sources)
      : graph_(graph), emitter_(emitter), sources_(sources), readers_(graph.nodes.size()) {
    for (const Node& node : graph.nodes) {
      for (ir::Value input : node.inputs) readers_[input.node].push_back(&node);
    }
    for (ir::Value root : graph.roots()) readers_[root.node].push_back(nullptr);
  }

  std::vector<Value> run() {
    for (const Node& node : graph_.nodes) {
      emitter_.set_origin(node.origin);
      results_.push_back(results_of(node, values_of(node.inputs)));
    }
    return values_of(graph_.roots());
  }

 private:
  std::vector<Value> values_of(const std::vector<ir::Value>& values) const {
    std::vector<Value> found;
    found.reserve(values.size());
    for (ir::Value value : values) found.push_back(results_[value.node][value.result]);
    return found;
  }

  const std::vector<const Node*>& readers(const Node& node) const {
    return readers_[&node - graph_.nodes.data()];
  }

  std::vector<Value> results_of(const Node& node, const std::vector<Value>& x) {
    if (node.type().elements() == 0) return std::vector<Value>(node.results.size());
    if (emitter_.dialect().is_export()) {
      const auto lookup = [&](ir::Value value) { return results_[value.node][value.result]; };
      if (auto idiom = as_idiom(graph_, node, lookup)) return {*idiom};
    }
    if (node.op == Op::attention_gradient) return attention_gradient(x, node.get<ir::Attention>());
    if (node.op != Op::attention) return {result_of(node, x)};
    const bool has_gradient = std::ranges::any_of(readers(node), [](const Node* reader) {
      return reader != nullptr && reader->op == Op::attention_gradient;
    });
    return {attention(x, node.get<ir::Attention>(), has_gradient), {}};
  }

  Value result_of(const Node& node, const std::vector<Value>& x) {
    const Type& type = node.type();
    switch (node.op) {
      case Op::input: return sources_.inputs[node.get<ir::InputSlot>().index];
      case Op::literal: return literal(node.get<ir::Literal>().fill.value, type);
      case Op::constant: return constant_array(node);
      case Op::iota: return iota(type.shape[0]);
      case Op::random: return random(x[0], node.get<ir::RandomStream>());
      case Op::scalar: return scalar_function(node.get<ir::Scalar>(), last_operand_type(node), x);
      case Op::cast: return cast(x[0], last_operand_type(node), type.dtype);
      case Op::dequantize:
        if (!ggml_is_quantized(x[0].storage())) emitter_.refuse("only weights can be quantized");
        return x[0];
      case Op::barrier: return x[0];
      case Op::reshape: return reshape(x[0], type.shape);
      case Op::expand: return expand(x[0], type.shape);
      case Op::permute: return permute(x[0], node.get<ir::AxisList>().axes);
      case Op::flip: return flipped(x[0], node.get<ir::AxisList>().axes);
      case Op::slice: return sliced(x[0], node.get<ir::Lattice>());
      case Op::pad: return padded(x[0], node.get<ir::Padding>(), type.dtype);
      case Op::concat: return concat(x, node.get<ir::AxisList>().axes[0]);
      case Op::gather: return has_safe_indices(node) ? rows_at(x[0], x[1]) : gather(x[0], x[1]);
      case Op::scatter:
        return scatter(x[0], x[1], x[2],
                       {.combine = node.get<ir::Combine>(),
                        .type = storage_for(type.dtype),
                        .in_place = may_be_overwritten(graph_.producer(node.inputs[0])),
                        .has_safe_indices = has_safe_indices(node)});
      case Op::reduce: return reduce(x[0], node.get<ir::Reduction>(), type.dtype);
      case Op::matmul: return matmul(x[0], x[1], product_options(node));
      case Op::convolution:
        return convolution(x[0], x[1], node.get<ir::Window>(), product_options(node));
      case Op::transposed_convolution:
        return transposed_convolution(x[0], x[1], node.get<ir::Window>(), product_options(node));
      case Op::convolution_weight_gradient:
        return convolution_weight_gradient(x[0], x[1], node.get<ir::Window>());
      case Op::interpolate: return interpolate(x[0], node.get<ir::Resampling>());
      case Op::max_pool: return max_pool(x[0], node.get<ir::Window>());
      case Op::average_pool: return average_pool(x[0], node.get<ir::Window>());
      case Op::argsort: return argsort(x[0], node.get<ir::SortOrder>());
      case Op::softmax: return softmax(x[0]);
      case Op::cumsum: return cumsum(x[0]);
      case Op::layer_norm: return layer_norm(x[0], node.get<ir::Epsilon>().value);
      case Op::rms_norm: return rms_norm(x[0], node.get<ir::Epsilon>().value);
      case Op::rope: return rope(x[0], x[1], node.get<ir::Rope>());
      default: fail_internally(fmt::format("ggml has no {}", name_of(node.op)));
    }
  }

  DType last_operand_type(const Node& node) const { return graph_.type(node.inputs.back()).dtype; }

  bool has_safe_indices(const Node& node) const {
    return sources_.has_safe_indices && sources_.has_safe_indices(node);
  }

  /// The tables of a spectrogram are constants, and its values span more than f16 does.
  MatmulOptions product_options(const Node& product) const {
    const auto is_table = [&](ir::Value value) {
      while (only_rearranges(graph_.producer(value).op)) value = graph_.producer(value).inputs[0];
      return graph_.producer(value).op == Op::constant;
    };
    return {.exact =
                emitter_.dialect().is_export() && std::ranges::any_of(product.inputs, is_table)};
  }

  Value literal(double number, const Type& type) {
    return type.dtype == DType::i32 ? integer_constant(emitter_, number, type.shape)
                                    : constant(emitter_, number, type.shape);
  }

  Value constant_array(const Node& node) {
    const Array& array = *node.get<ir::Constant>().array;
    if (!sources_.upload) return computed_constant(array);
    const Node* reader = readers(node)[0];
    if (reader != nullptr && reader->op == Op::dequantize) {
      const auto& [format, shape] = reader->get<ir::Quantized>();
      return value_of(emitter_, sources_.upload(array, ggml_type_named(format), shape), shape);
    }
    Bounds bounds;
    if (!is_float(array.dtype())) {
      const auto [low, high] = std::ranges::minmax(array.values());
      bounds = {low, high};
    }
    return value_of(emitter_, sources_.upload(array, storage_for(array.dtype()), array.shape()),
                    array.shape(), bounds);
  }

  Value computed_constant(const Array& array) {
    constexpr std::int64_t most_elements = 64;
    if (array.size() > most_elements) {
      emitter_.refuse(
          fmt::format("a constant of {} elements is past the limit of {} in spliced "
                      "code; pass it as a ggml tensor",
                      array.size(), most_elements));
    }
    std::vector<Value> elements;
    for (double number : array.values()) elements.push_back(literal(number, {array.dtype(), {1}}));
    return reshape(concat(elements, 0), array.shape());
  }

  Value iota(std::int64_t count) {
    const Bounds bounds = {0, static_cast<double>(count - 1)};
    if (bounds.fits_f32()) return counting(emitter_, 0, count);
    return on_host("count", "ggml counts in f32, which stops at 2^24", {constant(emitter_, 0, {})},
                   {count}, GGML_TYPE_I32)
        .bounded(bounds);
  }

  Value random(const Value& key, const ir::RandomStream& random) {
    return on_host("random", "ggml draws no random numbers",
                   {stored_as(key, GGML_TYPE_I32), constant(emitter_, random.stream, {})},
                   random.shape, GGML_TYPE_F32)
        .bounded(zero_or_one);
  }

  Value argsort(const Value& x, ir::SortOrder order) {
    const Bounds places = {0, static_cast<double>(x.shape.back() - 1)};
    if (emitter_.dialect().is_export()) {
      const DistinctRows rows(as_f32(x), Need::dense);
      const ggml_sort_order direction =
          order == ir::SortOrder::ascending ? GGML_SORT_ORDER_ASC : GGML_SORT_ORDER_DESC;
      return rows.restore(emitter_.call(ggml_argsort, rows.tensor(), direction)).bounded(places);
    }
    return on_host(order == ir::SortOrder::ascending ? "argsort ascending" : "argsort descending",
                   "ggml's sort is not stable, and has no place for NaN", {x}, x.shape,
                   GGML_TYPE_I32)
        .bounded(places);
  }

  static Value flipped(Value x, const std::vector<int>& axes) {
    for (int axis : axes) x = flip(x, axis).bounded(x.bounds);
    return x;
  }

  static Value sliced(Value x, const ir::Lattice& lattice) {
    for (int axis = 0; axis < x.shape.size(); ++axis) {
      x = slice(x, axis, lattice.start[axis], lattice.count[axis], lattice.step[axis]);
    }
    return x;
  }

  Value padded(const Value& x, const ir::Padding& padding, DType dtype) {
    return pad(x, padding, literal(padding.fill.value, {dtype, {}}));
  }

  /// Whether `node` rearranges an input that will be replaced, and that nothing else reads.
  bool may_be_overwritten(const Node& node) const {
    if (readers(node).size() != 1) return false;
    if (node.op == Op::reshape || node.op == Op::permute) {
      return may_be_overwritten(graph_.producer(node.inputs[0]));
    }
    return node.op == Op::input &&
           std::ranges::count(graph_.updates, node.get<ir::InputSlot>().index, &ir::Update::input) >
               0;
  }

  const ir::Graph& graph_;
  Emitter& emitter_;
  const Sources& sources_;
  std::vector<std::vector<const Node*>> readers_;  // null stands for a root
  std::vector<std::vector<Value>> results_;
};

}  // namespace

ir::Graph lowered(const ir::Graph& traced, const Dialect& dialect) {
  ir::Graph graph = simplify(traced);
  if (dialect.is_export()) graph = simplify(fold_channel_scales(graph));
  return simplify(decompose(std::move(graph), has_kernel));
}

std::vector<Value> translate(const ir::Graph& graph, Emitter& emitter, const Sources& sources) {
  return Translation(graph, emitter, sources).run();
}

}  // namespace einloom::ggml_target
