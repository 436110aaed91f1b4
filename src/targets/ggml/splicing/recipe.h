// A graph as ggml nodes for an unknown device, ready to be added to any context.
#pragma once

#include <einloom/ggml.h>

#include "ir/graph.h"
#include "targets/ggml/emitter.h"

namespace einloom::ggml_target {

class Recipe {
 public:
  /// `inputs` has a tensor for each of the traced graph's, of which only the layouts are kept.
  /// Errors name the site of their node, or else `origin`.
  Recipe(const ir::Graph& traced, std::span<ggml_tensor* const> inputs, ggml::Options options,
         const OriginPtr& origin);
  Recipe(Recipe&&) = default;

  std::size_t node_count() const { return tensors_.size() - input_count_; }
  std::size_t result_count() const { return results_.size(); }
  /// How much of `context` the nodes take.
  std::size_t bytes_in(ggml_context* context) const;
  /// `inputs` have the layouts of the constructor's. With a `name`, all nodes get it.
  void add_to(ggml_context* context, std::span<ggml_tensor* const> inputs,
              std::span<ggml_tensor*> results, const char* name = nullptr) const;

 private:
  int number_of(const ggml_tensor* tensor) const {
    return static_cast<int>(tensor - tensors_.data());
  }

  /// The inputs' stand-ins, then the nodes, which point only to each other. A node's `view_src` and
  /// `view_offs` refer to the source whose memory it shares, even if that is a view.
  std::vector<ggml_tensor> tensors_;
  std::size_t input_count_;
  std::vector<int> results_;
  std::size_t data_bytes_ = 0;
};

/// The graph that a recipe is made from.
ir::Graph lower_for_splicing(const ir::Graph& traced);
/// A C function that makes the nodes of a recipe, for contiguous inputs of the given ggml types.
std::string recipe_as_c(std::string_view name, const ir::Graph& traced,
                        std::span<const ggml_type> types);

}  // namespace einloom::ggml_target
