#include "models/finetune/graph/dry_run.h"

#include <algorithm>

#include "base/random.h"
#include "models/finetune/memory_file.h"

namespace einloom::models {

DryRun::DryRun(const std::string& path, const WeightShapes& weights, const Options& options)
    : path_(path),
      weights_(weights),
      caches_(options.caches),
      model_(load_llama_model(path, /*vocabulary_only=*/false)),
      parameters_(LLAMA(context_default_params)()),
      context_(nullptr, nullptr) {
  parameters_.n_ctx = std::max(options.context, options.tokens);
  parameters_.n_batch = parameters_.n_ubatch = options.tokens;
  parameters_.n_seq_max = options.rows;
  parameters_.kv_unified = true;
  parameters_.n_threads = parameters_.n_threads_batch = 1;
  parameters_.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
  // It is asked about each node in order, and back ends skip one without this flag. An abort
  // callback would hide the nodes after the first that BLAS takes.
  parameters_.cb_eval = [](ggml_tensor* node, bool /*ask*/, void* nodes) {
    if ((node->flags & GGML_TENSOR_FLAG_COMPUTE) != 0)
      static_cast<std::vector<ggml_tensor*>*>(nodes)->push_back(node);
    node->flags &= ~GGML_TENSOR_FLAG_COMPUTE;
    return false;
  };
  parameters_.cb_eval_user_data = &nodes_;
  context_ = make_llama_context(*model_, parameters_, path);
}

Snapshot DryRun::decode(std::int64_t rows, std::int64_t width, std::int64_t start, bool continues) {
  const AssertionsThrow assertions;
  if (!continues) LLAMA(memory_clear)(LLAMA(get_memory)(context_.get()), /*data=*/false);
  const std::int32_t vocabulary = LLAMA(vocab_n_tokens)(LLAMA(model_get_vocab)(model_.get()));
  Snapshot snapshot{rows, width};
  std::vector<BatchToken> batch;
  for (std::int64_t i = 0; i < rows * width; ++i) {
    snapshot.tokens.push_back(static_cast<llama_token>(random_bits(decodes_, i) % vocabulary));
    batch.push_back({snapshot.tokens.back(), static_cast<llama_pos>(start + i % width),
                     static_cast<llama_seq_id>(i / width)});
  }
  ++decodes_;
  nodes_.clear();
  decode_batch(*context_, batch);
  // llama.cpp may use the graph again.
  for (ggml_tensor* node : nodes_) node->flags |= GGML_TENSOR_FLAG_COMPUTE;
  if (nodes_.empty()) fail("llama.cpp has shown no graph");
  snapshot.tensors = copy_graph(nodes_, weights_, caches_);
  return snapshot;
}

void DryRun::apply(const LoraAdapter& adapter) {
  const MemoryFile file(to_gguf(adapter));
  llama_adapter_lora* loaded = load_llama_adapter(*model_, file.path(), "an adapter for it");
  context_.reset();
  context_ = make_llama_context(*model_, parameters_, path_);
  float scale = 1;
  LLAMA(set_adapters_lora)(context_.get(), &loaded, 1, &scale);
}

}  // namespace einloom::models
