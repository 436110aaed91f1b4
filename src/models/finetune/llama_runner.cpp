#include "models/finetune/llama_runner.h"

#include <sched.h>

#include <algorithm>

#include "models/finetune/exact_products.h"

namespace einloom::models {
namespace {

/// More threads than these do not speed up a single token.
int usual_threads() {
  constexpr int most = 8;
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  return std::clamp(CPU_COUNT(&allowed), 1, most);
}

}  // namespace

LlamaRunner::LlamaRunner(const std::string& model, const Options& options)
    : model_(load_llama_model(model, /*vocabulary_only=*/false)),
      vocabulary_(LLAMA(model_get_vocab)(model_.get())),
      context_(nullptr, LLAMA(free)) {
  llama_context_params parameters = LLAMA(context_default_params)();
  parameters.n_ctx = parameters.n_batch = options.context;
  parameters.n_threads = parameters.n_threads_batch =
      options.threads > 0 ? options.threads : usual_threads();
  if (options.exact == Exact::products) parameters.cb_eval = make_products_exact;
  if (options.exact != Exact::nothing) {
    parameters.type_k = parameters.type_v = GGML_TYPE_F32;
    parameters.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  }
  context_ = make_llama_context(*model_, parameters, model);
  use_adapter(options.adapter);
}

void LlamaRunner::use_adapter(const std::string& path) {
  if (path.empty()) return;
  cached_.clear();
  llama_adapter_lora* adapter = load_llama_adapter(*model_, path, path);
  float scale = 1;
  LLAMA(set_adapters_lora)(context_.get(), &adapter, 1, &scale);
}

std::span<const float> LlamaRunner::logits(const Tokens& tokens, std::size_t first,
                                           std::size_t end) {
  end = std::min(end, tokens.size());
  // Prompts often start alike. A recurrent state cannot go back to where they part.
  auto kept = static_cast<llama_pos>(
      std::ranges::mismatch(std::span(tokens).first(first), cached_).in2 - cached_.begin());
  llama_memory_t memory = LLAMA(get_memory)(context_.get());
  if (kept == 0 || (kept < std::ssize(cached_) && !LLAMA(memory_seq_rm)(memory, 0, kept, -1))) {
    LLAMA(memory_clear)(memory, /*data=*/false);
    kept = 0;
  }
  std::vector<BatchToken> batch;
  for (std::size_t i = kept; i < tokens.size(); ++i)
    batch.push_back({tokens[i], static_cast<llama_pos>(i), 0, i >= first && i < end});
  decode_batch(*context_, batch);
  cached_ = tokens;
  return {LLAMA(get_logits)(context_.get()), (end - first) * LLAMA(vocab_n_tokens)(vocabulary_)};
}

Tokens LlamaRunner::answer(const Tokens& prompt, const Tokens& guess, std::int64_t most_tokens) {
  Tokens read = prompt;
  read.insert(read.end(), guess.begin(), guess.end());
  const float* scores = logits(read, prompt.size() - 1).data();
  const std::int32_t size = LLAMA(vocab_n_tokens)(vocabulary_);
  Tokens answer;
  bool follows_guess = true;
  while (true) {
    auto token = static_cast<Token>(std::max_element(scores, scores + size) - scores);
    if (LLAMA(vocab_is_eog)(vocabulary_, token)) break;
    follows_guess = follows_guess && answer.size() < guess.size() && token == guess[answer.size()];
    answer.push_back(token);
    if (std::ssize(answer) >= most_tokens) break;
    if (follows_guess) {
      scores += size;
      continue;
    }
    read.resize(prompt.size() + answer.size());
    read.back() = token;
    scores = logits(read, read.size() - 1).data();
  }
  return answer;
}

}  // namespace einloom::models
