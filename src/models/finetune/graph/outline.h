// Where the layers of a graph lie, and what it does with its weights.
#pragma once

#include <string>

#include "models/finetune/graph/snapshot.h"

namespace einloom::models {

class DryRun;

/// The index of the last product with a weight. Throws unless the logits follow from its rows
/// alone.
int find_output_product(std::span<const GraphTensor> graph);

/// For each tensor, "blk.N" in a layer, "embedding" before them and "output" after. A layer ends
/// where the least is passed on, between its last weight and the first of the next.
std::vector<std::string> find_groups(std::span<const GraphTensor> graph, int output_product);

/// A weight that products read, or whose rows are the tokens' embeddings.
struct Matrix {
  std::string name;
  ggml_type type = GGML_TYPE_F32;
  std::int64_t outputs = 0, inputs = 0;
  bool has_experts = false;
  /// How many nodes read it.
  int uses = 0;
  /// Whether llama.cpp applies an adapter wherever it reads this. It loads any other and ignores
  /// it.
  bool takes_adapter = false;

  bool is_in_block() const { return name.starts_with("blk."); }
  /// "attn_q" for "blk.3.attn_q.weight".
  std::string kind() const;
};

std::vector<Matrix> find_matrices(std::span<const GraphTensor> graph);

/// Sets `takes_adapter`, from the graphs that llama.cpp builds with adapters.
void try_adapters(DryRun& run, const std::string& architecture, std::span<Matrix> matrices);

}  // namespace einloom::models
