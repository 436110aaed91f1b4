// What llama.cpp fills a graph's inputs with. Few have names, so it shows in their values.
#pragma once

#include <einloom/trace.h>

#include "base/shape.h"
#include "models/finetune/graph/snapshot.h"

namespace einloom::models {

class GraphInput {
 public:
  /// The tensor `index` of graphs for several batches that start at position 0. The last is one
  /// sequence. Throws if its values follow from them in no known way.
  GraphInput(std::span<const Snapshot> snapshots, std::size_t index);

  /// Whether it numbers the tokens of the batch, as the list of those that get logits does.
  bool counts_tokens() const { return parts_ == std::vector{Part::count}; }
  /// Whether it holds some function of each token's position, which only llama.cpp knows.
  bool is_table() const { return !table_.empty(); }
  /// Takes in the values for one sequence whose first token is at `start`.
  void extend_table(const Array& contents, std::int64_t start);

  /// For `tokens` and their `positions`, as vectors. `type` is the input's, for that batch.
  Tensor trace(Trace& t, const Tensor& tokens, const Tensor& positions, const Type& type) const;

 private:
  /// A value for each token.
  enum class Part { tokens, positions, count, zeros };

  static double value_of(Part part, const Snapshot& batch, std::int64_t token);

  // At most one of these is set. With none, it is all zeros.
  std::optional<Array> constant_;
  std::vector<Part> parts_;
  std::vector<double> table_;
};

}  // namespace einloom::models
