#include "train/step/loss_parts.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "ops/primitives.h"
#include "passes/gradient.h"

namespace einloom {
namespace {

bool made_by(const ir::Node& node, std::string_view call) {
  return node.origin && node.origin->call == call;
}

bool is_mean(const ir::Node& node) {
  return made_by(node, "mean") || (node.origin && node.origin->call.ends_with("_loss"));
}

/// Goes from the loss back through the arithmetic on scalars, to the reductions that feed it.
class LossSplitter {
 public:
  LossSplitter(const Tensor& value, const Tensor& terms)
      : builder_(Builder::of(value)), graph_(builder_.graph()), terms_(terms) {
    copy_ = copy_of(builder_.value(value));
  }

  /// It has no parts if the loss is a sum with no summand that is known to be one.
  SplitLoss split(std::int64_t examples) {
    const bool is_sum = !terms_.defined();
    if (is_sum && std::ranges::count(summands_, Over::nothing, &Summand::over) == 0) return {};
    SplitLoss split{.obstacle = is_sum ? "" : bare_sum_error(examples)};
    const bool terms_are_masked = std::ranges::any_of(summands_, [&](const Summand& summand) {
      return summand.over == Over::count && is_same(summand.count, terms_);
    });
    const Tensor rest =
        is_sum || terms_are_masked ? full_like(copy_, static_cast<double>(examples)) : terms_;

    std::vector<Tensor> stand_ins;
    stand_ins.reserve(summands_.size());
    for (const Summand& summand : summands_) stand_ins.push_back(summand.stand_in);
    const Tensor one = full_like(copy_, 1);
    const std::vector<Tensor> slopes = backpropagate({&copy_, 1}, {&one, 1}, stand_ins);

    std::vector<LossPart>& parts = split.parts = {{.count = terms_}};
    Tensor remainder = copy_;  // such as a constant
    for (std::size_t i = 0; i < summands_.size(); ++i) {
      Summand& summand = summands_[i];
      if (!slopes[i].defined()) continue;
      if (summand.over == Over::examples) summand.count = summand.divisor = rest;
      auto part = std::ranges::find_if(
          parts, [&](const LossPart& each) { return is_same(each.count, summand.count); });
      if (part == parts.end()) part = parts.insert(part, {.count = summand.count});
      part->scalars.push_back(summand.value);
      part->seeds.push_back(summand.divisor.defined() ? slopes[i] * summand.divisor : slopes[i]);
      // A finite loss may have an infinite slope, as a root does at 0.
      const Tensor product = slopes[i] * summand.stand_in;
      const Tensor share = where(abs(product) < INFINITY, product, 0).as(DType::f32);
      remainder = remainder - share;
      split.sums.push_back(summand.divisor.defined() ? share * summand.divisor : share);
      split.sums.push_back(summand.count.defined() ? summand.count.as(DType::f32)
                                                   : full_like(one, 0));
    }
    split.sums.insert(split.sums.end(), {remainder * rest, rest});
    if (parts.size() == 1 && !(is_sum && adds_a_constant_)) split.sums.clear();
    return split;
  }

 private:
  /// What a scalar is a mean over.
  enum class Over { nothing, examples, count };

  struct Summand {
    Over over = Over::examples;
    Tensor count, divisor;  // which differ where the loss guards against a count of 0
    Tensor value, stand_in;
  };

  /// `sum(x) / 8` is a mean if the batch has 8 examples, and `sum(x) * 0.125` may be none.
  std::string bare_sum_error(std::int64_t examples) const {
    const auto node_of = [&](const Summand& summand) -> const ir::Node& {
      return graph_.producer(builder_.value(summand.value));
    };
    const auto is_known_mean = [&](const Summand& summand) {
      return summand.over == Over::count || is_mean(node_of(summand));
    };
    if (std::ranges::none_of(summands_, is_known_mean)) return "";
    for (const Summand& summand : summands_) {
      const ir::Node& node = node_of(summand);
      if (summand.over != Over::examples || !made_by(node, "sum")) continue;
      ir::Value terms = node.inputs[0];
      while (graph_.producer(terms).origin == node.origin) terms = graph_.producer(terms).inputs[0];
      const Shape& shape = graph_.type(terms).shape;
      if (shape.empty() || shape[0] % examples != 0 || !reads_the_batch(terms)) continue;
      return located(
          node.origin,
          "the loss adds this sum to a mean, and a batch is split for gradient accumulation or "
          "among processes. Say how its pieces add up: write mean(x), mean_loss(x, mask).value or "
          "sum_loss(x).value");
    }
    return "";
  }

  /// The arithmetic again, on stand-ins. One summand may feed another, as a mean does a variance,
  /// and the slope by a stand-in leaves that way out.
  Tensor copy_of(ir::Value value) {
    if (const auto known = copies_.find(value.node); known != copies_.end()) return known->second;
    const ir::Node node = graph_.producer(value);  // a copy, since the graph grows
    Tensor copy = builder_.tensor(value);
    if (!is_float(copy.dtype()) || node.op == ir::Op::literal) return copy;
    if (std::optional<Summand> summand = as_summand(value, node)) {
      summand->value = copy;
      summand->stand_in = copy = detach(copy);
      summands_.push_back(*summand);
    } else {
      std::vector<Tensor> inputs;
      inputs.reserve(node.inputs.size());
      for (ir::Value input : node.inputs) {
        adds_a_constant_ |=
            (node.is(ir::Scalar::add) || node.is(ir::Scalar::subtract)) && !reads_the_batch(input);
        inputs.push_back(copy_of(input));
      }
      copy = builder_.add_all(node.op, inputs, node.attributes)[0];
    }
    return copies_[value.node] = copy;
  }

  std::optional<Summand> as_summand(ir::Value value, const ir::Node& node) const {
    if (made_by(node, "sum_loss")) return Summand{Over::nothing};
    if (node.is(ir::Scalar::divide)) {
      const Tensor count = builder_.tensor(without_guard(node.inputs[1]));
      if (counts_terms(count, node))
        return Summand{Over::count, count, builder_.tensor(node.inputs[1])};
    }
    if (is_mean(node)) return Summand{Over::examples};
    if (node.op == ir::Op::scalar || node.op == ir::Op::cast) return std::nullopt;
    // A penalty on the weights counts once in a logical batch, as a mean does.
    return Summand{!terms_.defined() && reads_the_batch(value) ? Over::nothing : Over::examples};
  }

  /// Whether `quotient` is a masked mean: of the library, or written out as a sum over a sum.
  bool counts_terms(const Tensor& count, const ir::Node& quotient) const {
    const ir::Value value = builder_.value(count);
    const bool of_sums = is_scaled_sum(quotient.inputs[0]) && is_scaled_sum(value);
    return (is_mean(quotient) || of_sums || is_same(count, terms_)) && reads_the_batch(value);
  }

  /// As `sum(x)`, `0.1 * sum(x)` and `sum(x) + sum(y)`.
  bool is_scaled_sum(ir::Value value) const {
    const ir::Node& node = graph_.producer(without_guard(value));
    if (made_by(node, "sum")) return true;
    if (node.is(ir::Scalar::negate)) return is_scaled_sum(node.inputs[0]);
    if (node.op != ir::Op::scalar || node.inputs.size() != 2) return false;
    const ir::Value first = node.inputs[0], second = node.inputs[1];
    if (node.is(ir::Scalar::add) || node.is(ir::Scalar::subtract))
      return is_scaled_sum(first) && is_scaled_sum(second);
    if (node.is(ir::Scalar::multiply) && !reads_the_batch(first)) return is_scaled_sum(second);
    return (node.is(ir::Scalar::multiply) || node.is(ir::Scalar::divide)) &&
           !reads_the_batch(second) && is_scaled_sum(first);
  }

  /// The n of `where(n == 0, 1, n)`, `maximum(n, 1)` and `n + 1e-8`.
  ir::Value without_guard(ir::Value value) const {
    const ir::Node& node = graph_.producer(value);
    if (node.op == ir::Op::cast) return without_guard(node.inputs[0]);
    if (!node.is(ir::Scalar::select) && !node.is(ir::Scalar::maximum) && !node.is(ir::Scalar::add))
      return value;
    const ir::Value first = node.inputs.end()[-2], second = node.inputs.back();
    if (graph_.producer(first).op == ir::Op::literal) return without_guard(second);
    return graph_.producer(second).op == ir::Op::literal ? without_guard(first) : value;
  }

  bool reads_the_batch(ir::Value value) const {
    const std::vector<bool> needed = ir::needed_by(graph_, {&value, 1});
    for (ir::NodeId id = 0; id <= value.node; ++id) {
      const ir::Node& node = graph_.nodes[id];
      if (needed[id] && node.op == ir::Op::input &&
          graph_.inputs[node.get<ir::InputSlot>().index].role == ir::Role::argument)
        return true;
    }
    return false;
  }

  /// Whether two counts are computed alike. Literals are only themselves, so that batches of all
  /// sizes have the same parts.
  bool is_same(const Tensor& a, const Tensor& b) const {
    if (!a.defined() || !b.defined()) return a.defined() == b.defined();
    const ir::Value first = without_guard(builder_.value(a));
    const ir::Value second = without_guard(builder_.value(b));
    if (graph_.producer(first).op == ir::Op::literal) return first == second;
    constexpr int depth_of_a_mask = 8;
    return computed_alike(first, second, depth_of_a_mask);
  }

  bool computed_alike(ir::Value a, ir::Value b, int depth) const {
    if (a == b) return true;
    const ir::Node &first = graph_.producer(a), &second = graph_.producer(b);
    return depth > 0 && a.result == b.result && first.op == second.op &&
           first.attributes == second.attributes &&
           std::ranges::equal(first.inputs, second.inputs, [&](ir::Value x, ir::Value y) {
             return computed_alike(x, y, depth - 1);
           });
  }

  Builder& builder_;
  const ir::Graph& graph_;
  Tensor terms_, copy_;
  bool adds_a_constant_ = false;
  std::vector<Summand> summands_;
  std::map<ir::NodeId, Tensor> copies_;
};

}  // namespace

SplitLoss split_loss(const Tensor& value, const Tensor& terms, std::int64_t examples) {
  SplitLoss split = LossSplitter(value, terms).split(examples);
  if (split.parts.size() <= 1)
    split.parts = {{{value}, {terms.defined() ? terms : full_like(value, 1)}, terms}};
  return split;
}

}  // namespace einloom
