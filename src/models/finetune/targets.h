// The weights that get adapters.
#pragma once

#include <einloom/lora.h>

#include <set>

#include "models/finetune/graph/language_model.h"

namespace einloom::models {

/// Kinds of matrices by GGUF's names, as "attn_q", "token_embd" and "output".
using Targets = std::set<std::string>;

/// `words` may also have Hugging Face's names, as "q_proj". Without any, the matrices of the blocks
/// to which llama.cpp applies adapters. With tied embeddings, the output is the embedding.
Targets parse_targets(const std::vector<std::string>& words, const ModelFacts& model);

/// Adds a weight to the targets, and to the experts if it has those.
void add_target(LoraOptions& lora, const Matrix& matrix);
/// Adds all their weights.
void add_targets(LoraOptions& lora, const Targets& targets, const ModelFacts& model);

}  // namespace einloom::models
