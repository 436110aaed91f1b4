#include "targets/ggml/splicing/recipe.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "passes/decompose.h"
#include "passes/simplify.h"
#include "targets/ggml/lowering/layers.h"
#include "targets/ggml/lowering/scalars.h"
#include "targets/ggml/lowering/translate.h"
#include "targets/ggml/splicing/c_text.h"
#include "targets/ggml/splicing/foreign.h"

namespace einloom::ggml_target {
namespace {

ggml_tensor* result_tensor(const Value& root, DType dtype, ggml::Options options) {
  const Value value = stored_as(root, storage_for(dtype));
  const Extents extents = extents_of(value.shape);
  return tensor_of(value, {extents.rbegin(), extents.rend()},
                   options.views ? Need::strides : Need::dense);
}

/// A result with no elements, which still depends on the inputs. A program may fill a tensor that
/// only this reads, as llama.cpp does its list of output rows, and ggml allocates only what a graph
/// reaches. Backends skip all these nodes.
ggml_tensor* empty_result(Emitter& emitter, const Type& type, std::span<ggml_tensor> inputs) {
  ggml_tensor* nothing = nullptr;
  const auto depend_on = [&](ggml_tensor* input) {
    ggml_tensor* none = emitter.call(ggml_view_1d, input, 0, 0);
    if (none->type != GGML_TYPE_F32) none = emitter.call(ggml_cast, none, GGML_TYPE_F32);
    nothing = nothing != nullptr ? emitter.call(ggml_add, nothing, none) : none;
  };
  for (ggml_tensor& input : inputs) {
    if (!ggml_is_quantized(input.type)) depend_on(&input);
  }
  if (nothing == nullptr) depend_on(constant(emitter, 0, {}).base);
  const Extents ne = extents_of(type.shape);
  return emitter.call(ggml_reshape_4d, emitter.call(ggml_cast, nothing, storage_for(type.dtype)),
                      ne[0], ne[1], ne[2], ne[3]);
}

std::vector<ggml_tensor*> emit(Emitter& emitter, const ir::Graph& traced,
                               std::span<ggml_tensor> inputs, ggml::Options options,
                               const OriginPtr& origin) {
  emitter.set_origin(origin);
  Sources sources;
  for (const ir::Input& input : traced.inputs) {
    if (input.role != ir::Role::argument) {
      emitter.refuse(
          "spliced code can have no weights, state or random numbers of its own; pass them in as "
          "ggml tensors");
    }
    sources.inputs.push_back(value_of_foreign(emitter, &inputs[sources.inputs.size()], input.type));
  }
  const ir::Graph graph = lower_for_splicing(traced);
  std::vector<ggml_tensor*> results;
  for (const Value& value : translate(graph, emitter, sources)) {
    const ir::Value root = graph.outputs[results.size()];
    const OriginPtr& own = graph.producer(root).origin;
    emitter.set_origin(own ? own : origin);
    const Type& type = graph.type(root);
    results.push_back(type.elements() == 0 ? empty_result(emitter, type, inputs)
                                           : result_tensor(value, type.dtype, options));
  }
  return results;
}

/// Spliced code rounds as nodes written by hand do, except that small gradients would vanish.
Dialect dialect_for(const ir::Graph& traced) {
  const bool has_gradients = std::ranges::any_of(traced.nodes, [](const ir::Node& node) {
    return node.origin && node.origin->phase == Phase::backward;
  });
  return {nullptr, has_gradients ? ComputePrecision::f32 : ComputePrecision::native};
}

/// The source whose memory a view or an in-place op shares.
const ggml_tensor* viewed_by(const ggml_tensor& node) {
  if (node.op == GGML_OP_SET_ROWS) return node.src[2];
  return node.src[node.op == GGML_OP_CPY ? 1 : 0];
}

}  // namespace

ir::Graph lower_for_splicing(const ir::Graph& traced) {
  return simplify(decompose(simplify(traced), has_kernel));
}

Recipe::Recipe(const ir::Graph& traced, std::span<ggml_tensor* const> inputs, ggml::Options options,
               const OriginPtr& origin)
    : input_count_(inputs.size()) {
  // Copies, so that a tensor which is passed twice is still two inputs.
  std::vector<ggml_tensor> stand_ins(inputs.size());
  std::ranges::transform(inputs, stand_ins.begin(), [](ggml_tensor* input) { return *input; });
  Emitter emitter(dialect_for(traced));
  const std::vector<ggml_tensor*> results = emit(emitter, traced, stand_ins, options, origin);
  const std::vector<EmittedNode> steps = emitter.steps_for(results);
  if (options.strict) refuse_fallbacks(steps);

  tensors_.reserve(inputs.size() + steps.size());
  std::unordered_map<const ggml_tensor*, ggml_tensor*> kept = {{nullptr, nullptr}};
  for (const ggml_tensor& input : stand_ins) kept[&input] = &tensors_.emplace_back();
  for (const EmittedNode& step : steps) {
    ggml_tensor& node = *(kept[step.tensor] = &tensors_.emplace_back(*step.tensor));
    if (node.view_src != nullptr) {
      node.view_offs -= viewed_by(node)->view_offs;
      node.view_src = kept.at(viewed_by(node));
    } else {
      data_bytes_ += GGML_PAD(ggml_nbytes(&node), GGML_MEM_ALIGN);
    }
    for (ggml_tensor*& source : node.src) source = kept.at(source);
  }
  for (const ggml_tensor* result : results) results_.push_back(number_of(kept.at(result)));
}

std::size_t Recipe::bytes_in(ggml_context* context) const {
  return node_count() * ggml_tensor_overhead() + (ggml_get_no_alloc(context) ? 0 : data_bytes_);
}

void Recipe::add_to(ggml_context* context, std::span<ggml_tensor* const> inputs,
                    std::span<ggml_tensor*> results, const char* name) const {
  std::vector<ggml_tensor*> added;
  added.reserve(tensors_.size());
  added.assign(inputs.begin(), inputs.end());
  const auto twin = [&](const ggml_tensor* own) { return own ? added[number_of(own)] : nullptr; };
  for (const ggml_tensor& node : std::span(tensors_).subspan(input_count_)) {
    ggml_tensor* tensor = added.emplace_back(
        node.view_src == nullptr ? ggml_new_tensor(context, node.type, GGML_MAX_DIMS, node.ne)
                                 : ggml_view_1d(context, twin(node.view_src), 0, node.view_offs));
    tensor->type = node.type;
    tensor->op = node.op;
    std::ranges::copy(node.ne, tensor->ne);
    std::ranges::copy(node.nb, tensor->nb);
    std::ranges::copy(node.op_params, tensor->op_params);
    std::ranges::transform(node.src, tensor->src, twin);
    ggml_set_name(tensor, name != nullptr ? name : node.name);
  }
  std::ranges::transform(results_, results.begin(), [&](int result) { return added[result]; });
}

std::string recipe_as_c(std::string_view name, const ir::Graph& traced,
                        std::span<const ggml_type> types) {
  const ggml_context_ptr context = make_context(types.size() * ggml_tensor_overhead());
  std::vector<ggml_tensor> inputs;
  inputs.reserve(types.size());
  std::vector<Parameter> parameters;
  for (std::size_t i = 0; i < types.size(); ++i) {
    const Shape& shape = traced.inputs[i].type.shape;
    const Extents extents = extents_of(shape);
    if (extents[0] % ggml_blck_size(types[i]) != 0) {
      fail("the last axis of {} must be a multiple of {}, the block of {}", einloom::to_text(shape),
           ggml_blck_size(types[i]), ggml_type_name(types[i]));
    }
    inputs.push_back(*ggml_new_tensor(context.get(), types[i], GGML_MAX_DIMS, extents.data()));
    parameters.push_back({&inputs.back(), "the axes " + einloom::to_text(shape)});
  }
  Emitter emitter(dialect_for(traced));
  const std::vector<ggml_tensor*> results = emit(emitter, traced, inputs, {}, nullptr);
  return to_c_text(name, parameters, emitter.steps_for(results), results);
}

}  // namespace einloom::ggml_target
