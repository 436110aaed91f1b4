// Runs a ggml graph's nodes in order, on tensors that stand for its memory.
#include "lift/graph.h"

#include <algorithm>
#include <map>

#include "base/dtype.h"
#include "base/error.h"
#include "base/ggml_types.h"
#include "ggml_ops/linked.h"
#include "ggml_ops/nodes.h"
#include "lift/lifted_node.h"
#include "lift/region.h"

namespace einloom::lift {
namespace {

using capture::none;
using capture::TensorRecord;

Shape shape_of(const TensorRecord& record) { return {record.ne.rbegin(), record.ne.rend()}; }

std::optional<DType> stored_values(const TensorRecord& record) {
  return value_type(ggml_type_named(record.type));
}

/// What rules compute with: f32 or i32.
Type lifted_type(const TensorRecord& record) {
  return {compute_type(stored_values(record).value_or(DType::f32)), shape_of(record)};
}

std::int64_t elements_in(std::int64_t bytes, const TensorRecord& record) {
  if (bytes % record.block_bytes != 0) fail("a view's strides and offset must be whole elements");
  return bytes / record.block_bytes * record.block_elements;
}

Region region_of(const TensorRecord& record, std::int64_t length) {
  Shape strides(4);
  bool has_blocks = record.block_elements == 1;
  for (int i = 0; i < 4; ++i) {
    // Along one dimension of a quantized tensor, the stride is that of whole blocks.
    const bool along_blocks = !has_blocks && record.nb[i] == record.block_bytes &&
                              record.ne[i] % record.block_elements == 0;
    has_blocks = has_blocks || along_blocks;
    if (record.ne[i] > 1) strides[3 - i] = along_blocks ? 1 : elements_in(record.nb[i], record);
  }
  if (!has_blocks) fail("a view of a quantized tensor must keep its blocks together");
  return {shape_of(record), strides, elements_in(record.view_offset, record), length};
}

}  // namespace

Tensor rounded(Tensor x, DType dtype) {
  if (dtype != DType::f16 && dtype != DType::bf16) return x;
  Tensor exact = detach(x);
  Tensor stored = exact.as(dtype).as(DType::f32);
  return x + where(stored == exact, 0, stored - exact);  // infinities have no difference
}

class Lifting {
 public:
  Lifting(const Graph& graph, Builder& builder, const Hooks& hooks)
      : graph_(graph),
        builder_(builder),
        hooks_(hooks),
        caller_(builder.origin()),
        states_(graph.records_.size()) {
    lifted_.reserve(states_.size());  // they point at each other
  }

  Lifted run(const LeafSource& source) && {
    std::vector<int> leaves;
    for (int position = 0; position < std::ssize(states_); ++position) {
      const TensorRecord& record = graph_.records_[position];
      const OriginScope scope(builder_, origin_of(position));
      if (record.view_source == none) allocate(position);
      if (!computes_nothing(record)) {
        compute(position);
      } else if (record.view_source == none) {
        load(position, static_cast<int>(leaves.size()), source);
        leaves.push_back(position);
      }
    }
    Lifted lifted;
    for (const int result : graph_.results_) {
      const OriginScope scope(builder_, origin_of(result));
      lifted.results.push_back(read(result));
    }
    if (builder_.training()) block_lost_gradients(lifted.results);
    report_blockers();
    for (std::size_t i = 0; i < leaves.size(); ++i) {
      lifted.written.push_back(graph_.leaves_[i].is_written ? final_contents(leaves[i]) : Tensor());
    }
    return lifted;
  }

 private:
  /// What an owner holds at this point of the graph.
  struct Memory {
    std::int64_t length = 0;
    Tensor contents;
    int writes = 0;
    /// The node whose result is all of it.
    const LiftedNode* producer = nullptr;
  };

  struct State {
    Memory memory;
    /// The tensor's value, for as long as its owner has had `writes` writes.
    Tensor value;
    int writes = -1;
    /// The nearest tensor with a name: this one, or one that it comes from.
    const ggml_tensor* named = nullptr;
  };

  Memory& memory_of(int position) { return states_[graph_.owner(position)].memory; }

  Region region(int position) {
    const TensorRecord& record = graph_.records_[position];
    if (record.type != graph_.records_[graph_.owner(position)].type) {
      fail("a view must have the type of the tensor that it shows");
    }
    return region_of(record, memory_of(position).length);
  }

  std::string label(int position) const {
    const ggml_tensor* named = states_[position].named;
    if (named == graph_.tensors_[position]) return named->name;
    const std::string number = fmt::format("tensor {}", position);
    return named == nullptr ? number : fmt::format("{} after {}", number, std::string(named->name));
  }

  OriginPtr origin_of(int position) {
    const ggml_tensor* tensor = graph_.tensors_[position];
    const ggml_tensor*& named = states_[position].named;
    if (has_own_name(*tensor)) named = tensor;
    for (const int source : graph_.records_[position].sources) {
      if (named == nullptr && source != none) named = states_[source].named;
    }
    Origin origin = *caller_;
    if (hooks_.group) origin.groups.push_back(hooks_.group(*tensor));
    origin.groups.push_back(label(position));
    origin.call = tensor->op == GGML_OP_NONE ? "leaf" : ggml_op_desc(tensor);
    return std::make_shared<const Origin>(std::move(origin));
  }

  void allocate(int position) {
    const ggml_tensor& tensor = *graph_.tensors_[position];
    memory_of(position).length = static_cast<std::int64_t>(
        ggml_nbytes(&tensor) / ggml_type_size(tensor.type) * ggml_blck_size(tensor.type));
  }

  /// Zeros stand for memory that nothing has written.
  Tensor contents(int position) {
    const Memory& memory = memory_of(position);
    if (memory.contents.defined()) return memory.contents;
    return literal(builder_, 0, {lifted_type(graph_.records_[position]).dtype, {memory.length}});
  }

  void load(int position, int index, const LeafSource& source) {
    const Leaf& leaf = graph_.leaves_[index];
    if (!leaf.is_read && !leaf.is_written) return;
    if (!value_type(leaf.tensor->type)) return block(position, "einloom lacks this type");
    if (!ggml_is_contiguous(leaf.tensor)) return block(position, "a leaf must be contiguous");
    if (!leaf.is_read) return;
    const Tensor given = source(index);
    ensure(type_of(given).elements() == ggml_nelements(leaf.tensor) &&
               compute_type(given.dtype()) == lifted_type(graph_.records_[position]).dtype,
           "a leaf was given a tensor of another size or type");
    memory_of(position).contents = given;
    if (leaf.is_parameter) parameters_.push_back(given);
  }

  Tensor read_as_stored(int position) { return region(position).read(contents(position)); }

  Tensor read(int position) {
    State& state = states_[position];
    if (state.writes == memory_of(position).writes) return state.value;
    state.writes = memory_of(position).writes;
    try {
      // Targets look for a cast right after a weight, but only a part of a cache is worth one.
      const Region part = region(position);
      const Tensor all = contents(position);
      return state.value = widened(part.read(part.covers_all() ? widened(all) : all));
    } catch (const Error& error) {
      block(position, error.what());
      return state.value = literal(builder_, 0, lifted_type(graph_.records_[position]));
    }
  }

  void write(int position, const Tensor& value, const LiftedNode* producer = nullptr) {
    const Region part = region(position);
    Memory& memory = memory_of(position);
    memory.contents = part.written(part.covers_all() ? Tensor() : contents(position), value);
    memory.producer = part.is_reshape() ? producer : nullptr;
    ++memory.writes;
    states_[position].value = value;
    states_[position].writes = part.is_regular() ? memory.writes : -1;
  }

  void add_source(LiftedNode& lifted, int position) {
    const std::size_t index = lifted.sources.size();
    lifted.sources.emplace_back();
    lifted.producers.push_back(nullptr);
    if (position == none) return;
    if (ggml_ops::ignores_values(lifted.node.op, index)) {
      lifted.sources[index] = literal(builder_, 0, lifted_type(graph_.records_[position]));
      return;
    }
    lifted.sources[index] = read(position);
    if (blockers_.contains(position)) return;
    if (region(position).is_reshape()) lifted.producers[index] = memory_of(position).producer;
    // Only the rows that are picked need widening.
    if (lifted.node.op == "GET_ROWS" && index == 0) lifted.sources[0] = read_as_stored(position);
  }

  void compute(int position) {
    const TensorRecord& record = graph_.records_[position];
    LiftedNode& lifted = lifted_.emplace_back();
    positions_.push_back(position);
    lifted.node = {op_description(record), record.op_params, lifted_type(record),
                   ggml_ops::linked_version()};
    lifted.stored = stored_values(record).value_or(DType::f32);
    for (const int source : record.sources) add_source(lifted, source);
    while (lifted.sources.size() < capture::max_sources) add_source(lifted, none);
    try {
      lifted.result = rounded(result_of(position, lifted), lifted.stored);
      write(position, lifted.result, &lifted);
      if (record.op != "OPT_STEP_ADAMW") return;
      const std::array<Tensor, 2> moments = adamw_moments(builder_, lifted.node, lifted.sources);
      for (int i = 0; i < 2; ++i)
        write(record.sources[ggml_ops::overwritten_sources(record.op)[i]], moments[i]);
    } catch (const Error& error) {
      block(position, error.what());
      stand_in(position, lifted);
    }
  }

  /// Whether it is a CONT of a quantized tensor, whose values stay as they are.
  bool moves_blocks(const TensorRecord& record) const {
    return record.op == "CONT" && graph_.records_[record.sources[0]].type == record.type;
  }

  Tensor result_of(int position, const LiftedNode& lifted) {
    const TensorRecord& record = graph_.records_[position];
    const std::string unknown = ggml_ops::why_unknown(record, lifted.node.version);
    if (!unknown.empty()) fail("{}", unknown);
    if (record.block_elements > 1 && !moves_blocks(record)) {
      fail("einloom reads quantized tensors, but does not quantize");
    }
    if (!stored_values(record)) fail("einloom lacks this type");
    if (lifted.node.type.elements() == 0) return literal(builder_, 0, lifted.node.type);
    Tensor result;
    if (hooks_.result)
      result = hooks_.result(*graph_.tensors_[position], lifted.node, lifted.sources);
    if (!result.defined()) result = lift_idiom(builder_, lifted);
    return result.defined() ? result : lift_for_speed(builder_, lifted.node, lifted.sources);
  }

  /// Gives a blocked node a value that depends on its sources, so that the search goes on.
  void stand_in(int position, LiftedNode& lifted) {
    Tensor total = literal(builder_, 0, {DType::f32, {}});
    for (const Tensor& source : lifted.sources) {
      if (source.defined()) total += sum(source);
    }
    lifted.result = expand(total.as(lifted.node.type.dtype), lifted.node.type.shape);
    Memory& memory = memory_of(position);
    memory.contents = contents(position) + total.as(lifted.node.type.dtype);
    memory.producer = nullptr;
    states_[position].value = lifted.result;
    states_[position].writes = ++memory.writes;
  }

  Tensor final_contents(int position) {
    const OriginScope scope(builder_, origin_of(position));
    const Type type = stored_type(*graph_.tensors_[position]).type;
    return reshape(contents(position), type.shape).as(type.dtype);
  }

  void block(int position, std::string_view reason) { blockers_.emplace(position, reason); }

  void block_lost_gradients(std::span<const Tensor> results) {
    for (const LiftedNode* lifted : nodes_that_cut_off(parameters_, lifted_, results)) {
      block(positions_[lifted - lifted_.data()],
            "it has no gradient, and a parameter reaches the result only through such ops");
    }
  }

  void report_blockers() const {
    if (blockers_.empty()) return;
    std::string message =
        fmt::format("{} of the ggml graph's tensors cannot be lifted:", blockers_.size());
    for (const auto& [position, reason] : blockers_) {
      const ggml_tensor& tensor = *graph_.tensors_[position];
      message += fmt::format("\n  {} {:?}, {}{}: {}",
                             tensor.op == GGML_OP_NONE ? "leaf" : ggml_op_desc(&tensor),
                             label(position), ggml_type_name(tensor.type),
                             to_text(shape_of(graph_.records_[position])), reason);
    }
    throw Error(builder_.located(message));
  }

  const Graph& graph_;
  Builder& builder_;
  const Hooks& hooks_;
  OriginPtr caller_;
  std::vector<State> states_;
  std::vector<LiftedNode> lifted_;
  std::vector<int> positions_;  // of the nodes
  std::vector<Tensor> parameters_;
  std::map<int, std::string> blockers_;
};

Lifted Graph::lift(Builder& builder, const LeafSource& source, const Hooks& hooks,
                   Here here) const {
  const Call call(builder, "lift", here);
  return Lifting(*this, builder, hooks).run(source);
}

}  // namespace einloom::lift
