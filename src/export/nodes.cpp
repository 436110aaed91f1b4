#include "export/nodes.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "capture/recorder/describe.h"
#include "passes/simplify.h"
#include "targets/ggml/lowering/scalars.h"
#include "targets/ggml/lowering/translate.h"

namespace einloom::exporting {
namespace {

using ggml_target::EmittedNode;
using ggml_target::Need;

/// ggml has no integer arithmetic, and f32 is exact for sums of a few numbers of this size.
void limit_other_integers(const Signature& signature, std::vector<ArgumentRange>& ranges) {
  constexpr std::int64_t limit = 1 << 22;
  const std::vector<ExportInput>& inputs = signature.function->inputs;
  for (int i = 0; i < inputs.size(); ++i) {
    const Array& example = inputs[i].example;
    if (example.dtype() != DType::i32 && example.dtype() != DType::i64) continue;
    if (std::ranges::count(ranges, i, &ArgumentRange::argument) > 0) continue;
    if (std::ranges::all_of(example.values(), [](double x) { return std::abs(x) <= limit; }))
      ranges.push_back({i, -limit, limit, limit});
  }
}

std::uint64_t calls_of(const ir::Graph& traced) {
  Fingerprint calls;
  const Origin* last = nullptr;
  for (const ir::Node& node : traced.nodes) {
    if (!node.origin || node.origin.get() == last || only_rearranges(node.op)) continue;
    last = node.origin.get();
    calls.add(Fingerprint(last->call, last->site.line));
  }
  return calls.value();
}

/// `origin` in those of its groups that `name` belongs to.
OriginPtr within_groups_of(const std::string& name, const OriginPtr& origin) {
  Origin own = origin ? *origin : Origin();
  std::string prefix;
  std::erase_if(own.groups,
                [&](const std::string& group) { return !name.starts_with(prefix += group + "."); });
  return std::make_shared<const Origin>(std::move(own));
}

class Emission {
 public:
  Emission(ir::Graph graph, const IndexChecks& checks, const StoredTensors& tensors,
           std::span<const ggml_type> types)
      : graph_(std::move(graph)),
        tensors_(tensors),
        context_(ggml_target::make_context((graph_.inputs.size() + 1) * ggml_tensor_overhead())) {
    list_.checks = checks;
    for (const ir::Input& input : graph_.inputs) add_input(input, types);
    restore_constants();
  }

  NodeList run() && {
    const std::vector<bool> safe = nodes_with_safe_indices(graph_, list_.checks.ranges);
    sources_.has_safe_indices = [&](const ir::Node& node) -> bool {
      return safe[&node - graph_.nodes.data()];
    };
    const std::vector<ggml_target::Value> roots = translate(graph_, emitter_, sources_);
    std::vector<ggml_tensor*> results;
    results.reserve(roots.size());
    for (std::size_t i = 0; i < roots.size(); ++i) {
      const std::size_t outputs = graph_.outputs.size();
      results.push_back(i < outputs ? output(roots[i], graph_.outputs[i])
                                    : next_state(roots[i], graph_.updates[i - outputs]));
    }
    list_.result_types.resize(graph_.outputs.size() - list_.checks.counted_sites.size());
    record(with_updates_early(emitter_.steps_for(results)), results);
    return std::move(list_);
  }

 private:
  void add_input(const ir::Input& input, std::span<const ggml_type> types) {
    const DType dtype = input.type.dtype;
    ggml_target::Bounds bounds = ggml_target::bounds_of(dtype);
    ggml_type type = dtype == DType::i32 ? GGML_TYPE_I32 : GGML_TYPE_F32;
    NodeList::Role role = {NodeList::Role::Kind::argument,
                           static_cast<int>(sources_.inputs.size())};
    if (input.role == ir::Role::weight || input.role == ir::Role::state) {
      role = {NodeList::Role::Kind::stored, tensors_.index_of(input.name)};
      const StoredTensor& stored = tensors_.all()[role.index];
      type = types[role.index];
      if (!stored.is_state && !is_float(dtype)) bounds = {stored.low, stored.high};
    }
    for (const ArgumentRange& range : list_.checks.ranges) {
      if (input.role != ir::Role::argument || range.argument != role.index) continue;
      bounds = {std::max(bounds.low, static_cast<double>(range.lowest)),
                std::min(bounds.high, static_cast<double>(range.ceiling))};
    }
    ggml_tensor* leaf = ggml_new_tensor(context_.get(), type, GGML_MAX_DIMS,
                                        ggml_target::extents_of(input.type.shape).data());
    roles_[leaf] = role;
    sources_.inputs.push_back(value_of(emitter_, leaf, input.type.shape, bounds));
  }

  /// A matmul with a constant, such as a Fourier basis, keeps f32 where one with a weight may
  /// round.
  void restore_constants() {
    for (ir::Node& node : graph_.nodes) {
      if (node.op != ir::Op::input || node.type().dtype != DType::f32) continue;
      ggml_tensor* leaf = sources_.inputs[node.get<ir::InputSlot>().index].base;
      if (roles_.at(leaf).kind != NodeList::Role::Kind::stored) continue;
      const StoredTensor& stored = tensors_.all()[roles_.at(leaf).index];
      if (!stored.computed || !stored.weights.empty()) continue;
      node.op = ir::Op::constant;
      node.attributes = ir::Constant{stored.computed};
      constants_[stored.computed.get()] = leaf;
    }
    sources_.upload = [this](const Array& array, ggml_type, const Shape&) {
      return constants_.at(&array);
    };
  }

  /// Dense, and in the graph's own memory, which copying the states does not change.
  ggml_tensor* in_own_memory(const ggml_target::Value& value, const Shape& shape) {
    ggml_tensor* tensor = tensor_of(value, shape, Need::dense);
    const bool is_leaf = ggml_target::owner_of(tensor)->op == GGML_OP_NONE;
    return is_leaf ? emitter_.call(ggml_cont, tensor) : tensor;
  }

  ggml_tensor* output(const ggml_target::Value& value, ir::Value root) {
    const Type& type = list_.result_types.emplace_back(graph_.type(root));
    emitter_.set_origin(within_groups_of("", graph_.producer(root).origin));
    if (value.base == nullptr) emitter_.refuse("a result has no elements");
    const ggml_type storage = type.dtype == DType::i32 ? GGML_TYPE_I32 : GGML_TYPE_F32;
    ggml_tensor* tensor = in_own_memory(stored_as(value, storage), {type.elements()});
    return tensor->op == GGML_OP_RESHAPE ? tensor->src[0] : tensor;
  }

  ggml_tensor* next_state(const ggml_target::Value& root, const ir::Update& update) {
    const std::string& name = graph_.inputs[update.input].name;
    const OriginPtr origin = within_groups_of(name, graph_.producer(update.value).origin);
    list_.updates.push_back({.state = tensors_.index_of(name), .origin = origin});
    emitter_.set_origin(origin);
    const ggml_tensor* state = sources_.inputs[update.input].base;
    const ggml_target::Value value = stored_as(root, state->type);
    if (ggml_target::owner_of(value.base) == state && value.offset == 0 && is_dense(value.runs))
      return value.base;
    return in_own_memory(value, {state->ne[3], state->ne[2], state->ne[1], state->ne[0]});
  }

  /// The nodes that only prepare a state's next value come last. They move up to their sources, so
  /// that each group's nodes are together.
  std::vector<EmittedNode> with_updates_early(std::vector<EmittedNode> steps) const {
    for (auto step = steps.begin(); step != steps.end(); ++step) {
      if (std::ranges::count(list_.updates, step->origin, &NodeList::Update::origin) == 0) continue;
      auto place = step;
      while (place != steps.begin() && std::ranges::count(step->tensor->src, place[-1].tensor) == 0)
        --place;
      std::rotate(place, step, step + 1);
    }
    return steps;
  }

  void record(const std::vector<EmittedNode>& steps, std::span<ggml_tensor* const> results) {
    std::vector<ggml_tensor*> nodes;
    nodes.reserve(steps.size() + results.size());
    std::unordered_map<const ggml_tensor*, OriginPtr> origins;
    for (ggml_tensor* result : results) {
      if (result->op == GGML_OP_NONE) nodes.push_back(result);  // a state that stays as it is
    }
    for (const EmittedNode& step : steps) {
      if (step.tensor->op == GGML_OP_CUSTOM) {
        throw Error(
            located(step.origin, fmt::format("an export cannot have the custom op that this "
                                             "needs, because {}. Write it with other ops, or "
                                             "do it in the program that calls the export",
                                             step.fallback)));
      }
      nodes.push_back(step.tensor);
      origins[step.tensor] = step.origin;
    }
    auto [graph, tensors] = capture::describe(nodes, [](const ggml_tensor*) { return nullptr; });
    list_.graph = std::move(graph);
    list_.graph.ggml_version = ggml_version();
    for (const ggml_tensor* tensor : tensors) {
      list_.roles.push_back(tensor->op == GGML_OP_NONE ? roles_.at(tensor) : NodeList::Role());
      list_.origins.push_back(origins[tensor]);
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      const auto index = static_cast<int>(std::ranges::find(tensors, results[i]) - tensors.begin());
      if (i < graph_.outputs.size()) {
        list_.outputs.push_back(index);
      } else {
        list_.updates[i - graph_.outputs.size()].tensor = index;
      }
    }
  }

  ir::Graph graph_;
  const StoredTensors& tensors_;
  ggml_context_ptr context_;
  ggml_target::Emitter emitter_{ggml_target::Dialect::for_export()};
  ggml_target::Sources sources_;
  std::unordered_map<const ggml_tensor*, NodeList::Role> roles_;
  std::unordered_map<const Array*, ggml_tensor*> constants_;
  NodeList list_;
};

}  // namespace

void fail_at_sizes(const Error& error, const Signature& signature, const AxisSizes& sizes) {
  if (sizes == signature.example_sizes) throw Error(error.what());
  fail(
      "{}\nexport_model: that was in {}. If it is not meant for such sizes, change the axes' min, "
      "max or multiple",
      error.what(), signature.describe(sizes));
}

FunctionLowering::FunctionLowering(const Signature& signature, const SourceModel& source,
                                   StoredTensors& tensors, std::span<const AxisSizes> samples)
    : signature_(signature), source_(source), tensors_(tensors), ordinary_(samples.front()) {
  std::vector<ir::Graph> graphs;
  graphs.reserve(samples.size());
  for (const AxisSizes& sizes : samples) graphs.push_back(lowered_at(sizes).graph);
  storable_ = common_static_nodes(graphs);
  tensors.fold(graphs.front(), storable_, /*may_add=*/true);
}

const FunctionLowering::Lowered& FunctionLowering::lowered_at(const AxisSizes& sizes) {
  if (const auto known = lowered_.find(sizes); known != lowered_.end()) return known->second;
  try {
    const auto builder = std::make_shared<Builder>(source_.trace_options());
    Trace trace = builder->trace();
    std::vector<Tensor> outputs =
        signature_.function->function(trace, arguments_at(*builder, signature_, sizes)).tensors;
    IndexChecks checks = trace_index_checks(*builder, outputs);
    limit_other_integers(signature_, checks.ranges);
    ir::Graph traced = builder->finish(outputs);
    for (ir::Input& input : traced.inputs) {
      if (input.role == ir::Role::weight || input.role == ir::Role::state)
        input.role = source_.is_state(input.name) ? ir::Role::state : ir::Role::weight;
    }
    return lowered_[sizes] = {lowered(traced, ggml_target::Dialect::for_export()),
                              std::move(checks), calls_of(traced)};
  } catch (const Error& error) {
    fail_at_sizes(error, signature_, sizes);
  }
}

std::optional<NodeList> FunctionLowering::nodes_at(const AxisSizes& sizes,
                                                   std::span<const ggml_type> types) {
  const Lowered& own = lowered_at(sizes);
  try {
    std::optional<ir::Graph> folded = tensors_.fold(own.graph, storable_, /*may_add=*/false);
    if (!folded) return {};
    return Emission(std::move(*folded), own.checks, tensors_, types).run();
  } catch (const Error& error) {
    if (sizes == ordinary_) throw;
    fail_at_sizes(error, signature_, sizes);
  }
}

}  // namespace einloom::exporting
