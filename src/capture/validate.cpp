#include "capture/validate.h"

#include <ggml.h>

#include <algorithm>

#include "base/error.h"
#include "base/ggml_types.h"

namespace einloom::capture {
namespace {

template <class Items>
bool is_index(int index, const Items& items) {
  return index >= 0 && index < std::ssize(items);
}

template <class Items>
void require_index(std::string_view what, int index, const Items& items) {
  if (index != none && !is_index(index, items))
    fail("its {} is number {} of {}", what, index, items.size());
}

void validate_block(const TensorRecord& tensor) {
  constexpr std::int64_t largest = 1 << 16;
  bool valid = tensor.block_elements > 0 && tensor.block_elements <= largest &&
               tensor.block_bytes > 0 && tensor.block_bytes <= largest;
  if (const std::optional<ggml_type> type = find_ggml_type(tensor.type)) {
    const ggml_type_traits& traits = *ggml_get_type_traits(*type);
    valid &= tensor.block_elements == traits.blck_size && tensor.block_bytes == traits.type_size;
  }
  if (!valid) {
    fail("the type {:?} has no blocks of {} elements in {} bytes", tensor.type,
         tensor.block_elements, tensor.block_bytes);
  }
}

bool lies_within(const TensorRecord& tensor, std::int64_t offset, std::int64_t size) {
  return offset >= 0 && (span_bytes(tensor) == 0 || offset <= size - span_bytes(tensor));
}

void validate_links(const GraphRecord& graph, const TensorRecord& tensor) {
  if (tensor.sources.size() > max_sources) fail("it has {} sources", tensor.sources.size());
  for (const int source : tensor.sources) require_index("source", source, graph.tensors);
  require_index("view source", tensor.view_source, graph.tensors);
  require_index("original", tensor.copy_of, graph.tensors);
  require_index("buffer", tensor.buffer, graph.buffers);
  require_index("call site", tensor.stack, graph.stacks);
  if (tensor.view_source != none) {
    const TensorRecord& owner = graph.tensors[tensor.view_source];
    if (owner.view_source != none) fail("its view source is itself a view");
    if (!lies_within(tensor, tensor.view_offset, span_bytes(owner))) {
      fail("it views {} bytes at offset {} of a tensor that has {}", span_bytes(tensor),
           tensor.view_offset, span_bytes(owner));
    }
  }
  if (tensor.buffer == none) return;
  const std::int64_t size = graph.buffers[tensor.buffer].size;
  if (size < 0 || !lies_within(tensor, tensor.buffer_offset, size)) {
    fail("it takes {} bytes at offset {} of a buffer that has {}", span_bytes(tensor),
         tensor.buffer_offset, size);
  }
}

template <class Check>
void check_each_tensor(const GraphRecord& graph, Check check) {
  for (int index = 0; index < std::ssize(graph.tensors); ++index) {
    try {
      check(graph.tensors[index]);
    } catch (const Error& error) {
      fail("tensor {} ({:?}): {}", index, graph.tensors[index].name, error.what());
    }
  }
}

void validate_order(const GraphRecord& graph) {
  std::vector<int> node_of(graph.tensors.size(), none);
  for (int index = std::ssize(graph.nodes) - 1; index >= 0; --index) {
    const NodeRecord& node = graph.nodes[index];
    if (!is_index(node.tensor, graph.tensors)) fail("node {} has no tensor", index);
    if (node.state < NodeState::not_reached || node.state > NodeState::left_out)
      fail("node {} is in no known state", index);
    if (node.inputs.size() != graph.tensors[node.tensor].sources.size())
      fail("node {} has not as many inputs as sources", index);
    node_of[node.tensor] = index;
  }
  for (int index = 0; index < std::ssize(graph.tensors); ++index) {
    const TensorRecord& tensor = graph.tensors[index];
    if (node_of[index] == none && (tensor.op != "NONE" || !tensor.sources.empty()))
      fail("tensor {} ({:?}) has an op but is no node", index, tensor.name);
    const auto is_later = [&](int other) {
      return other != none && node_of[other] > node_of[index];
    };
    if (std::ranges::any_of(tensor.sources, is_later))
      fail("node {} ({:?}) comes before one of its sources", node_of[index], tensor.name);
  }
}

}  // namespace

void validate_layout(const TensorRecord& tensor) {
  validate_block(tensor);
  // Doubles cannot overflow here, and are exact up to the limit.
  double elements = 1;
  double span = 0;
  for (int axis = 0; axis < 4; ++axis) {
    if (tensor.ne[axis] < 0 || tensor.nb[axis] < 0)
      fail("axis {} has size {} and stride {}", axis, tensor.ne[axis], tensor.nb[axis]);
    const auto size = static_cast<double>(std::max<std::int64_t>(tensor.ne[axis], 1));
    elements *= size;
    span += (axis == 0 ? size / tensor.block_elements : size - 1) * tensor.nb[axis];
  }
  const double dense = elements / tensor.block_elements * tensor.block_bytes;
  if (std::max({elements, dense, span}) > max_span_bytes)
    fail("{} is past the limit of {} GiB for a tensor", type_text(tensor), max_span_bytes >> 30);
  const bool in_blocks =
      tensor.ne[0] % tensor.block_elements == 0 && tensor.nb[0] >= tensor.block_bytes;
  if (tensor.block_elements > 1 && !in_blocks)
    fail(
        "the rows of {} are not whole blocks, as when a quantized tensor is transposed. No op of "
        "ggml can read that",
        type_text(tensor));
}

void validate(const GraphRecord& graph) {
  if (graph.threads < 0) fail("it ran on {} threads", graph.threads);
  if (graph.outcome < Outcome::completed || graph.outcome > Outcome::cut_off)
    fail("it has no known outcome");
  check_each_tensor(graph, validate_layout);
  check_each_tensor(graph, [&](const TensorRecord& tensor) { validate_links(graph, tensor); });
  validate_order(graph);
}

}  // namespace einloom::capture
