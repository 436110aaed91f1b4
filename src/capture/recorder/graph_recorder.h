// Reads the values of one graph as its nodes run, one at a time.
#pragma once

#include "capture/recorder/describe.h"
#include "capture/recorder/non_finite.h"
#include "capture/recorder/session.h"

namespace einloom::capture {

class GraphRecorder {
 public:
  /// Sends the graph, and its inputs as they are now.
  GraphRecorder(Session& session, Description description);
  GraphRecorder(const GraphRecorder&) = delete;
  GraphRecorder& operator=(const GraphRecorder&) = delete;
  /// Ends the graph: as failed, if a node was left out.
  ~GraphRecorder();

  /// Whether ggml has anything to do for that node.
  bool computes(int node) const;

  // The allocator may put a node's output on top of its input, and the next node's on top of that.
  void before_node(int node);
  void after_node(int node);

  /// Call when something other than a node may have written to a tensor.
  void forget_values() { unchanged_.clear(); }

 private:
  struct Value {
    const void* data = nullptr;
    ggml_backend_buffer* buffer = nullptr;
    std::int64_t bytes = 0;
    std::vector<Digest> chunks;
  };

  bool is_skipped(const TensorRecord& tensor) const;
  bool is_chosen(const TensorRecord& tensor) const;
  bool is_weight(const TensorRecord& tensor) const;
  void want_initial(int tensor);
  void send_initial(int tensor);
  void send_value(Slot slot, int tensor);
  void send_state(int node, NodeState state);
  void look_at(int tensor, NonFinite& found);
  bool made_non_finite(int node);

  Session& session_;
  GraphRecord graph_;
  std::vector<const ggml_tensor*> tensors_;
  std::vector<bool> lacks_initial_;
  std::vector<Value> unchanged_;  // what was read since the last node that computed
  std::vector<std::byte> staging_;
  std::size_t nodes_done_ = 0;
  NonFinite in_inputs_;
  NonFinite in_destination_;
  int non_finite_node_ = none;
};

}  // namespace einloom::capture
