#include <algorithm>
#include <set>

#include "notation/draft.h"
#include "notation/equations.h"

namespace einloom::notation {
namespace {

// Two axes side by side: the parts `index` and `index + 1` of `group`.
struct Pair {
  Dimension* group;
  std::size_t index;

  AxisId left() const { return group->parts[index].axis; }
  AxisId right() const { return group->parts[index + 1].axis; }
};

class Fuser {
 public:
  Fuser(const Call& call, Draft& draft)
      : draft_(draft), fuses_sums_(call.signature.family == Family::shape_query) {}

  void run() {
    do {
      survey();
    } while (std::ranges::any_of(pairs_, [&](const Pair& pair) { return try_to_fuse(pair); }));
  }

 private:
  void survey() {
    pairs_.clear();
    uses_.assign(draft_.facts.size(), 0);
    for (auto* side : {&draft_.solution.inputs, &draft_.solution.outputs}) {
      for (Layout& layout : *side) {
        for (Dimension& dimension : layout) survey(dimension);
      }
    }
  }

  // Also replaces each group of one part by that part.
  void survey(Dimension& dimension) {
    while (dimension.parts.size() == 1) dimension = Dimension(std::move(dimension.parts[0]));
    if (dimension.kind == Dimension::Kind::axis) ++uses_[dimension.axis];
    for (Dimension& part : dimension.parts) survey(part);
    if (dimension.kind == Dimension::Kind::sum && !fuses_sums_) return;
    for (std::size_t end = dimension.parts.size(); end > 1; --end) {
      const Dimension& left = dimension.parts[end - 2];
      const Dimension& right = dimension.parts[end - 1];
      if (is_free(left) && is_free(right) && left.axis != right.axis &&
          left.bracket_pair == right.bracket_pair && is_bracketed(left) == is_bracketed(right)) {
        pairs_.push_back({&dimension, end - 2});
      }
    }
  }

  bool is_free(const Dimension& dimension) const {
    return dimension.kind == Dimension::Kind::axis && !draft_.facts[dimension.axis].has_parameter;
  }

  bool is_bracketed(const Dimension& leaf) const {
    return draft_.solution.axes[leaf.axis].bracketed;
  }

  bool try_to_fuse(const Pair& pair) {
    if (!tried_.emplace(pair.left(), pair.right()).second) return false;
    std::vector<Pair> copies;
    AxisIds members;
    for (const Pair& other : pairs_) {
      if (!are_alike(pair, other)) continue;
      copies.push_back(other);
      members.insert(members.end(), {other.left(), other.right()});
    }
    for (const AxisId axis : members) {
      if (std::ranges::count(members, axis) != uses_[axis]) return false;
    }
    const std::optional<AxisFacts> facts = combine(pair);
    if (!facts) return false;
    replace(copies, *facts);
    return true;
  }

  // Beside a name, equal numbers count as one axis: the group in `(a 2) -> (a 2)` moves whole.
  bool are_alike(const Pair& a, const Pair& b) const {
    if (a.group->kind != b.group->kind) return false;
    if (a.left() == b.left() && a.right() == b.right()) return true;
    if (draft_.facts[a.left()].is_number && draft_.facts[a.right()].is_number) return false;
    return (a.left() == b.left() && are_equal_numbers(a.right(), b.right())) ||
           (a.right() == b.right() && are_equal_numbers(a.left(), b.left()));
  }

  bool are_equal_numbers(AxisId a, AxisId b) const {
    const AxisFacts& first = draft_.facts[a];
    const AxisFacts& second = draft_.facts[b];
    return first.is_number && second.is_number && first.smallest == second.smallest;
  }

  // Nothing if a divisor and a least size cannot describe what the pair may come to.
  std::optional<AxisFacts> combine(const Pair& pair) const {
    const AxisFacts& a = draft_.facts[pair.left()];
    const AxisFacts& b = draft_.facts[pair.right()];
    AxisFacts fused{.is_number = a.is_number && b.is_number,
                    .is_partly_bracketed = a.is_partly_bracketed || b.is_partly_bracketed};
    if (a.smallest == 0 || b.smallest == 0) return std::nullopt;
    if (pair.group->kind == Dimension::Kind::product) {
      if (a.smallest > a.divisor && b.smallest > b.divisor) return std::nullopt;
      fused.divisor = saturating_multiply(a.divisor, b.divisor);
      fused.smallest = saturating_multiply(a.smallest, b.smallest);
      return fused;
    }
    const auto takes_any_step = [](const AxisFacts& f) { return !f.is_number && f.divisor == 1; };
    if (!takes_any_step(a) && !takes_any_step(b)) return std::nullopt;
    fused.smallest = saturating_add(a.smallest, b.smallest);
    return fused;
  }

  void replace(const std::vector<Pair>& copies, const AxisFacts& facts) {
    std::vector<Axis>& axes = draft_.solution.axes;
    const Pair& first = copies[0];
    const char* between = first.group->kind == Dimension::Kind::sum ? " + " : " ";
    std::string name = "(" + bare_name(first.left()) + between + bare_name(first.right()) + ")";
    axes.push_back({std::move(name), 0, axes[first.left()].bracketed});
    draft_.facts.push_back(facts);
    for (const auto& [group, index] : copies) {
      Dimension& kept = group->parts[index];
      kept.axis = static_cast<AxisId>(axes.size()) - 1;
      kept.span.end = std::max(kept.span.end, group->parts[index + 1].span.end);
      group->parts.erase(group->parts.begin() + static_cast<std::ptrdiff_t>(index) + 1);
    }
  }

  std::string bare_name(AxisId axis) const {
    const std::string& name = draft_.solution.axes[axis].name;
    const bool is_product =
        name.starts_with('(') && name.ends_with(')') && name.find('+') == std::string::npos;
    return is_product ? name.substr(1, name.size() - 2) : name;
  }

  Draft& draft_;
  bool fuses_sums_;
  // Inner groups first, each from its end, so that fusing a pair moves none of the later ones.
  std::vector<Pair> pairs_;
  std::vector<int> uses_;  // per axis
  std::set<std::pair<AxisId, AxisId>> tried_;
};

}  // namespace

void fuse_neighbours(const Call& call, Draft& draft) { Fuser(call, draft).run(); }

}  // namespace einloom::notation
