// The graph for a batch of any size, from those of a few small ones.
//
// llama.cpp could build each, but only with a cache, a mask and logits of that size. Without its
// caches, all sizes, strides and offsets of a graph are linear in the rows and in the width.
#pragma once

#include <array>

#include "models/finetune/graph/dry_run.h"

namespace einloom::models {

class GraphSizes {
 public:
  /// The rows and the width of the batches that it needs. The last one only tests the others.
  static constexpr std::array<std::array<std::int64_t, 2>, 5> batches = {
      {{2, 4}, {2, 5}, {3, 4}, {3, 5}, {1, DryRun::usual_tokens}}};

  /// Of those batches, which have one structure. Throws if sizes change in another way.
  explicit GraphSizes(std::span<const Snapshot> snapshots);

  /// Gives the tensors of such a snapshot the sizes for another batch.
  void resize(std::span<ggml_tensor> tensors, std::int64_t rows, std::int64_t width) const;

 private:
  /// `ne`, `nb`, `view_offs` and `op_params`.
  using Numbers = std::array<std::int64_t, 2 * GGML_MAX_DIMS + 1 + GGML_MAX_OP_PARAMS / 4>;

  static Numbers numbers_of(const ggml_tensor& tensor);
  Numbers numbers_at(std::size_t tensor, std::int64_t rows, std::int64_t width) const;

  std::vector<std::array<Numbers, 4>> corners_;  // of each tensor, in the first four batches
};

/// Throws unless both have the same ops on the same sources.
void require_same_structure(std::span<const GraphTensor> a, std::span<const GraphTensor> b);

}  // namespace einloom::models
