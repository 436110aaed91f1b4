#include "models/finetune/graph/snapshot.h"

#include <ggml-backend.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "base/error.h"
#include "lift/graph.h"

namespace einloom::models {
namespace {

using Kind = GraphTensor::Kind;

const ggml_tensor* owner_of(const ggml_tensor* tensor) {
  return tensor->view_src != nullptr ? tensor->view_src : tensor;
}

bool is_only_view(const ggml_tensor* tensor) {
  return tensor->op == GGML_OP_VIEW || tensor->op == GGML_OP_RESHAPE ||
         tensor->op == GGML_OP_PERMUTE || tensor->op == GGML_OP_TRANSPOSE;
}

bool is_input(const ggml_tensor* tensor) { return (tensor->flags & GGML_TENSOR_FLAG_INPUT) != 0; }

bool lasts_one_batch(const ggml_tensor* leaf) {
  return is_input(leaf) || leaf->buffer == nullptr ||
         ggml_backend_buffer_get_usage(leaf->buffer) == GGML_BACKEND_BUFFER_USAGE_COMPUTE;
}

/// Whether it lies in the memory that a context keeps from one batch to the next.
bool is_kept(const ggml_tensor* tensor) {
  const ggml_tensor* owner = owner_of(tensor);
  return owner->op == GGML_OP_NONE && !lasts_one_batch(owner);
}

float real_parameter(const ggml_tensor* node, int word) {
  return std::bit_cast<float>(node->op_params[word]);
}

std::int64_t keys_seen_by_last(const ggml_tensor* mask) {
  if (mask != nullptr && mask->op == GGML_OP_CPY) mask = mask->src[0];
  if (mask == nullptr || !is_input(mask))
    fail("its attention computes which keys a token sees, or adds to their scores");
  const std::vector<double> values = lift::read_leaf(*mask).values();
  return std::count_if(values.end() - mask->ne[0], values.end(),
                       [](double value) { return std::isfinite(value); });
}

class Copier {
 public:
  Copier(std::span<ggml_tensor* const> nodes, const WeightShapes& weights, Caches caches)
      : weights_(weights), cuts_(caches == Caches::cut_out) {
    for (const ggml_tensor* node : nodes) {
      if (node->view_src == nullptr || is_only_view(node) || !is_kept(node)) continue;
      caches_.insert(node->view_src);
      if (cuts_ && node->op == GGML_OP_SET_ROWS) written_[node->view_src] = node->src[0];
    }
    // A node that writes into another's memory counts, even if nothing has it as a source.
    std::set<const ggml_tensor*> needed = {nodes.back()};
    for (const ggml_tensor* node : std::views::reverse(nodes)) {
      const bool writes_needed = !is_only_view(node) && needed.contains(node->view_src);
      if (!needed.contains(node) && !writes_needed) continue;
      const Described& described = described_[node] = describe(node);
      if (described.viewed != nullptr) needed.insert(described.viewed);
      for (const ggml_tensor* source : described.sources) {
        if (source == nullptr) continue;
        needed.insert(source);
        // A view may be older than the writes that it shows.
        if (!cuts_ || !is_cache(source)) needed.insert(owner_of(source));
      }
    }
    for (const ggml_tensor* node : nodes) {
      if (described_.contains(node)) add(node);
    }
  }

  std::vector<GraphTensor> copies;

 private:
  struct Described {
    GraphTensor copy;
    std::vector<const ggml_tensor*> sources;
    const ggml_tensor* viewed = nullptr;
  };

  bool is_cache(const ggml_tensor* tensor) const { return caches_.contains(owner_of(tensor)); }
  bool holds_keys(const ggml_tensor* tensor) const { return written_.contains(owner_of(tensor)); }

  static Described bare(const ggml_tensor* tensor, Kind kind) {
    GraphTensor copy{kind, {.type = tensor->type, .op = tensor->op}};
    std::ranges::copy(tensor->ne, copy.tensor.ne);
    std::ranges::copy(tensor->nb, copy.tensor.nb);
    std::ranges::copy(tensor->name, copy.tensor.name);
    return {copy};
  }

  static Described zero_state(const ggml_tensor* tensor) {
    Described state = bare(tensor, Kind::state);
    ggml_tensor& leaf = state.copy.tensor;
    leaf.op = GGML_OP_NONE;
    leaf.nb[0] = ggml_type_size(leaf.type);
    for (int i = 1; i < GGML_MAX_DIMS; ++i) leaf.nb[i] = leaf.nb[i - 1] * leaf.ne[i - 1];
    return state;
  }

  Described describe(const ggml_tensor* tensor) {
    if (holds_keys(tensor))
      fail("{:?} reads the keys or values for more than attention", std::string_view(tensor->name));
    const bool gathers_state =
        tensor->op == GGML_OP_GET_ROWS && is_cache(tensor->src[0]) && !holds_keys(tensor->src[0]);
    if (cuts_ && (is_cache(tensor) || gathers_state)) return zero_state(tensor);
    if (tensor->op == GGML_OP_NONE) return describe_leaf(tensor);
    if (cuts_ && tensor->op == GGML_OP_FLASH_ATTN_EXT) {
      return attention(
          tensor, {tensor->src[0], tensor->src[1], tensor->src[2], tensor->src[3], tensor->src[4]},
          {real_parameter(tensor, 0), real_parameter(tensor, 1), real_parameter(tensor, 2)});
    }
    if (tensor->op == GGML_OP_MUL_MAT && tensor->src[1]->op == GGML_OP_SOFT_MAX &&
        holds_keys(tensor->src[0]))
      return spelled_attention(tensor);

    if (tensor->op == GGML_OP_ROPE) rope_factors_.insert(tensor->src[2]);
    Described node = bare(tensor, Kind::node);
    node.sources.assign(std::begin(tensor->src), std::end(tensor->src));
    node.viewed = tensor->view_src;
    node.copy.tensor.view_offs = tensor->view_offs;
    if (tensor->op != GGML_OP_VIEW)
      std::ranges::copy(tensor->op_params, node.copy.tensor.op_params);
    return node;
  }

  Described describe_leaf(const ggml_tensor* leaf) const {
    if (is_cache(leaf) || (!is_input(leaf) && lasts_one_batch(leaf)))
      return bare(leaf, Kind::scratch);
    if (weights_.contains(leaf->name) && !rope_factors_.contains(leaf))
      return bare(leaf, Kind::weight);
    Described filled = bare(leaf, is_input(leaf) ? Kind::input : Kind::constant);
    filled.copy.contents = lift::read_leaf(*leaf);
    return filled;
  }

  /// `sources` and `parameters` are those of a FLASH_ATTN_EXT.
  Described attention(const ggml_tensor* result, std::vector<const ggml_tensor*> sources,
                      std::array<float, 3> parameters) const {
    if (!holds_keys(sources[1]) || !holds_keys(sources[2]))
      fail("its attention {:?} has keys from no cache", std::string_view(result->name));
    Described node = bare(result, Kind::attention);
    node.copy.tensor.op = GGML_OP_FLASH_ATTN_EXT;
    std::ranges::transform(parameters, node.copy.tensor.op_params,
                           [](float value) { return std::bit_cast<std::int32_t>(value); });
    node.copy.attention = {sources[1]->ne[2], keys_seen_by_last(sources[3]),
                           result->op != GGML_OP_FLASH_ATTN_EXT};
    for (const int i : {1, 2}) sources[i] = written_.at(owner_of(sources[i]));
    sources[3] = nullptr;
    node.sources = std::move(sources);
    return node;
  }

  /// A product with the keys, scales with at most one tanh among them, a softmax, and `mixing`.
  Described spelled_attention(const ggml_tensor* mixing) const {
    const ggml_tensor* softmax = mixing->src[1];
    float scale = real_parameter(softmax, 0), cap = 0;
    const ggml_tensor* scores = softmax->src[0];
    for (; scores->op != GGML_OP_MUL_MAT; scores = scores->src[0]) {
      if (scores->op == GGML_OP_SCALE && real_parameter(scores, 1) == 0) {
        scale *= real_parameter(scores, 0);
      } else if (cap == 0 && std::string_view(ggml_op_desc(scores)) == "TANH") {
        cap = scale;
      } else {
        fail("its attention has a {} between the keys and the softmax", ggml_op_desc(scores));
      }
    }
    return attention(
        mixing, {scores->src[1], scores->src[0], mixing->src[0], softmax->src[1], softmax->src[2]},
        {scale, real_parameter(softmax, 1), cap});
  }

  /// Leaves come just before their first use.
  int add(const ggml_tensor* tensor) {
    if (tensor == nullptr) return -1;
    // A cast is its own second source, which it does not read.
    if (const auto [known, is_new] = indices_.emplace(tensor, -1); !is_new) return known->second;
    Described described = described_.contains(tensor) ? described_.at(tensor) : describe(tensor);
    for (const ggml_tensor* source : described.sources)
      described.copy.sources.push_back(add(source));
    described.copy.viewed = add(described.viewed);
    copies.push_back(std::move(described.copy));
    return indices_[tensor] = static_cast<int>(copies.size()) - 1;
  }

  const WeightShapes& weights_;
  bool cuts_;
  std::set<const ggml_tensor*> caches_, rope_factors_;
  std::map<const ggml_tensor*, const ggml_tensor*> written_;  // the new rows of a KV cache
  std::map<const ggml_tensor*, Described> described_;         // the nodes that are needed
  std::map<const ggml_tensor*, int> indices_;
};

}  // namespace

std::vector<GraphTensor> copy_graph(std::span<ggml_tensor* const> nodes,
                                    const WeightShapes& weights, Caches caches) {
  return Copier(nodes, weights, caches).copies;
}

std::vector<ggml_tensor> link_tensors(std::span<const GraphTensor> graph) {
  std::vector<ggml_tensor> tensors(graph.size());
  const auto address = [&](int index) { return index < 0 ? nullptr : &tensors[index]; };
  for (std::size_t i = 0; i < graph.size(); ++i) {
    tensors[i] = graph[i].tensor;
    std::ranges::transform(graph[i].sources, tensors[i].src, address);
    tensors[i].view_src = address(graph[i].viewed);
  }
  return tensors;
}

}  // namespace einloom::models
