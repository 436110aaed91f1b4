// Who last wrote to a state. What training writes, as a running mean, is part of the model. What
// inference writes, as a KV cache, is the user's input in another form, and stays out of files.
#pragma once

#include <vector>

#include "runtime/store.h"

namespace einloom {

/// The states that one graph updates. After its constructor, only the first inference allocates.
class StateUpdates {
 public:
  StateUpdates() = default;
  /// For a graph that has been compiled. It leaves out states that `store` lacks, such as slots.
  StateUpdates(Store& store, const ir::Graph& traced);

  /// Before each run of a `Program`. That is inference, unless the graph updates a weight, as an
  /// optimizer of the user's does, or only copies from weights, as their moving average does.
  void before_program() const;
  /// For each batch that a `Trainer` has trained on.
  void mark_trained() const;

 private:
  std::vector<Store::Entry*> updated_;
  std::vector<const Store::Entry*> sources_;  // the states that the updates read
  bool trains_ = false;
  bool reads_weights_ = false, reads_input_ = false;  // in its updates
};

}  // namespace einloom
