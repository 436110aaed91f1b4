// A language model as its losses see it, and those losses.
#pragma once

#include <einloom/trace.h>

#include "train/step/linear_loss.h"

namespace einloom::models {

/// The label of a token whose successor is not learned.
inline constexpr std::int32_t no_label = -1;

/// A model up to its output product, which the losses take a few rows at a time.
struct Decoded {
  Tensor hidden;  // [b t c]
  Tensor table;   // [v c]
  LogitTail tail;

  /// The scores of the next token, `[b t v]`.
  Tensor logits() const;
};

/// How rows hold several sequences, each of which sees only itself. Undefined if each has one.
struct Packed {
  /// `[b t]`: of each token within its sequence.
  Tensor positions;
  /// `[b]`, if sequences share their first tokens: how many. They stand once, at the row's start.
  Tensor prefixes;
};

/// Of `tokens[b t]`.
using Decoder = std::function<Decoded(Trace&, Tensor tokens, const Packed&)>;

/// The mean cross-entropy of the tokens that have a label. With `labelled[b k]`, the labels are
/// those of just these tokens, and the others need no logits.
Loss next_token_loss(const Decoded& decoded, Tensor labels, Tensor labelled = {});

/// The groups whose logits a trainer should recompute, so that it holds one chunk of them at a
/// time.
inline constexpr const char* logit_groups = "logits.*";

/// Direct preference optimization (Rafailov et al., 2023), with LoRA's base as the reference.
///
/// Each row holds a chosen and a rejected answer: packed in `tokens[b t]`, or apart in
/// `tokens[b sequences t]`. `sides` is 1 for the tokens of the first and -1 for those of the
/// second. A row is correct if the adapters favour the first.
Loss preference_loss(Trace& t, const Decoder& decode, Tensor tokens, Tensor labels,
                     const Packed& packed, Tensor sides, double beta);

}  // namespace einloom::models
