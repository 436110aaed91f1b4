// Any model that llama.cpp runs, as a function that einloom traces. It is llama.cpp's own graph, so
// nothing here knows an architecture.
#pragma once

#include <map>

#include "models/decoder.h"
#include "models/finetune/graph/inputs.h"
#include "models/finetune/graph/outline.h"
#include "models/finetune/graph/sizes.h"
#include "models/finetune/lora_adapter.h"

namespace einloom::models {

/// The groups that are the layers.
inline constexpr const char* layer_groups = "blk.*";

struct ModelFacts {
  std::string path, architecture;
  std::int64_t vocabulary = 0, width = 0, layers = 0;
  /// The most tokens of a sequence, and what sets that, as "context".
  std::int64_t length = 0;
  std::string length_owner;
  /// The names of all that it reads.
  std::vector<std::string> weights;
  std::vector<Matrix> matrices;
  /// The name of the matrix that gives the logits.
  std::string output;
  bool has_state = false, has_gelu = false;

  bool has_tied_embeddings() const { return output == embedding_name; }
  /// Whether an adapter on it has an effect: in llama.cpp, or for a tied embedding once it is
  /// merged.
  bool can_adapt(const Matrix& matrix) const {
    return matrix.takes_adapter || matrix.name == embedding_name;
  }
  /// Null if there is none.
  const Matrix* matrix(std::string_view name) const;
};

/// Names the model in what `work` throws.
void explain_refusal(const ModelFacts& facts, const std::function<void()>& work);

/// Its weights have the names that the file gives them.
///
/// One graph, without its caches, serves all batches. If that cannot be had, the model is literal:
/// each row runs the graph that llama.cpp builds for its width, with the caches and the masks.
class LanguageModel {
 public:
  /// Throws with llama.cpp's reason, or with what its graph does that einloom cannot follow.
  explicit LanguageModel(const GgufModel& file);

  const ModelFacts& facts() const { return facts_; }

  /// Asks llama.cpp what it does in sequences of up to `length` tokens: how far each layer looks
  /// back, and what depends on the position. Call it before tracing such sequences.
  void prepare_for(std::int64_t length);

  /// Its decoder then takes no positions.
  bool is_literal() const { return is_literal_; }
  void make_literal() { is_literal_ = true; }

  /// This must outlive the function.
  Decoder decoder() const;

 private:
  class Tracer;
  /// Which earlier tokens an attention sees.
  enum class Reach { all, window, chunk };

  struct Graph {
    /// Of batches that have one structure.
    explicit Graph(std::span<const Snapshot> snapshots);

    std::vector<GraphTensor> tensors;
    int output_product;
    std::vector<std::string> groups;
    std::map<int, GraphInput> inputs;
  };

  void read_common_graph(DryRun& run);
  void note_weights(DryRun& run, const Graph& graph);
  void note_reaches(const Snapshot& snapshot, std::int64_t length);
  const Graph& graph_for(std::int64_t width) const;

  ModelFacts facts_;
  WeightShapes weight_shapes_;
  bool is_literal_ = false;
  mutable std::map<std::int64_t, Graph> literal_graphs_;  // by their width

  std::optional<Graph> common_;
  std::optional<GraphSizes> sizes_;
  std::map<int, Reach> reaches_;
  std::int64_t window_ = 0, prepared_length_ = 0;
};

}  // namespace einloom::models
