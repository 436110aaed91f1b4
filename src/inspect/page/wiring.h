// What is drawn between the items of each scope.
#pragma once

#include <map>

#include "inspect/page/outline.h"

namespace einloom::inspect::page {

/// The boxes of a scope are its items, then its inputs.
struct Wiring {
  int boxes = 0;
  /// The nodes outside the scope that it reads: the first dozen.
  std::vector<int> inputs;
  /// From box to box, sorted.
  std::vector<std::pair<int, int>> edges;
  /// A box with many readers, as a mask has, keeps only its first edge. This counts the others.
  std::map<int, int> undrawn;
};

/// One for each scope.
std::vector<Wiring> wire(const Outline& outline, const Dependencies& dependencies);

}  // namespace einloom::inspect::page
