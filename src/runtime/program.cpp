#include <einloom/program.h>

#include "base/error.h"
#include "ops/adapters.h"
#include "runtime/adapter_file.h"
#include "runtime/index_check.h"
#include "runtime/missing_state.h"
#include "runtime/state_updates.h"
#include "runtime/unused_tensors.h"
#include "runtime/variant_cache.h"

namespace einloom {
namespace {

std::vector<const Array*> addresses(const std::vector<Array>& arrays) {
  std::vector<const Array*> result;
  result.reserve(arrays.size());
  for (const Array& array : arrays) result.push_back(&array);
  return result;
}

}  // namespace

void detail::fail_argument_count(std::size_t wanted, std::size_t given) {
  fail("the traced function takes {} tensors after its Trace, but is given {}", wanted, given);
}

struct Program::State {
  struct Variant {
    std::vector<Type> types;
    IndexCheck indices;
    Compiled compiled;
    StateUpdates states;
  };

  Variant& variant_for(InputArrays inputs) {
    const auto fits = [&](const Variant& variant) { return have_types(inputs, variant.types); };
    if (Variant* known = variants.find(fits)) return *known;

    Store& store = Access::store(weights);
    const auto builder =
        std::make_shared<Builder>(store.trace_options(/*training=*/false, options.lora));
    const std::vector<Type> types = argument_types(inputs);
    std::vector<Tensor> arguments;
    arguments.reserve(types.size());
    for (const Type& type : types) arguments.push_back(builder->argument(type));
    Trace trace = builder->trace();
    std::vector<Tensor> outputs = function(trace, arguments).tensors;
    IndexCheck indices;
    std::vector<ir::Update> updates = updates_if(*builder, indices.trace(*builder, outputs));
    ir::Graph graph = builder->finish(outputs);
    graph.updates = std::move(updates);
    if (options.lora) {
      builder->adapters()->check_targets("Program");
      check_adapters_fit(store, graph, "Program");
    }
    check_new_states(store, graph);
    check_loaded_weights(store, graph, graph.outputs);
    return variants.add({types,
                         std::move(indices),
                         {graph, store.target(), std::bind_front(&Store::buffer_for, &store)},
                         {store, graph}});
  }

  Traced<Outputs> function;
  Weights weights;
  ProgramOptions options;
  VariantCache<Variant> variants;
  AlphaCheck alphas;
};

Program::Program(Traced<Outputs> function, const Weights& weights, ProgramOptions options)
    : state_(new State{std::move(function), weights, std::move(options)}) {
  if (state_->options.lora) check_lora_options(*state_->options.lora, "Program");
}

Program::Program(Traced<Outputs> function, const Device& device)
    : Program(std::move(function), Weights(device)) {}

Program::Program(Program&&) noexcept = default;
Program& Program::operator=(Program&&) noexcept = default;
Program::~Program() = default;

std::vector<Array> Program::operator()(const std::vector<Array>& inputs) {
  return run(addresses(inputs));
}

std::string Program::explain(const std::vector<Array>& inputs) {
  return state_->variant_for(addresses(inputs)).compiled.explain();
}

std::vector<Array> Program::run(InputArrays inputs) {
  auto& [types, indices, compiled, states] = state_->variant_for(inputs);
  Store& store = Access::store(state_->weights);
  if (state_->options.lora) state_->alphas.require(store, *state_->options.lora, "Program");
  compiled.upload(inputs);
  compiled.set_random_key(store.next_random_key());
  states.before_program();
  compiled.run();
  indices.report(compiled);

  const std::size_t count = compiled.output_count() - indices.output_count();
  std::vector<Array> outputs;
  outputs.reserve(count);
  for (std::size_t i = 0; i < count; ++i) outputs.push_back(compiled.output(i).to_array());
  return outputs;
}

}  // namespace einloom
