#include "sketch.h"

#include <numeric>

namespace einloom::testing {

int Sketch::leaf(const std::string& name) {
  capture::TensorRecord tensor{.name = name, .ne = {8, 4, 1, 1}};
  tensor.nb = dense_strides(tensor);
  graph.tensors.push_back(tensor);
  std::vector<float>& value = values_.emplace_back(element_count(tensor));
  std::iota(value.begin(), value.end(), 0.0F);
  results_.push_back(value);
  return static_cast<int>(graph.tensors.size() - 1);
}

int Sketch::node(const std::string& op, const std::vector<int>& sources, const std::string& name,
                 std::vector<float> value) {
  const int index = leaf(name);
  capture::TensorRecord& tensor = graph.tensors[index];
  tensor.op = op;
  tensor.sources = sources;
  tensor.groups = groups;
  results_[index] = values_[index] = std::move(value);
  graph.nodes.push_back({.tensor = index, .device = "CPU", .state = capture::NodeState::finished});
  return index;
}

int Sketch::negate(int source, const std::string& name) {
  std::vector<float> value = values_[source];
  for (float& x : value) x = -x;
  const int index = node("UNARY", {source}, name, value);
  graph.tensors[index].function = "NEG";
  return index;
}

int Sketch::add(int first, int second, const std::string& name) {
  std::vector<float> value = values_[first];
  for (std::size_t i = 0; i < value.size(); ++i) value[i] += values_[second][i];
  return node("ADD", {first, second}, name, value);
}

void Sketch::layers(int count) {
  int x = leaf("input");
  for (int layer = 0; layer < count; ++layer) {
    const std::string number = std::to_string(layer);
    groups = {"layer " + number};
    const int negated = negate(x, "negated-" + number);
    x = add(add(negated, leaf("bias-" + number)), x, "out-" + number);
  }
  groups.clear();
}

void Sketch::spoil(int node, int element, float value) {
  results_[graph.nodes[node].tensor][element] = value;
}

std::string Sketch::save() {
  capture::Writer writer(path("run.einloom"));
  const auto store = [&](const std::vector<float>& value) {
    return writer.add_value(std::as_bytes(std::span(value)));
  };
  capture::GraphRecord saved = graph;
  for (std::size_t index = 0; index < saved.tensors.size(); ++index) {
    if (saved.tensors[index].op == "NONE") saved.tensors[index].initial = store(values_[index]);
  }
  for (capture::NodeRecord& node : saved.nodes) {
    for (const int source : saved.tensors[node.tensor].sources)
      node.inputs.push_back(store(values_[source]));
    if (!computes_nothing(saved.tensors[node.tensor])) node.output = store(results_[node.tensor]);
  }
  writer.save(saved);
  writer.save(run);
  writer.commit();
  return path("run.einloom");
}

Finished run_einloom(std::vector<std::string> words) {
  words.insert(words.begin(), built_program("einloom"));
  return run_command(words);
}

}  // namespace einloom::testing
