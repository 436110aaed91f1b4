#include <algorithm>

#include "base/dtype.h"
#include "plan/loop.h"
#include "plan/stages.h"

namespace einloom::plan {
namespace {

using ir::Op;
using Kind = Instruction::Kind;

// A row is held whole while it is worked on, so a longer one is accumulated piece by piece.
constexpr std::int64_t longest_row = 1 << 16;

/// A short reduction across rows is a sum of slices, which needs no partial results. Each slice is
/// an instruction, which takes some elements to repay.
std::int64_t longest_unrolled_reduction(const Shape& result) {
  return std::clamp<std::int64_t>(element_count(result) / 8, 4, 32);
}

bool has_contiguous_rows(const View& view) {
  return view.shape.empty() || view.shape.back() == 1 || view.strides.back() == 1;
}

bool is_plain_matrix(const View& view) {
  const auto is_line = [&](std::size_t along, std::size_t across) {
    return (view.shape[along] == 1 || view.strides[along] == 1) &&
           (view.shape[across] == 1 || view.strides[across] >= view.shape[along]);
  };
  const std::size_t last = view.shape.size() - 1;
  return is_line(last, last - 1) || is_line(last - 1, last);
}

class Lowering {
 public:
  Lowering(const ir::Graph& graph, const PlanOptions& options)
      : graph_(graph), options_(options), views_(graph.nodes.size()) {
    for (int index = 0; index < graph.inputs.size(); ++index) {
      add_buffer(graph.inputs[index].type, {.kind = Buffer::Kind::input, .index = index});
    }
  }

  Plan run() && {
    for (std::size_t id = 0; id < graph_.nodes.size(); ++id) {
      origin_ = graph_.nodes[id].origin;
      const ir::Node& node = graph_.nodes[id];
      const std::size_t first_step = plan_.steps.size();
      views_[id] = lower_node(node);
      const auto is_behind = [&](ir::Value input) { return behind_barrier_[input.node]; };
      const bool waits = node.op == Op::barrier || std::ranges::any_of(node.inputs, is_behind);
      for (Step& step : std::span(plan_.steps).subspan(first_step)) step.waits = waits;
      behind_barrier_.push_back(waits && first_step == plan_.steps.size());
    }
    for (int index = 0; index < graph_.outputs.size(); ++index) {
      hand_over(graph_.outputs[index], Buffer::Kind::output, index);
    }
    for (const ir::Update& update : graph_.updates)
      hand_over(update.value, Buffer::Kind::update, update.input);
    drop_bypassed_casts();
    return std::move(plan_);
  }

 private:
  View& view_of(ir::Value value) { return views_[value.node][value.result]; }

  View add_buffer(const Type& type, Buffer buffer, const Order& order) {
    buffer.dtype = type.dtype;
    buffer.elements = type.elements();
    plan_.buffers.push_back(std::move(buffer));
    written_by_loop_.push_back(false);
    return dense_view(static_cast<BufferId>(plan_.buffers.size()) - 1, type.shape, order);
  }
  View add_buffer(const Type& type, Buffer buffer = {}) {
    return add_buffer(type, std::move(buffer), row_major_order(type.rank()));
  }

  View literal(double fill, const Type& type) {
    View view = add_buffer(type, {.kind = Buffer::Kind::literal, .fill = fill});
    std::ranges::fill(view.strides, 0);
    return view;
  }

  void add_step(Loop loop) {
    plan_.steps.push_back({std::move(loop), {origin_}});
    for (BufferId buffer : plan_.steps.back().writes()) written_by_loop_[buffer] = true;
  }

  /// The memory order of the first operand that has an element for each point.
  Order order_of(std::span<const ir::Value> operands) {
    for (ir::Value operand : operands) {
      if (!repeats(view_of(operand))) return memory_order(view_of(operand));
    }
    return row_major_order(graph_.type(operands[0]).rank());
  }

  void copy(const View& from, const View& to) {
    // Walking as the source's loop does lets the two merge; else the copy may merge with its
    // reader.
    const bool follow_source = written_by_loop_[from.buffer] && !repeats(from);
    LoopBuilder loop(plan_, from.shape, memory_order(follow_source ? from : to));
    loop.store(loop.load(from), to);
    add_step(loop.finish());
  }

  View copy_of(ir::Value value, const Order& order) {
    View result = add_buffer(graph_.type(value), {}, order);
    copy(view_of(value), result);
    return result;
  }

  /// The value in memory: as it is if `fits`, or else in `order`.
  View in_memory(ir::Value value, bool fits, const Order& order) {
    View& view = view_of(value);
    if (!plan_.buffers[view.buffer].has_memory()) return copy_of(value, order);
    if (!fits) view = copy_of(value, order);  // later calls share the copy
    return view;
  }
  View dense(ir::Value value, const Order& order) {
    return in_memory(value, is_dense(view_of(value), order), order);
  }
  View where_it_holds(ir::Value value, bool (*condition)(const View&)) {
    return in_memory(value, condition(view_of(value)), row_major_order(graph_.type(value).rank()));
  }

  std::vector<View> lower_node(const ir::Node& node) {
    const Type& type = node.type();
    if (type.elements() == 0) return {literal(0, type)};
    const auto input = [&] { return view_of(node.inputs[0]); };
    switch (node.op) {
      case Op::input:
        return {
            dense_view(node.get<ir::InputSlot>().index, type.shape, row_major_order(type.rank()))};
      case Op::literal: return {literal(node.get<ir::Literal>().fill.value, type)};
      case Op::constant:
        return {add_buffer(
            type, {.kind = Buffer::Kind::constant, .array = node.get<ir::Constant>().array})};
      case Op::iota: return {add_buffer(type, {.kind = Buffer::Kind::counter})};
      case Op::scalar:
      case Op::cast: return {elementwise(node)};
      case Op::barrier: return {input()};
      case Op::reshape: return {reshape(node.inputs[0], type.shape)};
      case Op::expand: return {expand(node)};
      case Op::permute: return {permuted(input(), node.get<ir::AxisList>().axes)};
      case Op::flip: return {flipped(input(), node.get<ir::AxisList>().axes)};
      case Op::slice: return {sliced(input(), node.get<ir::Lattice>())};
      case Op::pad: return {pad(node)};
      case Op::concat: return {concat(node)};
      case Op::reduce: return {reduce(node)};
      case Op::matmul: return {is_degenerate(node) ? degenerate_matmul(node) : matmul(node)};
      default: return call(node);
    }
  }

  View elementwise(const ir::Node& node) {
    const Order order = order_of(node.inputs);
    View result = add_buffer(node.type(), {}, order);
    LoopBuilder loop(plan_, result.shape, order);
    Instruction line{.kind = node.op == Op::cast ? Kind::cast : Kind::scalar,
                     .dtype = node.type().dtype};
    if (node.op == Op::scalar) line.scalar = node.get<ir::Scalar>();
    for (ir::Value input : node.inputs) line.operands.push_back(loop.load(view_of(input)));
    loop.store(loop.add(std::move(line)), result);
    add_step(loop.finish());
    return result;
  }

  View reshape(ir::Value input, const Shape& shape) {
    View view = view_of(input);
    if (!strides_after_reshape(view.shape, view.strides, shape)) {
      view = copy_of(input, row_major_order(view.shape.size()));
    }
    return {{view.buffer, view.offset, *strides_after_reshape(view.shape, view.strides, shape)},
            shape};
  }

  /// A row with gaps that is read many times, such as a tap of each channel's kernel, is gathered
  /// only once.
  View expand(const ir::Node& node) {
    constexpr std::int64_t many = 64;
    View view = view_of(node.inputs[0]);
    const Shape& shape = node.type().shape;
    bool has_gaps = !shape.empty() && view.shape.back() > 1 && view.strides.back() > 1;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      has_gaps = has_gaps && (view.shape[axis] == 1 || view.strides[axis] != 1);
    if (has_gaps && element_count(shape) >= many * element_count(view.shape))
      view = copy_of(node.inputs[0], row_major_order(shape.size()));
    return {view, shape};
  }

  View pad(const ir::Node& node) {
    const auto& padding = node.get<ir::Padding>();
    View result = add_buffer(node.type(), {}, order_of(node.inputs));
    copy(literal(padding.fill.value, node.type()), result);
    copy(view_of(node.inputs[0]), sliced(result, padding.lattice));
    return result;
  }

  View concat(const ir::Node& node) {
    const int axis = node.get<ir::AxisList>().axes[0];
    // A piece that is most of the result should not be transposed for the sake of the rest.
    const auto bulk = std::ranges::find_if(node.inputs, [&](ir::Value piece) {
      return 2 * graph_.type(piece).elements() > node.type().elements() && !repeats(view_of(piece));
    });
    View result = add_buffer(
        node.type(), {},
        bulk != node.inputs.end() ? memory_order(view_of(*bulk)) : order_of(node.inputs));
    ir::Lattice place{Shape(result.shape.size(), 0), Shape(result.shape.size(), 1), {}};
    for (ir::Value piece : node.inputs) {
      place.count = graph_.type(piece).shape;
      copy(view_of(piece), sliced(result, place));
      place.start[axis] += place.count[axis];
    }
    return result;
  }

  View reduce(const ir::Node& node) {
    const auto& reduction = node.get<ir::Reduction>();
    const View input = view_of(node.inputs[0]);
    Order order = memory_order(input);
    View result = add_buffer(node.type(), {}, order);
    const std::int64_t length = element_count(input.shape) / node.type().elements();

    std::erase_if(order, [&](int axis) { return input.shape[axis] == 1; });
    const bool along_rows =
        std::ranges::is_partitioned(order, [&](int axis) { return result.shape[axis] > 1; });
    if (length == 1 || (!along_rows && length <= longest_unrolled_reduction(result.shape))) {
      add_step(unrolled_reduction(input, reduction, result));
      return result;
    }
    LoopBuilder loop(plan_, input.shape, memory_order(input));
    const int value = loop.load(input);
    if (along_rows && length <= longest_row && !is_guarded_total(node)) {
      loop.store(loop.add({.kind = Kind::reduce,
                           .dtype = node.type().dtype,
                           .operands = {value},
                           .combine = reduction.combine}),
                 result);
      add_step(loop.finish(length));
    } else {
      loop.accumulate(value, reduction.combine, result);
      add_step(loop.finish());
    }
    return result;
  }

  /// Whether one bool decides if a reduction to a scalar sees anything. As an `accumulate`, it
  /// leaves its loop to `take_guard`, and what reads the total stays out of that loop.
  bool is_guarded_total(const ir::Node& node) const {
    const ir::Node& choice = graph_.producer(node.inputs[0]);
    if (node.type().elements() != 1 || !choice.is(ir::Scalar::select)) return false;
    const ir::Node& guard = graph_.producer(choice.inputs[0]);
    return guard.op == Op::expand && graph_.type(guard.inputs[0]).elements() == 1;
  }

  Loop unrolled_reduction(const View& input, const ir::Reduction& reduction, const View& result) {
    LoopBuilder loop(plan_, result.shape, memory_order(input));
    ir::Lattice place{Shape(input.shape.size(), 0), Shape(input.shape.size(), 1), result.shape};
    int total = -1;
    for (std::int64_t i = 0; i < element_count(input.shape) / element_count(result.shape); ++i) {
      std::int64_t rest = i;
      for (int axis : reduction.axes) {
        place.start[axis] = rest % input.shape[axis];
        rest /= input.shape[axis];
      }
      const int value = loop.load(sliced(input, place));
      total = i == 0 ? value
                     : loop.add({.kind = Kind::scalar,
                                 .dtype = plan_.buffers[result.buffer].dtype,
                                 .operands = {total, value},
                                 .scalar = ir::scalar_of(reduction.combine)});
    }
    loop.store(total, result);
    return loop.finish();
  }

  /// Whether `value` shows a quantized or half-precision input of the graph.
  bool is_decoded_input(ir::Value value, bool decoded = false) const {
    const ir::Node& node = graph_.producer(value);
    switch (node.op) {
      case Op::input: return decoded;
      case Op::cast:
      case Op::dequantize: return is_decoded_input(node.inputs[0], true);
      case Op::barrier:
      case Op::reshape:
      case Op::expand:
      case Op::permute:
      case Op::slice: return is_decoded_input(node.inputs[0], decoded);
      default: return false;
    }
  }

  /// Only the second operand can stay encoded, so a first one that is changes places with it.
  View matmul(ir::Node node) {
    if (!is_decoded_input(node.inputs[0]) || is_decoded_input(node.inputs[1])) return call(node)[0];
    Shape& shape = node.results[0].shape;
    Order axes = row_major_order(shape.size());
    std::swap(node.inputs[0], node.inputs[1]);
    std::swap(shape.end()[-2], shape.back());
    std::swap(axes.end()[-2], axes.back());
    return permuted(call(node)[0], axes);
  }

  /// Outer products and products of two vectors reuse nothing, so a loop does them best.
  bool is_degenerate(const ir::Node& matmul) const {
    const Shape& result = matmul.type().shape;
    const std::int64_t depth = graph_.type(matmul.inputs[0]).shape.back();
    return depth == 1 ||
           (result.back() == 1 && result[result.size() - 2] == 1 && depth <= longest_row);
  }

  View degenerate_matmul(const ir::Node& node) {
    View result = add_buffer(node.type());
    const auto with_new_axis = [](View view, int from_end) {
      view.shape.insert(view.shape.end() - from_end, 1);
      view.strides.insert(view.strides.end() - from_end, 0);
      return view;
    };
    Shape domain = result.shape;
    domain.push_back(graph_.type(node.inputs[0]).shape.back());
    LoopBuilder loop(plan_, domain, row_major_order(domain.size()));
    const int a = loop.load(with_new_axis(view_of(node.inputs[0]), 1));
    const int b = loop.load(with_new_axis(view_of(node.inputs[1]), 2));
    int value =
        loop.add({.kind = Kind::scalar, .operands = {a, b}, .scalar = ir::Scalar::multiply});
    if (domain.back() > 1) value = loop.add({.kind = Kind::reduce, .operands = {value}});
    loop.store(value, with_new_axis(result, 0));
    add_step(loop.finish(domain.back()));
    return result;
  }

  /// How much of each row of an `argsort` is read: little, for a top-k.
  std::int64_t sorted_prefix(const ir::Node& argsort) const {
    const ir::Value value{static_cast<ir::NodeId>(&argsort - graph_.nodes.data())};
    const std::int64_t all = argsort.type().shape.back();
    std::int64_t prefix = std::ranges::count(graph_.roots(), value) > 0 ? all : 1;
    for (const ir::Node& user : graph_.nodes) {
      if (std::ranges::count(user.inputs, value) == 0) continue;
      if (user.op != Op::slice) return all;
      const auto& lattice = user.get<ir::Lattice>();
      prefix = std::max(
          prefix, lattice.start.back() + (lattice.count.back() - 1) * lattice.step.back() + 1);
    }
    return prefix;
  }

  /// Whether an input or, with -1, the result of a convolution or a pooling is an image.
  static bool is_image(const ir::Node& node, int input) {
    if (!std::holds_alternative<ir::Window>(node.attributes)) return false;
    if (node.op == Op::convolution_weight_gradient) return input >= 0;
    return input != 1 || node.op == Op::max_pool_gradient;
  }

  /// An input, or for keys and values what it was widened from. A cast would go through all of a
  /// cache, of which attention reads only the part in use.
  ir::Value as_stored(const ir::Node& node, int index) {
    const ir::Value value = node.inputs[index];
    const ir::Node& source = graph_.producer(value);
    const bool is_widened = options_.encoded_operands && node.op == Op::attention &&
                            (index == 1 || index == 2) && source.op == Op::cast &&
                            is_float(graph_.type(source.inputs[0]).dtype);
    if (!is_widened) return value;
    bypassed_.insert(view_of(value).buffer);
    return source.inputs[0];
  }

  void drop_bypassed_casts() {
    if (bypassed_.empty()) return;
    const Usage usage(plan_);
    std::erase_if(plan_.steps, [&](const Step& step) {
      const BufferId result = step.writes()[0];
      return bypassed_.contains(result) && usage.readers(result).empty() &&
             plan_.buffers[result].kind == Buffer::Kind::temporary;
    });
  }

  View call_input(const ir::Node& node, int index) {
    const ir::Value value = as_stored(node, index);
    const int rank = graph_.type(value).rank();
    switch (node.op) {
      case Op::matmul: return where_it_holds(value, is_plain_matrix);
      case Op::expert_matmul:
        return where_it_holds(value, index == 1 ? is_plain_matrix : has_contiguous_rows);
      case Op::expert_weight_gradient:
      case Op::recurrence:
      case Op::recurrence_gradient:
      case Op::gather:
      case Op::scatter:
      case Op::attention:
      case Op::attention_gradient: return where_it_holds(value, has_contiguous_rows);
      default:
        return dense(value,
                     is_image(node, index) ? channels_last_order(rank) : row_major_order(rank));
    }
  }

  std::vector<View> call(const ir::Node& node) {
    Call call{node.op, node.attributes};
    const bool in_place = node.op == Op::scatter;
    for (int index = in_place ? 1 : 0; index < node.inputs.size(); ++index) {
      call.inputs.push_back(call_input(node, index));
    }
    for (const Type& type : node.results) {
      const Order order =
          is_image(node, -1) ? channels_last_order(type.rank()) : row_major_order(type.rank());
      call.results.push_back(in_place ? copy_of(node.inputs[0], order)
                                      : add_buffer(type, {}, order));
      written_by_loop_[call.results.back().buffer] = false;
    }
    std::vector<View> results = call.results;
    if (node.op == Op::argsort) call.results[0].shape.back() = sorted_prefix(node);
    plan_.steps.push_back({std::move(call), {origin_}});
    return results;
  }

  /// Has an output or an update computed where it belongs, or else copied there.
  void hand_over(ir::Value value, Buffer::Kind kind, int index) {
    const Type& type = graph_.type(value);
    if (type.elements() == 0) return;
    origin_ = graph_.producer(value).origin;
    View view = view_of(value);
    const Buffer& source = plan_.buffers[view.buffer];
    const Order order = row_major_order(type.rank());
    if (source.kind != Buffer::Kind::temporary || source.elements != type.elements() ||
        !is_dense(view, order)) {
      view = copy_of(value, order);
    }
    plan_.buffers[view.buffer].kind = kind;
    plan_.buffers[view.buffer].index = index;
  }

  const ir::Graph& graph_;
  const PlanOptions& options_;
  Plan plan_;
  std::vector<std::vector<View>> views_;
  std::vector<bool> written_by_loop_;
  std::vector<bool> behind_barrier_;  // for each node, whether it is a view of a `barrier`
  std::set<BufferId> bypassed_;       // results of casts that attention does not read
  OriginPtr origin_;
};

}  // namespace

Plan lower(const ir::Graph& graph, const PlanOptions& options) {
  return Lowering(graph, options).run();
}

}  // namespace einloom::plan
