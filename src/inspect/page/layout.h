// Placing boxes in rows, with Graphviz's `dot`. It sees only numbers, never a capture's text.
#pragma once

#include "inspect/page/wiring.h"

namespace einloom::inspect::page {

/// In the page's pixels. assets/geometry.js has the same width.
inline constexpr int box_width = 200;

/// Only rows and horizontal places, so that the page can grow a row when a scope in it opens.
struct Layout {
  struct Edge {
    int from = 0, to = 0;
    /// Where it crosses each row between its ends.
    std::vector<int> crossings;
  };

  /// Of each box.
  std::vector<int> rows, centres;
  std::vector<Edge> edges;
};

/// Lays out scopes that are wired alike only once.
class Layouts {
 public:
  /// Returns the place of its layout among those of `compute`.
  int add(const Wiring& wiring);
  /// Throws if `dot` cannot be run.
  std::vector<Layout> compute() const;

 private:
  std::map<std::string, int> places_;
  std::string graphs_;
};

}  // namespace einloom::inspect::page
