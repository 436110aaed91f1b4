#include "models/finetune/targets.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"

namespace einloom::models {
namespace {

/// Hugging Face's name, and one of those that GGUF may have for it.
constexpr std::pair<std::string_view, std::string_view> target_names[] = {
    {"q_proj", "attn_q"},           {"k_proj", "attn_k"},
    {"v_proj", "attn_v"},           {"o_proj", "attn_output"},
    {"qkv_proj", "attn_qkv"},       {"gate_proj", "ffn_gate"},
    {"gate_proj", "ffn_gate_exps"}, {"gate_proj", "ffn_gate_shexp"},
    {"up_proj", "ffn_up"},          {"up_proj", "ffn_up_exps"},
    {"up_proj", "ffn_up_shexp"},    {"down_proj", "ffn_down"},
    {"down_proj", "ffn_down_exps"}, {"down_proj", "ffn_down_shexp"},
    {"in_proj", "ssm_in"},          {"out_proj", "ssm_out"},
    {"embed_tokens", "token_embd"}, {"lm_head", "output"},
};

}  // namespace

Targets parse_targets(const std::vector<std::string>& words, const ModelFacts& model) {
  Targets in_blocks, offered, ignored;
  for (const Matrix& matrix : model.matrices) {
    const std::string target = matrix.kind();
    (model.can_adapt(matrix) ? offered : ignored).insert(target);
    if (matrix.takes_adapter && matrix.is_in_block()) in_blocks.insert(target);
  }
  Targets targets;
  for (const std::string& word : words.empty() ? std::vector<std::string>{"all"} : words) {
    Targets meant = word == "all" || word == "all-linear" ? in_blocks : Targets{word};
    for (const auto& [theirs, ours] : target_names) {
      if (theirs == word) meant.emplace(ours);
    }
    if (model.has_tied_embeddings() && meant.erase("output") > 0) meant.insert("token_embd");
    const bool is_ignored =
        std::ranges::any_of(meant, [&](auto& name) { return ignored.contains(name); });
    std::erase_if(meant, [&](const std::string& name) { return !offered.contains(name); });
    if (meant.empty() && !words.empty()) {
      fail("--targets: {}{:?}{} all, {}", is_ignored ? "llama.cpp would ignore an adapter on " : "",
           word, is_ignored ? ". Choose from" : " is none of", fmt::join(offered, ", "));
    }
    targets.merge(meant);
  }
  return targets;
}

void add_target(LoraOptions& lora, const Matrix& matrix) {
  lora.targets.push_back(matrix.name);
  if (matrix.has_experts) lora.experts.push_back(matrix.name);
}

void add_targets(LoraOptions& lora, const Targets& targets, const ModelFacts& model) {
  for (const Matrix& matrix : model.matrices) {
    if (model.can_adapt(matrix) && targets.contains(matrix.kind())) add_target(lora, matrix);
  }
}

}  // namespace einloom::models
