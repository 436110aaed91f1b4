#include "passes/gradient_sum.h"

#include <algorithm>
#include <map>
#include <set>

namespace einloom {
namespace {

using Placed = GradientSum::Placed;

/// Up to here, a term is better added at once, which frees it.
constexpr int few_terms = 8;
/// A product of this depth runs at full speed, so its factors need wait no longer.
constexpr std::int64_t enough_depth = 512;

/// A copy, since the graph grows.
ir::Node producer_of(const Tensor& x) {
  const Builder& builder = Builder::of(x);
  return builder.graph().producer(builder.value(x));
}

/// `term` as one piece among zeros, if it is that behind any paddings and permutations.
std::optional<Placed> as_placed(const Tensor& term) {
  const ir::Node node = producer_of(term);
  const bool pads = node.op == ir::Op::pad && node.get<ir::Padding>().fill.value == 0;
  if (!pads && node.op != ir::Op::permute) return std::nullopt;
  const Tensor input = Builder::of(term).tensor(node.inputs[0]);
  const std::optional<Placed> inner = as_placed(input);
  if (!inner && !pads) return std::nullopt;
  if (!inner) return Placed{input, node.get<ir::Padding>().lattice};
  Placed outer = *inner;
  for (int axis = 0; axis < term.rank(); ++axis) {
    if (pads) {
      const ir::Lattice& around = node.get<ir::Padding>().lattice;
      outer.lattice.start[axis] =
          around.start[axis] + inner->lattice.start[axis] * around.step[axis];
      if (outer.lattice.count[axis] > 1) outer.lattice.step[axis] *= around.step[axis];
    } else {
      const int from = node.get<ir::AxisList>().axes[axis];
      outer.lattice.start[axis] = inner->lattice.start[from];
      outer.lattice.step[axis] = inner->lattice.step[from];
      outer.lattice.count[axis] = inner->lattice.count[from];
    }
  }
  if (!pads) outer.piece = permute(outer.piece, node.get<ir::AxisList>().axes);
  return outer;
}

/// The factors `[m k]` and `[n k]` of `term[m n]`, if it is a product or the transpose of one.
std::optional<std::pair<Tensor, Tensor>> as_product(const Tensor& term) {
  if (term.rank() != 2) return std::nullopt;
  const ir::Node node = producer_of(term);
  const auto input = [&](int index) { return Builder::of(term).tensor(node.inputs[index]); };
  if (node.op == ir::Op::matmul) return std::pair(input(0), input(1));
  auto factors = node.op == ir::Op::permute ? as_product(input(0)) : std::nullopt;
  if (factors) std::swap(factors->first, factors->second);
  return factors;
}

/// The axis along which the pieces start at the most places.
int axis_of_spread(std::span<const Placed> pieces) {
  std::vector<std::set<std::int64_t>> starts(pieces[0].lattice.start.size());
  for (const Placed& each : pieces) {
    for (std::size_t axis = 0; axis < starts.size(); ++axis)
      starts[axis].insert(each.lattice.start[axis]);
  }
  const auto size = [](const std::set<std::int64_t>& places) { return places.size(); };
  return static_cast<int>(std::ranges::max_element(starts, {}, size) - starts.begin());
}

/// Pieces that follow each other along one axis, and have one place on all others.
struct Chain {
  std::vector<Tensor> pieces;
  ir::Lattice lattice;

  bool has_room_for(const ir::Lattice& next, int axis) const {
    return lattice.step[axis] == 1 && next.step[axis] == 1 && end(axis) <= next.start[axis];
  }

  void append(const Placed& next, int axis) {
    Shape gap = lattice.count;
    gap[axis] = next.lattice.start[axis] - end(axis);
    if (gap[axis] > 0) pieces.push_back(literal(next.piece, 0, {DType::f32, gap}));
    pieces.push_back(next.piece);
    lattice.count[axis] += gap[axis] + next.lattice.count[axis];
  }

  std::int64_t end(int axis) const { return lattice.start[axis] + lattice.count[axis]; }
};

}  // namespace

void GradientSum::add(const Tensor& term) {
  if (++terms_ <= few_terms || term.rank() == 0) return add_now(term);
  origin_ = Builder::of(term).origin();
  if (std::optional<Placed> placed = as_placed(term)) return placed_.push_back(std::move(*placed));
  const auto factors = as_product(term);
  if (!factors) return add_now(term);
  const auto& [left, right] = *factors;
  if (type_of(left).elements() + type_of(right).elements() > type_of(term).elements())
    return add_now(term);
  lefts_.push_back(transposed(left));
  rights_.push_back(transposed(right));
  depth_ += left.shape()[1];
  if (depth_ >= enough_depth) add_products();
}

Tensor GradientSum::total() {
  if (placed_.empty() && lefts_.empty()) return sum_;
  const OriginScope scope(Builder::of(sum_), origin_);
  if (!placed_.empty()) add_placed();
  if (!lefts_.empty()) add_products();
  return sum_;
}

void GradientSum::add_now(const Tensor& term) { sum_ = sum_.defined() ? sum_ + term : term; }

void GradientSum::add_placed() {
  const int axis = axis_of_spread(placed_);
  std::multimap<std::int64_t, const Placed*> by_start;
  for (const Placed& each : placed_) by_start.emplace(each.lattice.start[axis], &each);
  // Windows that overlap need as many chains as cover one place.
  std::map<std::tuple<Shape, Shape, Shape>, std::vector<Chain>> chains_across;
  for (const auto& entry : by_start) {
    const Placed& next = *entry.second;
    ir::Lattice across = next.lattice;
    across.start[axis] = across.count[axis] = 0;
    std::vector<Chain>& chains = chains_across[{across.start, across.step, across.count}];
    const auto chain = std::ranges::find_if(
        chains, [&](const Chain& each) { return each.has_room_for(next.lattice, axis); });
    if (chain != chains.end()) {
      chain->append(next, axis);
    } else {
      chains.push_back({{next.piece}, next.lattice});
    }
  }
  for (const auto& [across, chains] : chains_across) {
    for (const Chain& chain : chains) {
      add_now(Builder::of(sum_).add(ir::Op::pad, {cat(chain.pieces, axis)},
                                    ir::Padding{chain.lattice, sum_.shape()}));
    }
  }
  placed_.clear();
}

void GradientSum::add_products() {
  const Tensor left = transposed(cat(lefts_, 0));
  add_now(matmul(left, transposed(cat(rights_, 0))));
  lefts_.clear();
  rights_.clear();
  depth_ = 0;
}

}  // namespace einloom
