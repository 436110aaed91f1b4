#include "models/architecture.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "base/error.h"
#include "models/gguf_model.h"

namespace einloom::models {
namespace {

constexpr std::string_view supported =
    "Supported are the architectures llama (Llama 2 and 3, SmolLM, Mistral), qwen2 and qwen3, "
    "without experts, and with no rope scaling, linear scaling or Llama 3's";

/// Each tensor is crossed off as it is accounted for, so that none is ignored.
class ModelFile {
 public:
  explicit ModelFile(const std::string& path) : path_(path), file_(path), header_(file_.header()) {
    for (const GgufTensor& tensor : header_.tensors) unused_[tensor.name] = &tensor;
  }

  template <class T>
  std::optional<T> find(const std::string& key) const {
    const auto found = header_.metadata.find(key);
    if (found == header_.metadata.end()) return std::nullopt;
    if (const T* value = std::get_if<T>(&found->second)) return *value;
    refuse(fmt::format("a key {} of an unusual type", key));
  }

  /// A positive number.
  template <class T>
  T get(const std::string& key, std::optional<T> fallback = std::nullopt) const {
    const std::optional<T> value = header_.metadata.contains(key) ? find<T>(key) : fallback;
    if (!value) corrupt(fmt::format("the key {} is missing", key));
    if (!(*value > 0 && *value <= INT32_MAX)) corrupt(fmt::format("{} is {}", key, *value));
    return *value;
  }

  const GgufTensor* peek(const std::string& name) const {
    const auto found = unused_.find(name);
    return found == unused_.end() ? nullptr : found->second;
  }

  const GgufTensor& take(const std::string& name, const Shape& shape) {
    const GgufTensor* tensor = peek(name);
    if (tensor == nullptr) refuse(fmt::format("no tensor {}", name));
    if (tensor->shape != shape) {
      corrupt(fmt::format("{} is {}, but its keys call for {}", name, to_text(tensor->shape),
                          to_text(shape)));
    }
    unused_.erase(name);
    return *tensor;
  }

  void check_all_taken() const {
    if (!unused_.empty()) refuse(fmt::format("the tensor {:.80?}", unused_.begin()->first));
  }

  [[noreturn]] void refuse(std::string_view feature) const {
    fail("{}: einloom cannot run a model with {}. {}", path_, feature, supported);
  }
  [[noreturn]] void corrupt(std::string_view cause) const {
    fail("{}: it is corrupt: {}", path_, cause);
  }

 private:
  const std::string& path_;
  GgufModel file_;
  const GgufHeader& header_;
  std::map<std::string, const GgufTensor*> unused_;
};

std::string read_name(const ModelFile& file, const std::string& path) {
  if (file.find<std::string>("general.type") == "adapter") {
    fail("{}: it is an adapter. Give the model that it was trained on", path);
  }
  const std::optional<std::string> name = file.find<std::string>("general.architecture");
  if (!name) file.refuse("no general.architecture key");
  if (name != "llama" && name != "qwen2" && name != "qwen3") {
    file.refuse(fmt::format("the architecture {:.80?}", *name));
  }
  return *name;
}

void read_sizes(const ModelFile& file, Architecture& model) {
  const auto size = [&](const char* key, std::optional<std::int64_t> fallback = std::nullopt) {
    return file.get<std::int64_t>(model.name + key, fallback);
  };
  model.width = size(".embedding_length");
  model.hidden = size(".feed_forward_length");
  model.layers = size(".block_count");
  model.context = size(".context_length");
  model.heads = size(".attention.head_count");
  model.key_heads = size(".attention.head_count_kv", model.heads);
  model.head_width = size(".attention.key_length", model.width / model.heads);
  model.epsilon = file.get<double>(model.name + ".attention.layer_norm_rms_epsilon");
  if (model.heads % model.key_heads != 0 || model.head_width % 2 != 0) {
    file.corrupt(fmt::format("it has {} heads of {} channels over {} key heads", model.heads,
                             model.head_width, model.key_heads));
  }
  if (const auto window = file.find<std::int64_t>(model.name + ".attention.sliding_window");
      window > 0) {
    model.sliding_window = window;
  }
}

void check_features(const ModelFile& file, const Architecture& model) {
  const auto expect = [&]<class T>(const char* key, T usual, std::string_view feature) {
    const T value = file.find<T>(model.name + key).value_or(usual);
    if (value != usual)
      file.refuse(fmt::format("{} ({}{} is {})", feature, model.name, key, value));
  };
  expect(".expert_count", std::int64_t{0}, "experts");
  expect(".attention.causal", std::int64_t{1}, "attention in both directions");
  expect(".attention.value_length", model.head_width, "values of another width than its keys");
  expect(".attention.scale", 0.0, "an attention scale of its own");
  expect(".rope.dimension_count", model.head_width, "rope on a part of each head");
  expect(".rope.scaling.attn_factor", 1.0, "rope that scales magnitudes");
}

void read_rope(ModelFile& file, Architecture& model) {
  const std::string rope = model.name + ".rope.";
  model.rope_base = file.get<double>(rope + "freq_base", 10000);
  model.rope_interleaved = model.name == "llama";

  const std::string kind = file.find<std::string>(rope + "scaling.type").value_or("linear");
  if (kind != "linear" && kind != "none") file.refuse(fmt::format("{:.80?} rope scaling", kind));
  double factor = file.find<double>(rope + "scaling.factor")
                      .value_or(file.find<double>(rope + "scale_linear").value_or(0));
  if (factor == 0 || kind == "none") factor = 1;

  const bool has_factors = model.name == "llama" && file.peek("rope_freqs.weight") != nullptr;
  if (factor == 1 && !has_factors) return;
  std::vector<float> divisors(model.head_width / 2, 1);
  if (has_factors) {
    const GgufTensor& factors = file.take("rope_freqs.weight", {model.head_width / 2});
    if (factors.type != GGML_TYPE_F32) file.corrupt("rope_freqs.weight is not f32");
    std::memcpy(divisors.data(), factors.bytes.data(), factors.bytes.size());
  }
  for (const float stored : divisors) {
    const double divisor = model.rope_divisors.emplace_back(stored * factor);
    if (std::isfinite(divisor) && divisor > 0) continue;
    file.corrupt(fmt::format("its rope scaling has the factor {}", divisor));
  }
}

void take_block(ModelFile& file, Architecture& model, std::int64_t layer) {
  const auto name = [&](std::string_view part, std::string_view kind = "weight") {
    return fmt::format("blk.{}.{}.{}", layer, part, kind);
  };
  const auto projection = [&](const char* part, std::int64_t outputs, std::int64_t inputs) {
    file.take(name(part), {outputs, inputs});
    if (layer == 0 && file.peek(name(part, "bias")) != nullptr) model.biased.insert(part);
    if (model.biased.contains(part)) file.take(name(part, "bias"), {outputs});
  };
  projection("attn_q", model.heads * model.head_width, model.width);
  projection("attn_k", model.key_heads * model.head_width, model.width);
  projection("attn_v", model.key_heads * model.head_width, model.width);
  projection("attn_output", model.width, model.heads * model.head_width);
  projection("ffn_gate", model.hidden, model.width);
  projection("ffn_up", model.hidden, model.width);
  projection("ffn_down", model.width, model.hidden);
  for (const char* norm : {"attn_norm", "ffn_norm"}) file.take(name(norm), {model.width});
  if (!model.head_norms) return;
  for (const char* norm : {"attn_q_norm", "attn_k_norm"}) file.take(name(norm), {model.head_width});
}

void take_weights(ModelFile& file, Architecture& model) {
  const GgufTensor* table = file.peek("token_embd.weight");
  model.vocabulary = table != nullptr && !table->shape.empty() ? table->shape.front() : 0;
  model.tied_embeddings = file.peek("output.weight") == nullptr;
  model.head_norms = model.name == "qwen3";

  file.take("token_embd.weight", {model.vocabulary, model.width});
  file.take("output_norm.weight", {model.width});
  if (!model.tied_embeddings) file.take("output.weight", {model.vocabulary, model.width});
  for (std::int64_t layer = 0; layer < model.layers; ++layer) take_block(file, model, layer);
}

}  // namespace

Architecture read_architecture(const std::string& path) {
  ModelFile file(path);
  Architecture model{.name = read_name(file, path)};
  read_sizes(file, model);
  check_features(file, model);
  take_weights(file, model);
  read_rope(file, model);
  file.check_all_taken();
  return model;
}

}  // namespace einloom::models
