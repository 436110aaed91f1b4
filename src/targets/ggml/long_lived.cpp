#include "targets/ggml/long_lived.h"

#include <ggml-alloc.h>

#include <map>
#include <set>
#include <span>
#include <unordered_map>

#include "base/error.h"
#include "targets/ggml/emitter.h"

namespace einloom::ggml_target {
namespace {

/// With room for the scheduler's copies, and for a backend that reorders nodes.
constexpr std::size_t most_alive = 200;

std::vector<ggml_tensor*> long_lived_nodes(std::span<ggml_tensor* const> nodes) {
  std::unordered_map<const ggml_tensor*, std::size_t> last_use;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    last_use[owner_of(nodes[i])] = i;
    for (ggml_tensor* source : nodes[i]->src) {
      if (source != nullptr) last_use[owner_of(source)] = i;
    }
  }
  using Alive = std::pair<double, std::size_t>;  // bytes for each step of its life, and its place
  std::set<Alive> alive;
  std::vector<std::vector<Alive>> ending(nodes.size());
  std::vector<ggml_tensor*> chosen;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (nodes[i]->view_src == nullptr && (nodes[i]->flags & GGML_TENSOR_FLAG_OUTPUT) == 0) {
      const std::size_t end = last_use[nodes[i]];
      const auto bytes = static_cast<double>(ggml_nbytes(nodes[i]));
      alive.insert(ending[end].emplace_back(bytes / static_cast<double>(end - i + 1), i));
    }
    if (alive.size() > most_alive)
      chosen.push_back(nodes[alive.extract(alive.begin()).value().second]);
    for (const Alive& ended : ending[i]) alive.erase(ended);
  }
  return chosen;
}

/// Allocates as many of the first `tensors` as fit one buffer, and drops them from the list.
ggml_backend_buffer_ptr allocate_some(ggml_backend_t backend, std::span<ggml_tensor*>& tensors) {
  ggml_backend_buffer_type_t type = ggml_backend_get_default_buffer_type(backend);
  const std::size_t alignment = ggml_backend_buft_get_alignment(type);
  std::size_t bytes = 0, count = 0;
  for (; count < tensors.size(); ++count) {
    const std::size_t more =
        GGML_PAD(ggml_backend_buft_get_alloc_size(type, tensors[count]), alignment);
    if (count > 0 && bytes + more > ggml_backend_buft_get_max_size(type)) break;
    bytes += more;
  }
  ggml_backend_buffer_ptr buffer(ggml_backend_buft_alloc_buffer(type, bytes));
  if (!buffer) {
    fail("out of memory: ggml:{} lacks {} MiB for the values that this graph keeps",
         ggml_backend_dev_name(ggml_backend_get_device(backend)), bytes >> 20);
  }
  ggml_backend_buffer_set_usage(buffer.get(), GGML_BACKEND_BUFFER_USAGE_COMPUTE);
  ggml_tallocr allocator = ggml_tallocr_new(buffer.get());
  for (ggml_tensor* tensor : tensors.first(count)) ggml_tallocr_alloc(&allocator, tensor);
  tensors = tensors.subspan(count);
  return buffer;
}

}  // namespace

std::vector<ggml_backend_buffer_ptr> allocate_long_lived(
    ggml_cgraph* graph, const std::function<ggml_backend_t(const ggml_tensor*)>& backend_for) {
  std::map<ggml_backend_t, std::vector<ggml_tensor*>> by_backend;
  const std::span nodes(ggml_graph_nodes(graph), ggml_graph_n_nodes(graph));
  for (ggml_tensor* node : long_lived_nodes(nodes)) by_backend[backend_for(node)].push_back(node);
  std::vector<ggml_backend_buffer_ptr> buffers;
  for (auto& [backend, tensors] : by_backend) {
    for (std::span left = tensors; !left.empty();) buffers.push_back(allocate_some(backend, left));
  }
  return buffers;
}

}  // namespace einloom::ggml_target
