// decode MODEL: runs a prompt and one more token, with llama.cpp's defaults.
#include <llama-cpp.h>

#include <array>
#include <numeric>

int main(int count, char** words) {
  if (count != 2) return 2;
  llama_backend_init();
  llama_model_params loading = llama_model_default_params();
  ggml_backend_dev_t no_gpu[] = {nullptr};
  loading.devices = no_gpu;
  const llama_model_ptr model(llama_model_load_from_file(words[1], loading));
  if (!model) return 1;
  llama_context_params running = llama_context_default_params();
  running.n_threads = running.n_threads_batch = 1;
  const llama_context_ptr context(llama_init_from_model(model.get(), running));
  if (!context) return 1;

  std::array<llama_token, 20> tokens{};
  std::iota(tokens.begin(), tokens.end(), 40);
  return llama_decode(context.get(), llama_batch_get_one(tokens.data(), tokens.size() - 1)) != 0 ||
         llama_decode(context.get(), llama_batch_get_one(&tokens.back(), 1)) != 0;
}
