#include "targets/ggml/splicing/recipe.h"

#include <algorithm>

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
    if (value.base == nullptr) emitter.refuse("a result has no elements");
    results.push_back(result_tensor(value, graph.type(root).dtype, options));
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
const ggml_tensor* viewed_by(const ggml_tensor* tensor) {
  if (tensor->op == GGML_OP_SET_ROWS) return tensor->src[2];
  return tensor->src[tensor->op == GGML_OP_CPY ? 1 : 0];
}

}  // namespace

ir::Graph lower_for_splicing(const ir::Graph& traced) {
  return simplify(decompose(simplify(traced), has_kernel));
}

Recipe::Recipe(const ir::Graph& traced, std::span<ggml_tensor* const> inputs, ggml::Options options,
               const OriginPtr& origin) {
  // Copies, so that a tensor which is passed twice is still two inputs.
  std::vector<ggml_tensor> stand_ins;
  stand_ins.reserve(inputs.size());
  std::unordered_map<const ggml_tensor*, int> numbers = {{nullptr, -1}};
  const auto number = [&](const ggml_tensor* tensor) {
    numbers.emplace(tensor, static_cast<int>(numbers.size()) - 1);
  };
  for (const ggml_tensor* input : inputs) number(&stand_ins.emplace_back(*input));

  Emitter emitter(dialect_for(traced));
  const std::vector<ggml_tensor*> results = emit(emitter, traced, stand_ins, options, origin);
  const std::vector<Step> steps = emitter.steps_for(results);
  if (options.strict) refuse_fallbacks(steps);
  for (const Step& step : steps) {
    const ggml_tensor* tensor = step.tensor;
    number(tensor);
    Node& node = nodes_.emplace_back(Node{*tensor});
    for (const ggml_tensor* source : tensor->src) node.sources.push_back(numbers.at(source));
    if (tensor->view_src != nullptr) {
      node.viewed = numbers.at(viewed_by(tensor));
      node.offset = tensor->view_offs - viewed_by(tensor)->view_offs;
    } else {
      data_bytes_ += GGML_PAD(ggml_nbytes(tensor), GGML_MEM_ALIGN);
    }
  }
  for (const ggml_tensor* result : results) results_.push_back(numbers.at(result));
}

std::size_t Recipe::bytes_in(ggml_context* context) const {
  return nodes_.size() * ggml_tensor_overhead() + (ggml_get_no_alloc(context) ? 0 : data_bytes_);
}

void Recipe::add_to(ggml_context* context, std::span<ggml_tensor* const> inputs,
                    std::span<ggml_tensor*> results, const char* name) const {
  std::vector<ggml_tensor*> tensors;
  tensors.reserve(inputs.size() + nodes_.size());
  tensors.assign(inputs.begin(), inputs.end());
  for (const auto& [pattern, sources, viewed, offset] : nodes_) {
    ggml_tensor* tensor = tensors.emplace_back(
        viewed < 0 ? ggml_new_tensor(context, pattern.type, GGML_MAX_DIMS, pattern.ne)
                   : ggml_view_1d(context, tensors[viewed], 0, offset));
    tensor->type = pattern.type;
    tensor->op = pattern.op;
    std::ranges::copy(pattern.ne, tensor->ne);
    std::ranges::copy(pattern.nb, tensor->nb);
    std::ranges::copy(pattern.op_params, tensor->op_params);
    std::ranges::transform(sources, tensor->src,
                           [&](int source) { return source < 0 ? nullptr : tensors[source]; });
    ggml_set_name(tensor, name != nullptr ? name : pattern.name);
  }
  std::ranges::transform(results_, results.begin(), [&](int result) { return tensors[result]; });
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
