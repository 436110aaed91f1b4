// The weights that get adapters.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "models/architecture.h"

namespace einloom::models {

/// By GGUF's names, as "attn_q", "token_embd" and "output".
using Targets = std::set<std::string>;

/// `words` may also have Hugging Face's names, as "q_proj". Without any, the seven matrices of each
/// block. With tied embeddings, the output is the embedding.
Targets parse_targets(const std::vector<std::string>& words, const Architecture& model);

/// For `LoraOptions::targets`.
std::vector<std::string> target_patterns(const Targets& targets);

}  // namespace einloom::models
