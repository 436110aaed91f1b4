#include "models/preference.h"

#include <einloom/layers.h>
#include <einloom/notation.h>

#include "base/shape.h"
#include "ops/adapters.h"

namespace einloom::models {
namespace {

/// The cross-entropy of each token, `[b t]`, and 0 where there is no label.
Tensor token_losses(Trace& t, const Architecture& model, Tensor tokens, Tensor labels,
                    Tensor documents) {
  constexpr std::int64_t chunk = 128;
  const Tensor hidden = id("b t c -> (b t) c", decode(t, model, tokens, documents));
  const Tensor table = output_table(t, model), all_labels = id("b t -> (b t)", labels);
  const std::int64_t rows = hidden.size(0), count = divide_up(rows, chunk);
  std::vector<Tensor> losses;
  for (std::int64_t i = 0; i < count; ++i) {
    const Group group = t.group("logits", i);
    const Slice part{rows * i / count, rows * (i + 1) / count};
    losses.push_back(
        cross_entropy(linear(hidden[part], table), all_labels[part], all_labels[part] != no_label));
  }
  return id("(b t) -> b t", cat(losses, 0), axis("b", tokens.size(0)));
}

}  // namespace

Loss preference_loss(Trace& t, const Architecture& model, Tensor tokens, Tensor labels,
                     Tensor documents, Tensor sides, double beta) {
  Tensor reference;
  {
    const WithoutAdapters base(tokens);
    reference = detach(token_losses(t, model, tokens, labels, documents));
  }
  const Tensor gain = reference - token_losses(t, model, tokens, labels, documents);
  const Tensor margin = beta * sum("b [t]", gain * sides);
  Loss loss = mean_loss(softplus(-margin));
  loss.correct = sum((margin > 0).as(DType::f32));
  return loss;
}

}  // namespace einloom::models
