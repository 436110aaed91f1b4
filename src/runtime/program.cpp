#include <einloom/program.h>

#include <list>

#include "base/error.h"
#include "ops/adapters.h"
#include "runtime/compiled.h"
#include "runtime/store.h"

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
    Compiled compiled;
  };

  Compiled& compiled_for(InputArrays inputs) {
    for (Variant& variant : variants) {
      if (have_types(inputs, variant.types)) return variant.compiled;
    }

    Store& store = Access::store(weights);
    const auto builder =
        std::make_shared<Builder>(store.trace_options(/*training=*/false, options.lora));
    const std::vector<Type> types = argument_types(inputs);
    std::vector<Tensor> arguments;
    arguments.reserve(types.size());
    for (const Type& type : types) arguments.push_back(builder->argument(type));
    Trace trace = builder->trace();
    const ir::Graph graph = builder->finish(function(trace, arguments).tensors);
    if (options.lora) builder->adapters()->check_targets("Program");
    variants.push_back(
        {types, {graph, store.target(), std::bind_front(&Store::buffer_for, &store)}});
    return variants.back().compiled;
  }

  Traced<Outputs> function;
  Weights weights;
  ProgramOptions options;
  std::list<Variant> variants;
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
  return state_->compiled_for(addresses(inputs)).explain();
}

std::vector<Array> Program::run(InputArrays inputs) {
  Compiled& compiled = state_->compiled_for(inputs);
  compiled.upload(inputs);
  compiled.set_random_key(Access::store(state_->weights).next_random_key());
  compiled.run();

  std::vector<Array> outputs;
  outputs.reserve(compiled.output_count());
  for (std::size_t i = 0; i < compiled.output_count(); ++i)
    outputs.push_back(compiled.output(i).to_array());
  return outputs;
}

}  // namespace einloom
