// Which weights a run trains.
#pragma once

#include <einloom/lora.h>

#include "models/finetune/end_of_turn.h"
#include "models/finetune/finetune.h"
#include "models/finetune/lora_adapter.h"
#include "models/finetune/targets.h"

namespace einloom::models {

struct Adaptation {
  /// Nothing with `--full`.
  std::optional<LoraOptions> lora;
  /// The targets, as the checkpoint records them.
  std::string targets;
  /// As in `Layout`.
  std::optional<std::pair<Token, Token>> relabelled;
  /// As in `FinetuneReport`.
  bool needs_merging = false;
  /// What the user should know, in lines.
  std::string account;
};

/// The adapter's shape is that of `start`, if there is one. Sees to it that the model can learn to
/// end its turns.
Adaptation choose_adaptation(const FinetuneOptions& options, const ModelFacts& model,
                             const std::optional<LoraAdapter>& start,
                             const std::optional<UntrainedEnd>& end, const Tokenizer& tokenizer);

}  // namespace einloom::models
