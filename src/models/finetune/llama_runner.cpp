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
  parameters.n_ubatch = 24;  // from 32 on, BLAS would decode every weight for each product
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

std::span<const float> LlamaRunner::logits(Tokens tokens) {
  LLAMA(memory_clear)(LLAMA(get_memory)(context_.get()), /*data=*/false);
  llama_batch batch = LLAMA(batch_get_one)(tokens.data(), static_cast<std::int32_t>(tokens.size()));
  std::vector<std::int8_t> wanted(tokens.size(), 1);
  batch.logits = wanted.data();
  decode(batch);
  return {LLAMA(get_logits)(context_.get()), tokens.size() * LLAMA(vocab_n_tokens)(vocabulary_)};
}

Tokens LlamaRunner::answer(Tokens prompt, std::int64_t most_tokens) {
  LLAMA(memory_clear)(LLAMA(get_memory)(context_.get()), /*data=*/false);
  Tokens answer;
  for (Tokens next = std::move(prompt); std::ssize(answer) < most_tokens; next = {answer.back()}) {
    decode(LLAMA(batch_get_one)(next.data(), static_cast<std::int32_t>(next.size())));
    const float* scores = LLAMA(get_logits_ith)(context_.get(), -1);
    const auto token = static_cast<Token>(
        std::max_element(scores, scores + LLAMA(vocab_n_tokens)(vocabulary_)) - scores);
    if (LLAMA(vocab_is_eog)(vocabulary_, token)) break;
    answer.push_back(token);
  }
  return answer;
}

}  // namespace einloom::models
