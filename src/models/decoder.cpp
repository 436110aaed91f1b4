#include "models/decoder.h"

#include <einloom/layers.h>
#include <einloom/notation.h>

#include "base/shape.h"
#include "ops/adapters.h"

namespace einloom::models {
namespace {

Tensor as_rows(const Tensor& x) { return reshape(x, {-1, x.size(-1)}); }

/// The cross-entropy of each token, in the shape of `labels`, and 0 where there is none.
Tensor token_losses(Trace& t, const Decoded& decoded, const Tensor& labels) {
  constexpr std::int64_t chunk = 128;
  const Tensor hidden = as_rows(decoded.hidden), all_labels = reshape(labels, {-1});
  const std::int64_t rows = hidden.size(0), count = divide_up(rows, chunk);
  std::vector<Tensor> losses;
  for (std::int64_t i = 0; i < count; ++i) {
    const Group group = t.group("logits", i);
    const Slice part{rows * i / count, rows * (i + 1) / count};
    losses.push_back(cross_entropy(decoded.tail(linear(hidden[part], decoded.table)),
                                   all_labels[part], all_labels[part] != no_label));
  }
  return reshape(cat(losses, 0), labels.shape());
}

}  // namespace

Tensor Decoded::logits() const {
  return reshape(tail(linear(as_rows(hidden), table)), {hidden.size(0), hidden.size(1), -1});
}

Loss next_token_loss(const Decoded& decoded, Tensor labels, Tensor labelled) {
  Tensor x = decoded.hidden;
  if (labelled.defined()) x = get_at("b [t] c, b k -> b k c", x, labelled);
  return loss_behind_tail(x, decoded.table, decoded.tail, labels, labels != no_label);
}

Loss preference_loss(Trace& t, const Decoder& decode, Tensor tokens, Tensor labels,
                     const Packed& packed, Tensor sides, double beta) {
  Tensor reference;
  {
    const WithoutAdapters base(tokens);
    reference = detach(token_losses(t, decode(t, as_rows(tokens), packed), labels));
  }
  const Tensor gain = reference - token_losses(t, decode(t, as_rows(tokens), packed), labels);
  const Tensor margin = beta * sum("b [t]", reshape(gain * sides, {tokens.size(0), -1}));
  Loss loss = mean_loss(softplus(-margin));
  loss.correct = sum((margin > 0).as(DType::f32));
  return loss;
}

}  // namespace einloom::models
