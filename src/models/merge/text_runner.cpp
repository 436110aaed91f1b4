#include "models/merge/text_runner.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <set>
#include <thread>

#include "models/finetune/memory_file.h"

namespace einloom::models {
namespace {

constexpr std::int64_t batch_tokens = 512;
constexpr llama_seq_id batch_sequences = 16;

std::span<float> row_of(const ggml_tensor& tensor, std::int64_t row) {
  const std::int64_t outer = row / tensor.ne[1];
  const std::size_t offset = row % tensor.ne[1] * tensor.nb[1] +
                             outer % tensor.ne[2] * tensor.nb[2] +
                             outer / tensor.ne[2] * tensor.nb[3];
  return {reinterpret_cast<float*>(static_cast<char*>(tensor.data) + offset),
          static_cast<std::size_t>(tensor.ne[0])};
}

/// To the result of a lookup in the embedding.
void adapt_lookup(const ggml_tensor& node, const AdaptedWeight& table, float scale) {
  const std::span a = table.a.data<float>(), b = table.b.data<float>();
  const auto* tokens = static_cast<const Token*>(node.src[1]->data);
  for (std::int64_t row = 0; row < ggml_nrows(&node); ++row) {
    const std::span<float> result = row_of(node, row);
    for (std::int64_t r = 0; r < table.rank(); ++r) {
      const float factor = scale * b[tokens[row] * table.rank() + r];
      for (std::size_t i = 0; i < result.size(); ++i)
        result[i] += factor * a[r * result.size() + i];
    }
  }
}

/// To the logits of a model whose output is tied to its embedding.
void adapt_product(const ggml_tensor& node, const AdaptedWeight& table, float scale) {
  const std::span a = table.a.data<float>(), b = table.b.data<float>();
  std::vector<float> thin(table.rank());
  for (std::int64_t row = 0; row < ggml_nrows(&node); ++row) {
    const std::span<const float> input = row_of(*node.src[1], row);
    for (std::size_t r = 0; r < thin.size(); ++r)
      thin[r] = scale * std::inner_product(input.begin(), input.end(), &a[r * input.size()], 0.0F);
    for (std::size_t token = 0; float& logit : row_of(node, row))
      logit += std::inner_product(thin.begin(), thin.end(), &b[token++ * thin.size()], 0.0F);
  }
}

/// With the scale in B, and zeros up to the rank from which ggml hands a product to BLAS. Without
/// that, a portable build of ggml spends more time on the adapter than on the model.
AdaptedWeight widened(const AdaptedWeight& weight, double scale) {
  const std::int64_t rank = weight.rank(), wide = std::max<std::int64_t>(rank, 32);
  Shape of_a = weight.a.shape(), of_b = weight.b.shape();
  of_a.end()[-2] = of_b.back() = wide;
  AdaptedWeight result{weight.name, Array(DType::f32, of_a), Array(DType::f32, of_b)};
  const std::span a = weight.a.data<float>(), b = weight.b.data<float>();
  const std::span wide_a = result.a.data<float>(), wide_b = result.b.data<float>();
  const std::int64_t of_expert = rank * weight.inputs();
  for (std::int64_t i = 0; i < std::ssize(a); ++i)
    wide_a[i / of_expert * wide * weight.inputs() + i % of_expert] = a[i];
  for (std::int64_t i = 0; i < std::ssize(b); ++i)
    wide_b[i / rank * wide + i % rank] = static_cast<float>(scale * b[i]);
  return result;
}

}  // namespace

/// Tokens are queued, and run together when a batch is full.
class TextRunner::Context {
 public:
  Context(const TextRunner& runner, const Pass& pass, std::int64_t tokens)
      : runner_(runner), pass_(pass) {
    if (pass.on_input && runner.adapter_ != nullptr) {
      for (const AdaptedWeight& weight : runner.adapter_->weights) watched_.insert(weight.name);
    }
    llama_context_params parameters = LLAMA(context_default_params)();
    parameters.n_ctx = tokens;
    parameters.n_batch = parameters.n_ubatch = batch_tokens;
    parameters.n_seq_max = batch_sequences;
    parameters.kv_unified = true;
    // The second thread of a core slows ggml down.
    const auto threads = static_cast<int>(std::thread::hardware_concurrency());
    parameters.n_threads = parameters.n_threads_batch =
        std::max({threads / 2, std::min(threads, 4), 1});
    if (!watched_.empty() || runner.embedding_ != nullptr) {
      parameters.cb_eval = [](ggml_tensor* node, bool ask, void* self) {
        auto& context = *static_cast<Context*>(self);
        if (!ask) context.visit(*node);
        return !ask || context.wants(*node);
      };
      parameters.cb_eval_user_data = this;
    }
    context_ = make_llama_context(*runner.model_, parameters, runner.path_);
    if (llama_adapter_lora* adapter = runner.loaded_adapter_; adapter && pass.strength != 0) {
      float strength = pass.strength;
      LLAMA(set_adapters_lora)(context_.get(), &adapter, 1, &strength);
    }
  }

  void add(Token token, llama_pos position, llama_seq_id sequence, bool wants_logits) {
    tokens_.push_back({token, position, sequence, wants_logits});
    if (std::ssize(tokens_) == batch_tokens) flush();
  }

  /// Runs what is queued, and forgets the sequences.
  void finish() {
    flush();
    LLAMA(memory_clear)(LLAMA(get_memory)(context_.get()), /*data=*/true);
  }

 private:
  void flush() {
    if (tokens_.empty()) return;
    const auto count = static_cast<std::int32_t>(tokens_.size());
    decode_batch(*context_, tokens_);
    const std::size_t size = LLAMA(vocab_n_tokens)(LLAMA(model_get_vocab)(runner_.model_.get()));
    for (std::int32_t i = 0; i < count && pass_.on_logits; ++i) {
      if (tokens_[i].wants_logits)
        pass_.on_logits({LLAMA(get_logits_ith)(context_.get(), i), size});
    }
    tokens_.clear();
  }

  bool uses_embedding(const ggml_tensor& node) const {
    return runner_.embedding_ != nullptr &&
           (node.op == GGML_OP_GET_ROWS || node.op == GGML_OP_MUL_MAT) &&
           runner_.embedding_->name == node.src[0]->name;
  }

  bool is_watched(const ggml_tensor& node) const {
    return node.op == GGML_OP_MUL_MAT && watched_.contains(node.src[0]->name) &&
           node.src[1]->type == GGML_TYPE_F32 && node.src[1]->nb[0] == sizeof(float);
  }

  bool wants(const ggml_tensor& node) const { return uses_embedding(node) || is_watched(node); }

  void visit(const ggml_tensor& node) const {
    if (is_watched(node)) {
      const std::string name = node.src[0]->name;
      for (std::int64_t row = 0; row < ggml_nrows(node.src[1]); ++row)
        pass_.on_input(name, row_of(*node.src[1], row));
    }
    if (!uses_embedding(node)) return;
    const AdaptedWeight& table = *runner_.embedding_;
    const auto scale = static_cast<float>(pass_.strength * runner_.adapter_->scale_of(table));
    (node.op == GGML_OP_GET_ROWS ? adapt_lookup : adapt_product)(node, table, scale);
  }

  const TextRunner& runner_;
  const Pass& pass_;
  std::set<std::string, std::less<>> watched_;
  LlamaContext context_{nullptr, nullptr};
  std::vector<BatchToken> tokens_;
};

TextRunner::TextRunner(const std::string& path, const LoraAdapter* adapter)
    : path_(path), model_(load_llama_model(path, /*vocabulary_only=*/false)), adapter_(adapter) {
  // Or OpenMP's idle threads spin on the cores that BLAS multiplies on.
  setenv("KMP_BLOCKTIME", "0", /*replace=*/0);
  if (adapter == nullptr) return;
  // llama.cpp cannot adapt an embedding that is also the output, so that is done here.
  LoraAdapter others{.architecture = adapter->architecture, .alpha = 0};  // no scale
  for (const AdaptedWeight& weight : adapter->weights) {
    if (weight.name == embedding_name) {
      embedding_ = &weight;
    } else {
      others.weights.push_back(widened(weight, adapter->scale_of(weight)));
    }
  }
  if (others.weights.empty()) return;
  const MemoryFile file(to_gguf(others));
  loaded_adapter_ = load_llama_adapter(*model_, file.path(), adapter->path);
}

void TextRunner::run(std::span<const Sequence> text, const Pass& pass) {
  if (text.empty()) return;
  const std::int64_t room =
      std::max(std::ranges::max(text, {}, &Sequence::length).length(), batch_tokens);
  Context context(*this, pass, room);
  std::int64_t tokens = 0;
  llama_seq_id sequences = 0;
  for (const Sequence& sequence : text) {
    if (tokens + sequence.length() > room || sequences == batch_sequences) {
      context.finish();
      tokens = sequences = 0;
    }
    for (llama_pos i = 0; i < sequence.length(); ++i)
      context.add(sequence.tokens[i], i, sequences, sequence.learned[i + 1]);
    tokens += sequence.length();
    ++sequences;
  }
  context.finish();
}

}  // namespace einloom::models
