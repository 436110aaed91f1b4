#include "capture/recorder/graph_recorder.h"

#include <algorithm>

#include "capture/codec.h"
#include "capture/recorder/memory.h"

namespace einloom::capture {
namespace {

constexpr std::int32_t compute_flag = 16;

}  // namespace

GraphRecorder::GraphRecorder(Session& session, Description description)
    : session_(session),
      graph_(std::move(description.graph)),
      tensors_(std::move(description.tensors)) {
  session_.sink().send(Message::graph, encode(graph_), {});
  lacks_initial_.resize(tensors_.size());
  for (const NodeRecord& node : graph_.nodes) {
    if (!is_chosen(graph_.tensors[node.tensor])) continue;
    want_initial(node.tensor);
    for (const int source : graph_.tensors[node.tensor].sources) want_initial(source);
  }
  // A copy is filled just before its first use. Weights wait too, so as to be read only once.
  for (int index = 0; index < std::ssize(tensors_); ++index) {
    const TensorRecord& tensor = graph_.tensors[index];
    if (!is_scheduler_copy(tensor) && !is_weight(tensor)) send_initial(index);
  }
}

bool GraphRecorder::is_skipped(const TensorRecord& tensor) const {
  return graph_.has_compute_flag && (tensor.flags & compute_flag) == 0 && !computes_nothing(tensor);
}

bool GraphRecorder::is_chosen(const TensorRecord& tensor) const {
  return session_.wishes().selection.contains(tensor);
}

bool GraphRecorder::is_weight(const TensorRecord& tensor) const {
  return tensor.buffer != none && graph_.buffers[tensor.buffer].holds_weights;
}

bool GraphRecorder::computes(int node) const {
  const TensorRecord& tensor = graph_.tensors[graph_.nodes[node].tensor];
  return !computes_nothing(tensor) && !is_skipped(tensor);
}

void GraphRecorder::before_node(int node) {
  const int index = graph_.nodes[node].tensor;
  const TensorRecord& tensor = graph_.tensors[index];
  if (is_skipped(tensor)) return;
  send_state(node, NodeState::started);
  send_initial(index);
  for (const int source : tensor.sources) send_initial(source);
  if (!computes(node)) return;

  // A NaN is looked for in the other nodes too, or a later one would get the blame.
  const bool is_kept = is_chosen(tensor);
  in_inputs_ = in_destination_ = {};
  for (int position = 0; position < std::ssize(tensor.sources); ++position) {
    const int source = tensor.sources[position];
    if (source == none) continue;
    if (is_kept) send_value({Slot::Kind::input, node, position}, source);
    // The second source of a CPY is its destination, and holds whatever was there before.
    const bool is_read = tensor.op != "CPY" || position == 0;
    if (is_read && !is_weight(graph_.tensors[source])) look_at(source, in_inputs_);
  }
  if (tensor.view_source == none) return;
  if (is_kept) send_value({Slot::Kind::before, node}, index);
  if (tensor.op != "CPY") look_at(index, in_destination_);
}

void GraphRecorder::after_node(int node) {
  ++nodes_done_;
  const int index = graph_.nodes[node].tensor;
  if (is_skipped(graph_.tensors[index])) return send_state(node, NodeState::skipped);
  if (computes(node)) unchanged_.clear();
  const bool is_kept = is_chosen(graph_.tensors[index]);
  if (is_kept) send_value({Slot::Kind::output, node}, index);
  send_state(node, is_kept ? NodeState::finished : NodeState::left_out);
  if (computes(node) && made_non_finite(node)) non_finite_node_ = node;
}

GraphRecorder::~GraphRecorder() {
  const bool is_complete = nodes_done_ == graph_.nodes.size();
  session_.end_graph({is_complete ? Outcome::completed : Outcome::failed, non_finite_node_});
}

void GraphRecorder::want_initial(int tensor) {
  if (tensor == none) return;
  lacks_initial_[tensor] = graph_.tensors[tensor].op == "NONE";
  want_initial(graph_.tensors[tensor].view_source);
}

void GraphRecorder::send_initial(int tensor) {
  if (tensor == none) return;
  send_initial(graph_.tensors[tensor].view_source);
  if (!lacks_initial_[tensor]) return;
  lacks_initial_[tensor] = false;
  // The scheduler has just written a copy, perhaps where something else was read.
  if (is_scheduler_copy(graph_.tensors[tensor])) unchanged_.clear();
  send_value({Slot::Kind::initial, tensor}, tensor);
}

void GraphRecorder::send_value(Slot slot, int tensor) {
  if (!session_.sink().is_listening()) return;
  const ggml_tensor* host = tensors_[tensor];
  Value wanted{host->data, buffer_of(host), span_bytes(graph_.tensors[tensor])};
  constexpr std::size_t remembered = 16;
  if (unchanged_.size() > remembered) unchanged_.clear();
  auto value = std::ranges::find_if(unchanged_, [&](const Value& known) {
    return known.data == wanted.data && known.buffer == wanted.buffer &&
           known.bytes == wanted.bytes;
  });
  if (value == unchanged_.end()) {
    const std::span<const std::byte> bytes = read_tensor(host, staging_);
    wanted.chunks = digests_of_tensor(host, bytes);
    session_.send_chunks(bytes, wanted.chunks);
    value = unchanged_.insert(value, std::move(wanted));
  }
  session_.sink().send(Message::value, bytes_of(slot), std::as_bytes(std::span(value->chunks)));
}

void GraphRecorder::send_state(int node, NodeState state) {
  session_.sink().send(Message::state, bytes_of(Progress{node, state}), {});
}

void GraphRecorder::look_at(int tensor, NonFinite& found) {
  if (session_.wishes().seeks_non_finite && non_finite_node_ == none)
    found.add(graph_.tensors[tensor], read_tensor(tensors_[tensor], staging_));
}

bool GraphRecorder::made_non_finite(int node) {
  const int index = graph_.nodes[node].tensor;
  const std::string& op = graph_.tensors[index].op;
  NonFinite result;
  look_at(index, result);
  // A NaN from an input counts, since no earlier node has shown it. One left in a cache does not.
  if (result.nan && !in_destination_.nan) return true;
  if (op == "DIAG_MASK_INF" || op == "FILL" || op == "TOP_K_MASK") return false;
  return (result.plus_infinity && !in_inputs_.plus_infinity) ||
         (result.minus_infinity && !in_inputs_.minus_infinity);
}

}  // namespace einloom::capture
