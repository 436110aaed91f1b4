#include "models/finetune/llama_runner.h"

#include <sched.h>

#include <algorithm>

#include "base/error.h"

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
  context_.reset(LLAMA(init_from_model)(model_.get(), parameters));
  if (!context_) fail("{}: llama.cpp cannot run it: {}", model, first_llama_error());
  if (options.adapter.empty()) return;

  // The model frees it.
  llama_adapter_lora* adapter = LLAMA(adapter_lora_init)(model_.get(), options.adapter.c_str());
  if (adapter == nullptr)
    fail("{}: llama.cpp cannot load it: {}", options.adapter, first_llama_error());
  float scale = 1;
  LLAMA(set_adapters_lora)(context_.get(), &adapter, 1, &scale);
}

void LlamaRunner::decode(llama_batch batch) {
  if (LLAMA(decode)(context_.get(), batch) != 0)
    fail("llama.cpp cannot run the model: {}", first_llama_error());
}

std::span<const float> LlamaRunner::logits(Tokens tokens, std::size_t first) {
  LLAMA(memory_clear)(LLAMA(get_memory)(context_.get()), /*data=*/false);
  llama_batch batch = LLAMA(batch_get_one)(tokens.data(), static_cast<std::int32_t>(tokens.size()));
  std::vector<std::int8_t> wanted(first, 0);
  wanted.resize(tokens.size(), 1);
  batch.logits = wanted.data();
  decode(batch);
  return {LLAMA(get_logits)(context_.get()),
          (tokens.size() - first) * LLAMA(vocab_n_tokens)(vocabulary_)};
}

Tokens LlamaRunner::answer(const Tokens& prompt, const Tokens& guess, std::int64_t most_tokens) {
  Tokens read = prompt;
  read.insert(read.end(), guess.begin(), guess.end());
  const float* scores = logits(read, prompt.size() - 1).data();
  const std::int32_t size = LLAMA(vocab_n_tokens)(vocabulary_);
  Tokens answer;
  for (bool follows_guess = true; std::ssize(answer) < most_tokens;) {
    auto token = static_cast<Token>(std::max_element(scores, scores + size) - scores);
    if (LLAMA(vocab_is_eog)(vocabulary_, token)) break;
    follows_guess = follows_guess && answer.size() < guess.size() && token == guess[answer.size()];
    answer.push_back(token);
    if (follows_guess) {
      scores += size;
      continue;
    }
    const auto position = static_cast<llama_pos>(prompt.size() + answer.size() - 1);
    LLAMA(memory_seq_rm)(LLAMA(get_memory)(context_.get()), 0, position, -1);
    decode(LLAMA(batch_get_one)(&token, 1));
    scores = LLAMA(get_logits_ith)(context_.get(), -1);
  }
  return answer;
}

}  // namespace einloom::models
