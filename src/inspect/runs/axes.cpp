#include "inspect/runs/axes.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>

namespace einloom::inspect {
namespace {

using capture::none;
using capture::TensorRecord;

/// Dimensions with the same letter and the same size belong together. A dot joins nothing.
struct Signature {
  std::string_view op;
  std::string_view result;
  std::array<std::string_view, 5> sources;
};

constexpr std::string_view plain = "crmb";

constexpr Signature signatures[] = {
    {"MUL_MAT", "rcmb", {"krmb", "kcmb"}},
    {"MUL_MAT_ID", "rut.", {"kre.", "kut.", "ut.."}},
    {"OUT_PROD", "rcmb", {"rkmb", "ckmb"}},
    {"ADD_ID", "cut.", {"cut.", "ce..", "ut.."}},
    {"GET_ROWS", "crmb", {"csmb", "rmb."}},
    {"GET_ROWS_BACK", "cs..", {"cr..", "r..."}},
    {"SET_ROWS", "csmb", {"crmb", "rmb.", "csmb"}},
    {"ARGMAX", "r...", {"cr.."}},
    {"SOFT_MAX", "crmb", {"crmb", "crmb", "m..."}},
    {"ROPE", "chtb", {"chtb", "t...", "...."}},
    {"ROPE_BACK", "chtb", {"chtb", "t...", "...."}},
    {"FLASH_ATTN_EXT", "chqb", {"kqhb", "kyhb", "cyhb", "yqhb", "h..."}},
};

constexpr std::pair<char, std::string_view> axis_names[] = {
    {'c', "columns"},        {'r', "rows"},    {'m', "matrices"},       {'b', "batches"},
    {'k', "terms in a sum"}, {'e', "experts"}, {'u', "experts in use"}, {'t', "tokens"},
    {'s', "stored rows"},    {'h', "heads"},   {'q', "queries"},        {'y', "keys"}};

std::string_view name_of_axis(char letter) {
  const auto* found =
      std::ranges::find(axis_names, letter, &std::pair<char, std::string_view>::first);
  return found == std::end(axis_names) ? "elements" : found->second;
}

/// The dimensions of a node's result, then those of its sources, with their letters.
std::vector<std::pair<Dimension, char>> lettered(const Excerpt& excerpt, int node) {
  const TensorRecord& result = excerpt.result(node);
  const Signature* signature = std::ranges::find(signatures, result.op, &Signature::op);
  const bool is_plain = signature == std::end(signatures);
  std::vector<std::pair<Dimension, char>> dimensions;
  const auto add = [&](int tensor, std::string_view letters) {
    for (int i = 0; tensor != none && i < std::ssize(letters); ++i)
      dimensions.push_back({{tensor, i}, letters[i]});
  };
  add(excerpt.graph.nodes[node].tensor, is_plain ? plain : signature->result);
  for (std::size_t i = 0; i < result.sources.size() && (is_plain || i < signature->sources.size());
       ++i) {
    add(result.sources[i], is_plain ? plain : signature->sources[i]);
  }
  return dimensions;
}

/// Disjoint sets of dimensions.
class Ties {
 public:
  explicit Ties(const std::vector<TensorRecord>& tensors) : tensors_(tensors) {}

  Dimension root(Dimension dimension) const {
    while (parents_.contains(dimension)) dimension = parents_.at(dimension);
    return dimension;
  }

  void join(Dimension a, Dimension b) {
    if (size(a) == size(b) && root(a) != root(b)) parents_[root(a)] = root(b);
  }

  /// Joins the dimensions that step through the same memory alike.
  void join_by_strides(int view, int viewed) {
    for (int i = 0; i < 4; ++i) {
      for (int j = 0; j < 4; ++j) {
        if (tensors_[view].nb[i] == tensors_[viewed].nb[j]) join({view, i}, {viewed, j});
      }
    }
  }

  std::int64_t size(Dimension dimension) const {
    return tensors_[dimension.tensor].ne[dimension.index];
  }

 private:
  const std::vector<TensorRecord>& tensors_;
  std::map<Dimension, Dimension> parents_;
};

Ties ties_of(const Excerpt& excerpt, const std::vector<bool>& stand_ins) {
  Ties ties(excerpt.graph.tensors);
  for (const int node : excerpt.computing_nodes()) {
    const auto dimensions = lettered(excerpt, node);
    for (const auto& [a, letter] : dimensions) {
      for (const auto& [b, other] : dimensions) {
        if (letter == other && letter != '.') ties.join(a, b);
      }
    }
  }
  for (int index = 0; index < std::ssize(stand_ins); ++index) {
    const TensorRecord& view = excerpt.graph.tensors[index];
    if (view.view_source == none) continue;
    if (!stand_ins[view.view_source]) ties.join_by_strides(index, view.view_source);
    if (computes_nothing(view) && !view.sources.empty() && view.sources[0] != none)
      ties.join_by_strides(index, view.sources[0]);
  }
  return ties;
}

}  // namespace

std::vector<bool> find_stand_ins(const Excerpt& excerpt) {
  std::vector<bool> stand_ins(excerpt.graph.tensors.size(), true);
  for (const capture::NodeRecord& node : excerpt.graph.nodes) {
    stand_ins[node.tensor] = false;
    for (const int source : excerpt.graph.tensors[node.tensor].sources) {
      if (source != none) stand_ins[source] = false;
    }
  }
  return stand_ins;
}

std::vector<Axis> axes_of(const Excerpt& excerpt) {
  const std::vector<bool> stand_ins = find_stand_ins(excerpt);
  const Ties ties = ties_of(excerpt, stand_ins);
  std::map<Dimension, Axis> by_root;
  const auto add = [&](Dimension dimension, char letter) {
    Axis& axis =
        by_root.try_emplace(ties.root(dimension), Axis{name_of_axis(letter), ties.size(dimension)})
            .first->second;
    if (std::ranges::count(axis.dimensions, dimension) == 0) axis.dimensions.push_back(dimension);
    if (dimension.index == 0)
      axis.unit = std::lcm(axis.unit, excerpt.graph.tensors[dimension.tensor].block_elements);
  };
  const std::vector<int> nodes = excerpt.computing_nodes();
  for (const int node : nodes | std::views::reverse) {
    for (const auto& [dimension, letter] : lettered(excerpt, node)) add(dimension, letter);
  }
  for (int tensor = 0; tensor < std::ssize(stand_ins); ++tensor) {
    for (int i = 0; i < 4 && !stand_ins[tensor]; ++i) add({tensor, i}, '.');
  }
  std::vector<Axis> axes;
  for (Axis& axis : by_root | std::views::values) {
    if (axis.size > axis.unit) axes.push_back(std::move(axis));
  }
  std::ranges::stable_sort(axes, std::greater(), &Axis::size);
  return axes;
}

}  // namespace einloom::inspect
