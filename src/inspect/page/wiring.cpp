#include "inspect/page/wiring.h"

#include <algorithm>
#include <utility>

namespace einloom::inspect::page {
namespace {

constexpr std::size_t most_inputs = 12;
constexpr std::ptrdiff_t most_readers = 8;

/// An item, by where it stands.
struct Place {
  int scope = 0;
  int position = 0;

  bool operator==(const Place&) const = default;
};

/// From the whole graph down to a node.
using Path = std::vector<Place>;

void find_paths(const Outline& outline, int scope, Path& path, std::vector<Path>& paths) {
  const std::vector<Item>& items = outline[scope].items;
  for (int position = 0; position < std::ssize(items); ++position) {
    path.push_back({scope, position});
    if (items[position].is_scope) {
      find_paths(outline, items[position].index, path, paths);
    } else {
      paths[items[position].index] = path;
    }
    path.pop_back();
  }
}

void add_input(Wiring& wiring, int node, int reader) {
  const std::size_t input = std::ranges::find(wiring.inputs, node) - wiring.inputs.begin();
  if (input == most_inputs) return;
  if (input == wiring.inputs.size()) {
    wiring.inputs.push_back(node);
    ++wiring.boxes;
  }
  wiring.edges.emplace_back(wiring.boxes - wiring.inputs.size() + input, reader);
}

void thin_out(Wiring& wiring) {
  std::vector<std::pair<int, int>> all = std::exchange(wiring.edges, {});
  std::ranges::sort(all);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  for (auto first = all.begin(); first != all.end();) {
    const auto end = std::lower_bound(first, all.end(), std::pair(first->first + 1, 0));
    const bool is_crowded = end - first > most_readers;
    wiring.edges.insert(wiring.edges.end(), first, is_crowded ? first + 1 : end);
    if (is_crowded) wiring.undrawn[first->first] = end - first - 1;
    first = end;
  }
}

}  // namespace

std::vector<Wiring> wire(const Outline& outline, const Dependencies& dependencies) {
  std::vector<Path> paths(dependencies.size());
  Path path;
  find_paths(outline, 0, path, paths);
  std::vector<Wiring> wirings(outline.size());
  for (std::size_t scope = 0; scope < outline.size(); ++scope)
    wirings[scope].boxes = std::ssize(outline[scope].items);
  for (std::size_t node = 0; node < dependencies.size(); ++node) {
    for (const int source : dependencies[node]) {
      auto [from, to] = std::ranges::mismatch(paths[source], paths[node]);
      wirings[to->scope].edges.emplace_back(from->position, to->position);
      while (++to != paths[node].end()) add_input(wirings[to->scope], source, to->position);
    }
  }
  for (Wiring& wiring : wirings) thin_out(wiring);
  return wirings;
}

}  // namespace einloom::inspect::page
