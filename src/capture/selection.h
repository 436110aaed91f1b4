// The nodes that a user chooses with --layers and --ops. The recorder links this too, so it needs
// only the standard library.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "capture/ranges.h"
#include "capture/records.h"

namespace einloom::capture {

/// The number that ends the outermost such group of a tensor, as 3 for "layer 3" or "block.3".
std::optional<std::int64_t> layer_of(const TensorRecord& tensor);

/// The nodes that lie in one of `layers` and have one of `ops`. An empty list stands for any.
struct Selection {
  std::vector<Range> layers;
  /// As "MUL_MAT". Both "GLU" and "SWIGLU" choose a SWIGLU node.
  std::vector<std::string> ops;

  bool is_everything() const { return layers.empty() && ops.empty(); }
  bool contains(const TensorRecord& node) const;
  /// As "--layers 0-2,29 --ops ROPE". Empty for everything.
  std::string text() const;
};

/// Finds the parts of a selection that choose no node of some graphs.
class Matches {
 public:
  explicit Matches(Selection selection) : selection_(selection), unmatched_(std::move(selection)) {}

  /// Nodes that the capture has left out do not count.
  void add(const GraphRecord& graph);
  bool any() const { return any_; }
  /// As "--layers 99 matches no node." Empty if each range and each op has chosen a node.
  std::string complaint() const;

 private:
  Selection selection_, unmatched_;
  bool any_ = false;
  bool has_layers_ = false;
};

}  // namespace einloom::capture
