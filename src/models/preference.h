// Direct preference optimization (Rafailov et al., 2023), with LoRA's base as the reference.
#pragma once

#include "models/llama.h"

namespace einloom::models {

/// The groups whose logits a trainer should recompute, so that it holds one chunk of them at a
/// time.
inline constexpr const char* logit_groups = "logits.*";

/// Each row holds a chosen and a rejected answer as documents. `sides[b t]` is 1 for the tokens of
/// the first and -1 for those of the second. A row is correct if the adapters favour the first.
Loss preference_loss(Trace& t, const Architecture& model, Tensor tokens, Tensor labels,
                     Tensor documents, Tensor sides, double beta);

}  // namespace einloom::models
