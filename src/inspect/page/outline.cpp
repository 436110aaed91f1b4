#include "inspect/page/outline.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>

namespace einloom::inspect::page {
namespace {

using Items = std::vector<Item>;

/// Groups below this depth are not told apart.
constexpr std::size_t deepest_group = 16;
/// A scope with no more items than this is readable as it is, and only folds whole groups.
constexpr std::size_t few_items = 64;
constexpr std::size_t shortest_block = 8, longest_block = 512;
/// Graphviz's time grows much faster than the number of items.
constexpr std::size_t most_items = 96, part_items = 48;

class Grouper {
 public:
  Grouper(const capture::GraphRecord& graph, const Dependencies& dependencies)
      : graph_(graph), dependencies_(dependencies) {}

  /// Adds the scope of `nodes`, which have their first `depth` groups in common.
  int add_scope(std::string label, const std::vector<int>& nodes, std::size_t depth) {
    const int scope = std::ssize(outline);
    outline.push_back({.label = std::move(label)});
    for (const std::vector<int>& members : partition(nodes, depth)) {
      const std::string* group = group_of(members[0], depth);
      const Item item =
          group ? Item{true, add_scope(*group, members, depth + 1)} : Item{false, members[0]};
      outline[scope].items.push_back(item);
    }
    return scope;
  }

  Outline outline;

 private:
  const std::string* group_of(int node, std::size_t depth) const {
    const std::vector<std::string>& groups = graph_.tensors[graph_.nodes[node].tensor].groups;
    return depth < std::min(groups.size(), deepest_group) ? &groups[depth] : nullptr;
  }

  /// The nodes of each item. A node joins its group's latest item, unless it reads a later one.
  std::vector<std::vector<int>> partition(const std::vector<int>& nodes, std::size_t depth) const {
    std::vector<std::vector<int>> items;
    std::map<std::string_view, std::size_t> latest;
    std::map<int, std::size_t> item_of;
    for (const int node : nodes) {
      std::size_t item = items.size();
      if (const std::string* group = group_of(node, depth)) {
        std::size_t& known = latest.try_emplace(*group, item).first->second;
        const auto is_later = [&](int other) {
          const auto found = item_of.find(other);
          return found != item_of.end() && found->second > known;
        };
        if (std::ranges::any_of(dependencies_[node], is_later)) known = item;
        item = known;
      }
      if (item == items.size()) items.emplace_back();
      items[item].push_back(node);
      item_of[node] = item;
    }
    return items;
  }

  const capture::GraphRecord& graph_;
  const Dependencies& dependencies_;
};

/// A sequence of `length` items that occurs `turns` times in a row.
struct Repetition {
  std::size_t length = 1, turns = 1;

  std::size_t saved() const { return length * (turns - 1); }
};

class Folder {
 public:
  Folder(Outline outline, const capture::GraphRecord& graph)
      : outline_(std::move(outline)), graph_(graph) {}

  Outline finish() && {
    fold_item({true, 0});
    return std::move(outline_);
  }

 private:
  /// Returns a number that is equal for items that do the same.
  int fold_item(Item item) {
    if (!item.is_scope) {
      const capture::TensorRecord& tensor = graph_.tensors[graph_.nodes[item.index].tensor];
      return pattern(op_description(tensor) + type_text(tensor));
    }
    const Items items = outline_[item.index].items;
    std::vector<int> patterns;
    patterns.reserve(items.size());
    for (const Item child : items) patterns.push_back(fold_item(child));
    Items folded = in_parts(with_repeats(items, patterns));
    outline_[item.index].items = std::move(folded);
    std::string stem = outline_[item.index].label;
    std::erase_if(stem, [](char c) { return c >= '0' && c <= '9'; });
    return pattern(fmt::format("{:?}{}", stem, patterns));
  }

  int pattern(const std::string& description) {
    return patterns_.try_emplace(description, patterns_.size()).first->second;
  }

  static Repetition repetition_at(std::span<const int> patterns, bool is_group, bool seeks_blocks) {
    Repetition best;
    const std::size_t longest = std::min(seeks_blocks ? longest_block : 1, patterns.size() / 2);
    for (std::size_t length = 1; length <= longest; ++length) {
      if (length < shortest_block && !is_group) continue;
      const auto end = std::ranges::mismatch(patterns.subspan(length), patterns).in1;
      const Repetition found{length, static_cast<std::size_t>(end - patterns.begin()) / length};
      if (found.saved() > best.saved()) best = found;
    }
    return best;
  }

  Items with_repeats(std::span<const Item> items, std::span<const int> patterns) {
    Items folded;
    for (std::size_t at = 0; at < items.size();) {
      const auto [length, turns] =
          repetition_at(patterns.subspan(at), items[at].is_scope, items.size() > few_items);
      folded.push_back(turns > 1 ? add_repeat(items.subspan(at, length * turns), length)
                                 : items[at]);
      at += length * turns;
    }
    return folded;
  }

  Item add_repeat(std::span<const Item> items, std::size_t length) {
    Items turns;
    for (std::size_t at = 0; at < items.size(); at += length) {
      const Items turn(items.begin() + at, items.begin() + at + length);
      turns.push_back(length == 1
                          ? turn[0]
                          : add(Scope::Kind::block, fmt::format("block {}", blocks_++), turn));
    }
    return add(Scope::Kind::repeat, span_label(turns), turns);
  }

  Items in_parts(Items items) {
    while (items.size() > most_items) {
      Items parts;
      for (std::size_t at = 0; at < items.size(); at += part_items) {
        const Items part(items.begin() + at,
                         items.begin() + std::min(at + part_items, items.size()));
        parts.push_back(add(Scope::Kind::part, nodes_label(part), part));
      }
      items = std::move(parts);
    }
    return items;
  }

  Item add(Scope::Kind kind, std::string label, const Items& items) {
    Items parts = in_parts(items);
    outline_.push_back({kind, std::move(label), std::move(parts)});
    return {true, static_cast<int>(outline_.size() - 1)};
  }

  /// As "layer 1–28".
  std::string span_label(const Items& scopes) const {
    const std::string& first = outline_[scopes.front().index].label;
    const std::string& last = outline_[scopes.back().index].label;
    const std::size_t number = last.find_first_of("0123456789");
    return number == std::string::npos || first == last ? first : first + "–" + last.substr(number);
  }

  std::string nodes_label(const Items& items) const {
    Item first = items.front(), last = items.back();
    while (first.is_scope) first = outline_[first.index].items.front();
    while (last.is_scope) last = outline_[last.index].items.back();
    return fmt::format("nodes {}–{}", first.index, last.index);
  }

  Outline outline_;
  const capture::GraphRecord& graph_;
  std::map<std::string, int> patterns_;
  int blocks_ = 0;
};

}  // namespace

Outline outline_groups(const capture::GraphRecord& graph, const Dependencies& dependencies) {
  std::vector<int> nodes(graph.nodes.size());
  std::iota(nodes.begin(), nodes.end(), 0);
  Grouper grouper(graph, dependencies);
  grouper.add_scope(fmt::format("graph {}", graph.number), nodes, 0);
  return std::move(grouper.outline);
}

Outline fold(Outline outline, const capture::GraphRecord& graph) {
  return Folder(std::move(outline), graph).finish();
}

}  // namespace einloom::inspect::page
