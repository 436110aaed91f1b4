#include "models/llama_cpp.h"

#include <llama-cpp.h>

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "models/finetune/libllama.h"

namespace einloom::testing {
namespace {

void start_llama_cpp() {
  llama_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  llama_backend_init();
}

}  // namespace

std::vector<double> llama_cpp_logits(const std::string& model,
                                     const std::vector<std::int32_t>& tokens,
                                     const std::string& adapter) {
  start_llama_cpp();
  llama_model_params loading = llama_model_default_params();
  ggml_backend_dev_t no_gpu[] = {nullptr};
  loading.devices = no_gpu;
  const llama_model_ptr weights(llama_model_load_from_file(model.c_str(), loading));
  ensure(weights != nullptr, "llama.cpp loads the model");

  llama_context_params running = llama_context_default_params();
  running.type_k = running.type_v = GGML_TYPE_F32;
  running.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  running.n_threads = running.n_threads_batch = 1;
  running.n_ubatch = 16;  // larger products would go to BLAS, where a build has it
  const llama_context_ptr context(llama_init_from_model(weights.get(), running));
  if (!adapter.empty()) {
    llama_adapter_lora* lora = llama_adapter_lora_init(weights.get(), adapter.c_str());
    ensure(lora != nullptr, "llama.cpp loads the adapter");
    float scale = 1;
    llama_set_adapters_lora(context.get(), &lora, 1, &scale);
  }

  std::vector<models::BatchToken> batch;
  batch.reserve(tokens.size());
  for (llama_pos position = 0; const std::int32_t token : tokens)
    batch.push_back({token, position++});
  models::decode_batch(*context, batch);
  const float* logits = llama_get_logits(context.get());
  return {logits,
          logits + tokens.size() * llama_vocab_n_tokens(llama_model_get_vocab(weights.get()))};
}

std::string llama_cpp_decoded(const std::string& model, const std::string& path) {
  start_llama_cpp();
  llama_model_quantize_params options = llama_model_quantize_default_params();
  options.ftype = LLAMA_FTYPE_ALL_F32;
  options.allow_requantize = true;
  options.nthread = 1;
  ensure(llama_model_quantize(model.c_str(), path.c_str(), &options) == 0, "llama.cpp decodes it");
  return path;
}

std::string llama_cpp_program(const std::string& name) { return EINLOOM_LLAMA_PROGRAMS "/" + name; }

double logit_error(const std::vector<double>& actual, const std::vector<double>& expected,
                   std::int64_t vocabulary) {
  ensure(actual.size() == expected.size(), "both have a logit for each token");
  double error = 0, spread = 0;
  for (std::size_t row = 0; row < expected.size(); row += vocabulary) {
    const double mean = std::accumulate(&expected[row], &expected[row] + vocabulary, 0.0) /
                        static_cast<double>(vocabulary);
    for (std::size_t i = row; i < row + vocabulary; ++i) {
      error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
      spread += (expected[i] - mean) * (expected[i] - mean);
    }
  }
  return std::sqrt(error / spread);
}

}  // namespace einloom::testing
