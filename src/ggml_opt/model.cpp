#include "ggml_opt/model.h"

#include <algorithm>
#include <mutex>
#include <unordered_set>

#include "base/error.h"

namespace einloom::ggml_opt {
namespace {

/// In `flags`, above ggml's own: the tensor's memory is one of the `Allocations`, which lasts for
/// one evaluation.
constexpr std::int32_t in_a_home = 1 << 30;

bool needs_memory(const ggml_tensor& tensor) {
  return tensor.data == nullptr || (tensor.flags & in_a_home) != 0;
}

ggml_tensor& owner_of(ggml_tensor& tensor) {
  return tensor.view_src != nullptr ? *tensor.view_src : tensor;
}

OwnedTensor memory_like(const ggml_tensor& tensor, ggml_backend_buffer_type_t memory) {
  return {memory, tensor.type, extents_of(tensor), tensor.name};
}

void move_into(ggml_tensor& tensor, const OwnedTensor& memory) {
  tensor.buffer = memory.get()->buffer;
  tensor.data = memory.get()->data;
}

void aim_view(ggml_tensor& view) {
  if (view.view_src == nullptr || view.view_src->data == nullptr) return;
  view.buffer = view.view_src->buffer;
  view.data = static_cast<std::byte*>(view.view_src->data) + view.view_offs;
}

/// A static graph may outlive its optimizer and run again, or be freed before it, so its tensor can
/// neither lose this memory nor be told. The memory goes when another tensor has taken its address.
void give_lasting_memory(ggml_tensor& tensor, ggml_backend_buffer_type_t memory) {
  static std::mutex mutex;
  static auto& lasting = *new std::map<const ggml_tensor*, OwnedTensor>;  // outlives the back ends
  const std::lock_guard lock(mutex);
  move_into(tensor, lasting.insert_or_assign(&tensor, memory_like(tensor, memory)).first->second);
  tensor.flags &= ~in_a_home;
}

/// Without `ggml_build_forward_expand`, which recurses and has a limit.
std::vector<ggml_tensor*> ancestors_of(ggml_tensor& last) {
  std::vector<ggml_tensor*> found = {&last};
  std::unordered_set<ggml_tensor*> seen = {nullptr, &last};
  for (std::size_t i = 0; i < found.size(); ++i) {
    for (ggml_tensor* source : found[i]->src) {
      if (seen.insert(source).second) found.push_back(source);
    }
  }
  return found;
}

std::vector<ggml_tensor*> nodes_of(ggml_cgraph& graph) {
  return {ggml_graph_nodes(&graph), ggml_graph_nodes(&graph) + ggml_graph_n_nodes(&graph)};
}

std::vector<ggml_tensor*> find_readable(std::span<ggml_tensor* const> nodes, ggml_tensor& outputs) {
  std::vector<ggml_tensor*> readable = {&outputs};
  for (ggml_tensor* node : nodes) {
    if ((node->flags & GGML_TENSOR_FLAG_LOSS) != 0) {
      fail(
          "ggml_set_loss has marked {}, but ggml-opt has one loss. Add the term to the outputs, "
          "and choose GGML_OPT_LOSS_TYPE_SUM",
          describe(*node));
    }
    if (node != &outputs && (node->flags & GGML_TENSOR_FLAG_OUTPUT) != 0) readable.push_back(node);
  }
  return readable;
}

/// A view is read from its owner, and a leaf that owns one is written like any other leaf.
std::vector<ggml_tensor*> find_results(std::span<ggml_tensor* const> readable) {
  std::vector<ggml_tensor*> results = {readable.front()};
  for (ggml_tensor* tensor : readable) {
    ggml_tensor* owner = &owner_of(*tensor);
    const bool is_new = std::find(results.begin() + 1, results.end(), owner) == results.end();
    if (owner->op != GGML_OP_NONE && is_new) results.push_back(owner);
  }
  return results;
}

}  // namespace

Model::Model(ggml_cgraph* order, ggml_tensor& outputs)
    : nodes_(order != nullptr ? nodes_of(*order) : ancestors_of(outputs)),
      readable_(find_readable(nodes_, outputs)),
      results_(find_results(readable_)),
      graph_(results_, {.order = order}) {}

std::vector<ggml_tensor*> Model::parameters() const {
  std::vector<ggml_tensor*> found;
  for (const lift::Leaf& leaf : graph_.leaves()) {
    if (leaf.is_parameter) found.push_back(leaf.tensor);
  }
  return found;
}

std::size_t Model::bytes() const {
  std::size_t total = 0;
  for (const ggml_tensor* node : nodes_) {
    if (node->op != GGML_OP_NONE && node->view_src == nullptr) total += ggml_nbytes(node);
  }
  return total;
}

void Model::allocate_static(ggml_backend_buffer_type_t memory) const {
  for (ggml_tensor* tensor : readable_) {
    ggml_tensor& owner = owner_of(*tensor);
    // The program still has to allocate its parameter, or will hear that it has not.
    const bool is_parameter = (owner.flags & GGML_TENSOR_FLAG_PARAM) != 0;
    if (needs_memory(owner) && !is_parameter) give_lasting_memory(owner, memory);
    aim_view(*tensor);
  }
}

void Model::allocate_dynamic(ggml_backend_buffer_type_t memory, Allocations& allocations) const {
  const auto house = [&](int position, ggml_tensor& tensor) {
    if (!needs_memory(tensor)) return;
    auto allocation = allocations.find(position);
    if (allocation == allocations.end()) {
      // As ggml's scheduler does, since programs such as llama.cpp write inputs through `data`.
      const bool is_input = (tensor.flags & GGML_TENSOR_FLAG_INPUT) != 0;
      ggml_backend_buffer_type_t where = is_input ? ggml_backend_cpu_buffer_type() : memory;
      allocation = allocations.emplace(position, memory_like(tensor, where)).first;
    }
    move_into(tensor, allocation->second);
    tensor.flags |= in_a_home;
  };
  int position = 0;
  for (const lift::Leaf& leaf : graph_.leaves()) {
    const bool is_reached = (leaf.tensor->flags & GGML_TENSOR_FLAG_INPUT) != 0 ||
                            std::ranges::count(readable_, leaf.tensor, [](ggml_tensor* tensor) {
                              return &owner_of(*tensor);
                            }) > 0;
    if (leaf.is_read || is_reached) house(position, *leaf.tensor);
    ++position;
  }
  for (ggml_tensor* node : kept()) house(position++, *node);
  for (ggml_tensor* node : nodes_) aim_view(*node);
  aim_view(*results_.front());
}

}  // namespace einloom::ggml_opt
