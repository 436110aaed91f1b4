// The cross-entropy of a last layer, a chunk of rows at a time. Each chunk is differentiated as
// soon as its logits exist, so they need be neither kept nor computed again. A quantized weight is
// slow to read and has no gradient, so more rows take it a part at a time.
#include "train/step/linear_loss.h"

#include <einloom/layers.h>

#include <algorithm>

#include "base/dtype.h"
#include "ops/adapters.h"
#include "ops/primitives.h"
#include "passes/gradient.h"

namespace einloom {
namespace {

/// Every chunk reads the whole weight, which costs as much as multiplying a few dozen rows.
std::int64_t default_chunk(std::int64_t classes) {
  constexpr std::int64_t fewest_rows = 128;
  constexpr std::int64_t logits = 1 << 22;
  return std::max(fewest_rows, logits / classes);
}

/// `x` as a node of its own. Differentiating by that stops there, although `x` may also reach the
/// loss another way, as a tied weight does.
Tensor stand_in(const Tensor& x) { return Builder::of(x).add(ir::Op::reshape, {x}, type_of(x)); }

class ChunkedLoss {
 public:
  ChunkedLoss(const Tensor& weight, const LogitTail& tail)
      : low_rank_(as_low_rank(weight)), tail_(tail) {
    parts_ = low_rank_ ? std::vector{low_rank_->base, low_rank_->a, low_rank_->b}
                       : std::vector{weight.as(DType::f32)};
    parts_.insert(parts_.end(), tail.weights.begin(), tail.weights.end());
    part_slopes_.resize(parts_.size());
  }

  /// `hidden[rows width]`, `labels[rows]` and, unless undefined, `weights[rows]`.
  void add(const Tensor& hidden, const Tensor& labels, const Tensor& weights) {
    std::vector<Tensor> xs;
    xs.reserve(parts_.size() + 1);
    for (const Tensor& part : parts_) xs.push_back(stand_in(part));
    xs.push_back(stand_in(hidden));
    const Tensor logits = logits_of(xs);
    predictions_.push_back(argmax(logits, -1));
    const Tensor losses = cross_entropy(logits, labels, weights.defined() ? weights != 0 : weights);
    losses_.push_back(losses);

    const Tensor seed = weights.defined() ? weights : full_like(losses, 1);
    const std::vector<Tensor> slopes = backpropagate({&losses, 1}, {&seed, 1}, xs);
    hidden_slopes_.push_back(slopes.back());
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      part_slopes_[i] = part_slopes_[i].defined() ? part_slopes_[i] + slopes[i] : slopes[i];
    }
  }

  /// The same for a constant weight and no tail, in so many `parts` of the classes. As in flash
  /// attention, the sums are rescaled whenever a row meets a larger logit. They leave out the
  /// label, so that its gradient keeps its digits when its probability is nearly 1.
  void add_in_parts(const Tensor& hidden, const Tensor& given_labels, const Tensor& weights,
                    std::int64_t parts) {
    const Tensor& weight = parts_[0];
    const std::int64_t rows = hidden.shape()[0], classes = weight.shape()[0];
    const auto column = [&](const Tensor& x) { return reshape(x, {rows, 1}); };
    const auto if_weighted = [&](const Tensor& x, Operand otherwise) {
      return weights.defined() ? where(column(weights != 0), x, otherwise) : x;
    };
    const Tensor labels = if_weighted(column(given_labels), 0);
    Tensor largest, prediction, others, slope;
    for (std::int64_t i = 0; i < parts; ++i) {
      const std::int64_t begin = classes * i / parts, end = classes * (i + 1) / parts;
      const Tensor part = weight[Slice{begin, end}], logits = matmul(hidden, part);
      const Tensor is_label = labels - begin == positions_along(logits, logits.shape(), 1);
      const Tensor own = column(max(logits, -1)), top = i == 0 ? own : maximum(largest, own);
      // Rows without a weight become zeros, which products skip.
      const Tensor powers = where(is_label, 0, exp(logits - if_weighted(top, INFINITY)));
      const auto with_earlier = [&](const Tensor& earlier, const Tensor& x) {
        return i == 0 ? x : earlier * exp(largest - top) + x;
      };
      const Tensor best = column(argmax(logits, -1)) + begin;
      prediction = i == 0 ? best : where(own > largest, best, prediction);
      others = with_earlier(others, column(sum(powers, -1)));
      slope = with_earlier(slope, matmul(powers, transposed(part)));
      largest = top;
    }
    const Tensor of_label = take(weight, reshape(labels, {rows}));
    const Tensor shortfall = if_weighted(largest - column(sum(hidden * of_label, -1)), 0);
    const Tensor all = others + exp(-shortfall);
    slope = (slope - others * of_label) / all;
    losses_.push_back(reshape(if_weighted(log(all) + shortfall, 0), {rows}));
    predictions_.push_back(reshape(prediction, {rows}));
    hidden_slopes_.push_back(weights.defined() ? slope * column(weights) : slope);
  }

  /// The weighted sum of the losses, for the `hidden` and `weights` of all chunks.
  Tensor total(const Tensor& hidden, const Tensor& weights) const {
    const Tensor losses = cat(losses_, 0);
    std::vector inputs = {sum(weights.defined() ? losses * weights : losses), hidden,
                          cat(hidden_slopes_, 0)};
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      if (part_slopes_[i].defined()) inputs.insert(inputs.end(), {parts_[i], part_slopes_[i]});
    }
    if (weights.defined()) inputs.insert(inputs.end(), {weights, losses});
    return Builder::of(hidden).add_all(ir::Op::known_gradient, inputs, {})[0];
  }

  Tensor predictions() const { return cat(predictions_, 0); }

 private:
  Tensor logits_of(const std::vector<Tensor>& xs) const {
    Tensor product =
        low_rank_
            ? LowRank{xs[0], xs[1], xs[2], low_rank_->scale, low_rank_->dropout}.times(xs.back())
            : matmul(xs.back(), xs[0]);
    if (!tail_.apply) return product;
    return tail_.apply(product, std::span(xs).first(parts_.size()).last(tail_.weights.size()));
  }

  std::optional<LowRank> low_rank_;
  const LogitTail& tail_;
  std::vector<Tensor> parts_, part_slopes_;                   // of the weight, then the tail's
  std::vector<Tensor> losses_, predictions_, hidden_slopes_;  // of each chunk
};

void check_operands(const Call& call, const Tensor& hidden, const Tensor& weight,
                    const Tensor& labels) {
  call.check(weight);
  call.check(labels);
  Shape expected = labels.shape();
  if (weight.rank() == 2) expected.push_back(weight.shape()[1]);
  if (weight.rank() != 2 || labels.dtype() != DType::i32 || hidden.shape() != expected) {
    call.fail(
        "it takes hidden [... width], a weight [classes width] and integer labels [...], but they "
        "are {}, {} and {}",
        to_text(hidden), to_text(weight), to_text(labels));
  }
  if (weight.shape()[0] == 0) call.fail("the weight {} has no classes", to_text(weight));
}

}  // namespace

Loss linear_cross_entropy_loss(Tensor hidden, Tensor weight, Tensor labels, Tensor mask,
                               const LinearLossOptions& options, Here here) {
  return loss_behind_tail(hidden, weight, {}, labels, mask, options, here);
}

Loss loss_behind_tail(Tensor hidden, Tensor weight, const LogitTail& tail, Tensor labels,
                      Tensor mask, const LinearLossOptions& options, Here here) {
  const Call call(hidden, "linear_cross_entropy_loss", here, weight, labels, mask);
  check_operands(call, hidden, weight, labels);
  const std::int64_t most = options.chunk.value_or(default_chunk(weight.shape()[0]));
  if (most < 1) call.fail("the chunk is {}; it must be at least 1", most);
  const std::int64_t rows = type_of(labels).elements();
  if (rows == 0) return cross_entropy_loss(linear(hidden, weight), labels, mask);

  const Tensor all_hidden = reshape(hidden.as(DType::f32), {rows, weight.shape()[1]});
  const Tensor all_labels = reshape(labels, {rows});
  Tensor weights;
  if (mask.defined()) {
    call.check(mask);
    if (!is_float(mask.dtype())) mask = mask != 0;
    weights = reshape(expand(mask.as(DType::f32), labels.shape()), {rows});
  }
  ChunkedLoss chunks(weight, tail);
  const Builder& builder = Builder::of(weight);
  const bool is_quantized =
      builder.graph().producer(builder.value(weight)).op == ir::Op::dequantize;
  constexpr std::int64_t chunks_together = 8;
  const bool takes_parts =
      is_quantized && !tail.apply && rows > most && weight.shape()[0] >= 2 * chunks_together;
  const std::int64_t count = divide_up(rows, takes_parts ? chunks_together * most : most);
  for (std::int64_t i = 0; i < count; ++i) {
    const Slice chunk{rows * i / count, rows * (i + 1) / count};
    const Tensor x = all_hidden[chunk], some_weights = mask.defined() ? weights[chunk] : weights;
    // Half as many logits leave room for the sums.
    takes_parts
        ? chunks.add_in_parts(x, all_labels[chunk], some_weights, 2 * divide_up(x.shape()[0], most))
        : chunks.add(x, all_labels[chunk], some_weights);
  }

  const Tensor total = chunks.total(all_hidden, weights);
  const Tensor terms = mask.defined() ? sum(weights) : full_like(total, static_cast<double>(rows));
  Loss loss = total / where(terms == 0, 1, terms);
  loss.terms = terms;
  const Tensor predictions = chunks.predictions();
  const Tensor hits = (predictions == all_labels).as(DType::f32);
  loss.correct = sum(mask.defined() ? hits * weights : hits);
  loss.predictions = reshape(predictions, labels.shape());
  return loss;
}

}  // namespace einloom
