// A graph as a tree of scopes, each small enough to draw.
#pragma once

#include "inspect/page/flow.h"

namespace einloom::inspect::page {

/// A node, or a scope.
struct Item {
  bool is_scope = false;
  int index = 0;
};

struct Scope {
  enum class Kind : std::uint8_t {
    group,   ///< one of the program's groups, or the whole graph
    repeat,  ///< items that do the same, such as layers
    block,   ///< one turn of a sequence that repeats, where the program named no group
    part,    ///< a piece of a scope that has too many items
  };

  Kind kind = Kind::group;
  std::string label;
  /// An item depends only on those before it.
  std::vector<Item> items;
};

/// Scope 0 is the whole graph. A group whose nodes both feed and read another item has several
/// scopes, so that no scope has a cycle.
using Outline = std::vector<Scope>;

/// The program's groups alone.
Outline outline_groups(const capture::GraphRecord& graph, const Dependencies& dependencies);

/// Gathers what repeats, then cuts scopes that are still long into parts.
Outline fold(Outline outline, const capture::GraphRecord& graph);

}  // namespace einloom::inspect::page
