// The llama family and Qwen, as one traced function. Weights have the names that GGUF gives them.
#pragma once

#include <einloom/loss.h>
#include <einloom/trace.h>

#include "models/architecture.h"

namespace einloom::models {

/// The label of a token whose successor is not learned.
inline constexpr std::int32_t no_label = -1;

/// What the last layer makes of `tokens[b t]`, as `[b t c]`. With `documents[b t]`, a token sees
/// only those that have its number.
Tensor decode(Trace& t, const Architecture& model, Tensor tokens, Tensor documents = {});

/// The matrix `[v c]` that turns those into scores.
Tensor output_table(Trace& t, const Architecture& model);

/// The scores of the next token, `[b t v]`.
Tensor logits(Trace& t, const Architecture& model, Tensor tokens, Tensor documents = {});

/// The mean cross-entropy of the tokens that have a label. With `positions[b k]`, the labels are
/// those of just these tokens, and the others need no logits.
Loss next_token_loss(Trace& t, const Architecture& model, Tensor tokens, Tensor labels,
                     Tensor documents = {}, Tensor positions = {});

}  // namespace einloom::models
