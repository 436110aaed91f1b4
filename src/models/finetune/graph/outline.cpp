#include "models/finetune/graph/outline.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "base/error.h"
#include "models/finetune/graph/dry_run.h"

namespace einloom::models {
namespace {

bool is_weight(const GraphTensor& tensor) { return tensor.kind == GraphTensor::Kind::weight; }

/// -1 unless it is a weight "blk.N.*".
int layer_of(const GraphTensor& tensor) {
  constexpr std::string_view prefix = "blk.";
  if (!is_weight(tensor) || !std::string_view(tensor.tensor.name).starts_with(prefix)) return -1;
  return static_cast<int>(std::strtol(tensor.tensor.name + prefix.size(), nullptr, 10));
}

/// For each tensor, the elements that the nodes up to it have computed for those after it.
std::vector<std::int64_t> elements_passed_on(std::span<const GraphTensor> graph) {
  std::vector<int> last_use(graph.size());
  for (int i = 0; i < std::ssize(graph); ++i) {
    last_use[i] = i;
    for (const int source : graph[i].sources) {
      if (source >= 0) last_use[graph[source].viewed >= 0 ? graph[source].viewed : source] = i;
    }
  }
  std::vector<std::int64_t> elements(graph.size());
  for (int i = 0; i < std::ssize(graph); ++i) {
    if (graph[i].tensor.op == GGML_OP_NONE || graph[i].viewed >= 0) continue;
    elements[i] += ggml_nelements(&graph[i].tensor);
    elements[last_use[i]] -= ggml_nelements(&graph[i].tensor);
  }
  for (std::size_t i = 1; i < elements.size(); ++i) elements[i] += elements[i - 1];
  return elements;
}

std::map<std::string, int> count_uses_of_weights(std::span<const GraphTensor> graph) {
  std::map<std::string, int> uses;
  for (const GraphTensor& node : graph) {
    for (const int source : node.sources) {
      if (source >= 0 && graph[source].tensor.op == GGML_OP_NONE) ++uses[graph[source].tensor.name];
    }
  }
  return uses;
}

/// The adapter is as small as can be, since nothing is computed with it.
bool builds_with_adapter(DryRun& run, const std::string& architecture,
                         std::span<Matrix* const> matrices) {
  LoraAdapter adapter{.architecture = architecture};
  for (const Matrix* matrix : matrices) {
    adapter.weights.push_back({matrix->name, Array(DType::f32, {1, matrix->inputs}),
                               Array(DType::f32, {matrix->outputs, 1})});
  }
  try {
    run.apply(adapter);
    std::map<std::string, int> uses = count_uses_of_weights(run.decode(1, 4).tensors);
    for (Matrix* matrix : matrices)
      matrix->takes_adapter = uses[matrix->name + ".lora_a"] == matrix->uses;
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

std::string Matrix::kind() const {
  constexpr std::string_view suffix = ".weight";
  std::string_view part = name;
  if (is_in_block()) part.remove_prefix(part.find('.', part.find('.') + 1) + 1);
  if (part.ends_with(suffix)) part.remove_suffix(suffix.size());
  return std::string(part);
}

int find_output_product(std::span<const GraphTensor> graph) {
  auto product = static_cast<int>(graph.size()) - 1;
  while (product >= 0 && (graph[product].tensor.op != GGML_OP_MUL_MAT ||
                          !is_weight(graph[graph[product].sources[0]])))
    --product;
  if (product < 0) fail("its logits are no product with a weight");
  for (const GraphTensor& node : graph.subspan(product + 1)) {
    for (const int source : node.sources) {
      if (source < 0 || source >= product || graph[source].tensor.op == GGML_OP_NONE) continue;
      fail("its logits need {:?}, besides the output product",
           std::string_view(graph[source].tensor.name));
    }
  }
  return product;
}

std::vector<std::string> find_groups(std::span<const GraphTensor> graph, int output_product) {
  const std::vector<std::int64_t> passed_on = elements_passed_on(graph);
  std::vector<std::string> groups;
  int layer = -1, last_use = 0;
  const auto end_group_before = [&](int next) {
    const auto least = std::min_element(passed_on.begin() + std::min(last_use, next - 1),
                                        passed_on.begin() + next);
    groups.resize(least - passed_on.begin() + 1,
                  layer < 0 ? "embedding" : fmt::format("blk.{}", layer));
  };
  for (int i = 1; i < output_product; ++i) {
    if (layer_of(graph[i]) > layer) {
      end_group_before(i);
      layer = layer_of(graph[i]);
    }
    const bool uses_layer = std::ranges::any_of(graph[i].sources, [&](int source) {
      return source >= 0 && (layer < 0 ? source == 0 : layer_of(graph[source]) == layer);
    });
    if (uses_layer) last_use = i;
  }
  end_group_before(output_product);
  groups.resize(graph.size(), "output");
  return groups;
}

std::vector<Matrix> find_matrices(std::span<const GraphTensor> graph) {
  const std::map<std::string, int> uses = count_uses_of_weights(graph);
  std::vector<Matrix> matrices;
  for (const GraphTensor& node : graph) {
    const ggml_op op = node.tensor.op;
    if (op != GGML_OP_MUL_MAT && op != GGML_OP_MUL_MAT_ID && op != GGML_OP_GET_ROWS) continue;
    const ggml_tensor& weight = graph[node.sources[0]].tensor;
    const std::string name = weight.name;
    if (!is_weight(graph[node.sources[0]]) || (op == GGML_OP_GET_ROWS && name != embedding_name) ||
        std::ranges::count(matrices, name, &Matrix::name) > 0)
      continue;
    const bool has_experts = op == GGML_OP_MUL_MAT_ID;
    if (ggml_n_dims(&weight) != (has_experts ? 3 : 2)) continue;
    matrices.push_back({name, weight.type, weight.ne[1], weight.ne[0], has_experts, uses.at(name)});
  }
  return matrices;
}

void try_adapters(DryRun& run, const std::string& architecture, std::span<Matrix> matrices) {
  std::vector<Matrix*> all;
  std::map<std::string, std::vector<Matrix*>> by_kind;
  for (Matrix& matrix : matrices) {
    // An adapter's shape suits an embedding or an output, never both.
    if (matrix.name == embedding_name && matrix.uses > 1) continue;
    all.push_back(&matrix);
    by_kind[matrix.kind()].push_back(&matrix);
  }
  if (builds_with_adapter(run, architecture, all)) return;
  // Some models' code asserts that it has a bare product, as GLM-4's does of attn_output.
  for (const auto& [kind, some] : by_kind) builds_with_adapter(run, architecture, some);
}

}  // namespace einloom::models
