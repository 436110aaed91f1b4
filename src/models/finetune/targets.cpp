#include "models/finetune/targets.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <span>

#include "base/error.h"

namespace einloom::models {
namespace {

/// GGUF's name and Hugging Face's. Those of a block come first.
constexpr std::array<std::pair<std::string_view, std::string_view>, 9> target_names = {{
    {"attn_q", "q_proj"},
    {"attn_k", "k_proj"},
    {"attn_v", "v_proj"},
    {"attn_output", "o_proj"},
    {"ffn_gate", "gate_proj"},
    {"ffn_up", "up_proj"},
    {"ffn_down", "down_proj"},
    {"token_embd", "embed_tokens"},
    {"output", "lm_head"},
}};
constexpr std::size_t targets_in_a_block = 7;

}  // namespace

Targets parse_targets(const std::vector<std::string>& words, const Architecture& model) {
  Targets targets;
  for (const std::string& word : words.empty() ? std::vector<std::string>{"all"} : words) {
    if (word == "all" || word == "all-linear") {
      for (const auto& names : std::span(target_names).first(targets_in_a_block))
        targets.emplace(names.first);
      continue;
    }
    const auto* found = std::ranges::find_if(target_names, [&](const auto& names) {
      return names.first == word || names.second == word;
    });
    if (found == target_names.end()) {
      fail("--targets: {:?} is none of all, {}", word,
           fmt::join(std::views::keys(target_names), ", "));
    }
    targets.emplace(found->first == "output" && model.tied_embeddings ? "token_embd"
                                                                      : found->first);
  }
  return targets;
}

std::vector<std::string> target_patterns(const Targets& targets) {
  std::vector<std::string> patterns;
  for (const std::string& target : targets) {
    const bool in_blocks = target != "token_embd" && target != "output";
    patterns.push_back(fmt::format("{}{}.weight", in_blocks ? "blk.*." : "", target));
  }
  return patterns;
}

}  // namespace einloom::models
