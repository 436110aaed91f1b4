// A copy of the graph that llama.cpp builds for one batch.
#pragma once

#include <einloom/array.h>
#include <ggml.h>

#include <map>
#include <span>
#include <string>
#include <vector>

namespace einloom::models {

struct GraphTensor {
  enum class Kind {
    node,
    weight,
    input,     // llama.cpp fills it for each batch
    constant,  // of the model, and never trained
    scratch,   // zeros, until a node writes to it
    state,     // of a recurrent layer before the first token: zeros
    /// A FLASH_ATTN_EXT whose keys and values are the rows `[tokens (heads channels)]` that went
    /// into the cache. It has no mask.
    attention,
  };

  struct Attention {
    std::int64_t key_heads = 0;
    std::int64_t keys_seen = 0;    // by the last token of the batch
    bool has_heads_first = false;  // in its result, as without flash attention
  };

  Kind kind = Kind::node;
  /// Its pointers are null.
  ggml_tensor tensor{};
  /// Indices into the snapshot, or -1.
  std::vector<int> sources;
  int viewed = -1;
  Array contents;  // of an input or a constant
  Attention attention;
};

struct Snapshot {
  /// The batch: `rows` sequences of `width` tokens each, one after another.
  std::int64_t rows = 0, width = 0;
  std::vector<std::int32_t> tokens;
  /// Those that the logits need, each after its sources. The last is the logits.
  std::vector<GraphTensor> tensors;
};

/// Of the tensors in a model's file, by name.
using WeightShapes = std::map<std::string, Shape>;

enum class Caches {
  /// Attention reads the new keys and values, and recurrent layers start from zeros.
  cut_out,
  /// They are scratch memory.
  kept,
};

/// Of the `nodes` that a decode would run, whose inputs are filled. The last gives the logits.
/// Throws if a cache is to be cut out and is read in a way that is not known.
std::vector<GraphTensor> copy_graph(std::span<ggml_tensor* const> nodes,
                                    const WeightShapes& weights, Caches caches);

/// As ggml's tensors. They point at each other, so do not copy them.
std::vector<ggml_tensor> link_tensors(std::span<const GraphTensor> graph);

}  // namespace einloom::models
