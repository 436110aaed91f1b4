#include "support/graphs.h"

#include "passes/decompose.h"
#include "runtime/store.h"

namespace einloom::testing {

ir::Graph traced(const Traced<Outputs>& function, const std::vector<Type>& arguments,
                 bool training) {
  const auto builder = std::make_shared<Builder>(TraceOptions{.training = training});
  std::vector<Tensor> inputs;
  inputs.reserve(arguments.size());
  for (const Type& type : arguments) inputs.push_back(builder->argument(type));
  Trace trace = builder->trace();
  return builder->finish(function(trace, inputs).tensors);
}

ir::Graph primitives_of(const ir::Graph& graph) {
  return decompose(graph, [](const ir::Graph&, const ir::Node&) { return false; });
}

std::vector<Values> first_values(const ir::Graph& graph) {
  std::vector<Values> values;
  values.reserve(graph.inputs.size());
  for (const ir::Input& input : graph.inputs) {
    values.push_back(initial_values(input, WeightsOptions().seed).values());
  }
  return values;
}

}  // namespace einloom::testing
