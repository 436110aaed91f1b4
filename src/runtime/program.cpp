#include <einloom/program.h>

#include <algorithm>
#include <list>

#include "base/array.h"
#include "base/error.h"
#include "runtime/compiled.h"
#include "runtime/store.h"

namespace einloom {
namespace {

using Inputs = std::span<const Array* const>;

/// Devices have no i64, so such an array is narrowed, and checked, on the host.
DType uploaded_type(const Array& array) {
  return array.dtype() == DType::i64 ? DType::i32 : array.dtype();
}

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

  Compiled& compiled_for(Inputs inputs) {
    const auto matches = [](const Type& type, const Array* input) {
      return type.dtype == uploaded_type(*input) && type.shape == input->shape();
    };
    for (Variant& variant : variants) {
      if (std::ranges::equal(variant.types, inputs, matches)) return variant.compiled;
    }

    Store& store = Access::store(weights);
    const auto builder = std::make_shared<Builder>(store.trace_options(/*training=*/false));
    std::vector<Type> types;
    std::vector<Tensor> arguments;
    for (const Array* input : inputs) {
      types.push_back({uploaded_type(*input), input->shape()});
      arguments.push_back(builder->argument(types.back()));
    }
    Trace trace(builder);
    const ir::Graph graph = builder->finish(function(trace, arguments).tensors);
    variants.push_back(
        {types, {graph, store.target(), std::bind_front(&Store::buffer_for, &store)}});
    return variants.back().compiled;
  }

  Traced<Outputs> function;
  Weights weights;
  std::list<Variant> variants;
};

Program::Program(Traced<Outputs> function, const Weights& weights)
    : state_(new State{std::move(function), weights}) {}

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

std::vector<Array> Program::run(Inputs inputs) {
  Compiled& compiled = state_->compiled_for(inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Array& input = *inputs[i];
    if (input.dtype() == uploaded_type(input)) {
      compiled.argument(i).write(input.bytes());
    } else {
      compiled.argument(i).write(input.as(uploaded_type(input)).bytes());
    }
  }
  compiled.set_random_key(Access::store(state_->weights).next_random_key());
  compiled.run();

  std::vector<Array> outputs;
  outputs.reserve(compiled.output_count());
  for (std::size_t i = 0; i < compiled.output_count(); ++i)
    outputs.push_back(compiled.output(i).to_array());
  return outputs;
}

}  // namespace einloom
