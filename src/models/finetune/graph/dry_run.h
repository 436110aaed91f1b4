// Having llama.cpp build a model's graph and fill its inputs, without computing anything.
#pragma once

#include "models/finetune/graph/snapshot.h"
#include "models/finetune/libllama.h"
#include "models/finetune/lora_adapter.h"

namespace einloom::models {

class DryRun {
 public:
  /// A prime, which no padding leaves as it is and no window divides.
  static constexpr std::int64_t usual_tokens = 67;

  struct Options {
    Caches caches = Caches::cut_out;
    /// The most of a batch.
    std::int64_t rows = 3, tokens = usual_tokens;
    /// The tokens in the cache, if they are more.
    std::int64_t context = 0;
  };

  DryRun(const std::string& path, const WeightShapes& weights, const Options& options);
  DryRun(const DryRun&) = delete;
  DryRun& operator=(const DryRun&) = delete;

  const llama_model& model() const { return *model_; }

  /// Of random sequences whose first token is at `start`. With `continues`, the earlier ones are
  /// cached.
  Snapshot decode(std::int64_t rows, std::int64_t width, std::int64_t start = 0,
                  bool continues = false);
  /// For the decodes that follow, in a new context. Those may fail an assertion of llama.cpp's.
  void apply(const LoraAdapter& adapter);

 private:
  std::string path_;
  const WeightShapes& weights_;
  Caches caches_;
  std::uint64_t decodes_ = 0;
  LlamaModel model_;
  llama_context_params parameters_;
  LlamaContext context_;
  std::vector<ggml_tensor*> nodes_;
};

}  // namespace einloom::models
