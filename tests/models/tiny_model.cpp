#include "models/tiny_model.h"

#include <gguf.h>
#include <llama.h>

#include <algorithm>
#include <cmath>
#include <regex>
#include <vector>

#include "base/error.h"
#include "base/random.h"

namespace einloom::testing {
namespace {

constexpr std::int64_t layers = 2, heads = 4, key_heads = 2;

void add_vocabulary(gguf_context* file, const TinyModel& model) {
  const std::int64_t vocabulary = model.vocabulary;
  std::vector<std::string> tokens = {"<unk>",        "<s>",        "</s>",
                                     "<|im_start|>", "<|im_end|>", "<|start_header_id|>",
                                     "<|eot_id|>",   "[INST]",     "<|end_header_id|>"};
  std::vector<std::int32_t> types(tokens.size(), LLAMA_TOKEN_TYPE_CONTROL);
  types[0] = LLAMA_TOKEN_TYPE_UNKNOWN;
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
  types.resize(tokens.size(), LLAMA_TOKEN_TYPE_BYTE);
  tokens.insert(tokens.end(), {"▁", "▁a", "▁t", "▁th", "▁the", "in", "er", "\n\n"});
  types.resize(tokens.size(), LLAMA_TOKEN_TYPE_NORMAL);
  while (tokens.size() < vocabulary) tokens.push_back(fmt::format("<pad{}>", tokens.size()));
  types.resize(tokens.size(), LLAMA_TOKEN_TYPE_UNUSED);

  std::vector<const char*> texts(vocabulary);
  for (std::size_t i = 0; i < texts.size(); ++i) texts[i] = tokens[i].c_str();
  gguf_set_val_str(file, "tokenizer.ggml.model", "llama");
  gguf_set_arr_str(file, "tokenizer.ggml.tokens", texts.data(), vocabulary);
  gguf_set_arr_data(file, "tokenizer.ggml.token_type", GGUF_TYPE_INT32, types.data(), vocabulary);
  gguf_set_val_bool(file, "tokenizer.ggml.add_bos_token", model.adds_bos);
  gguf_set_val_bool(file, "tokenizer.ggml.add_space_prefix", model.adds_space);
  if (model.chat_template.empty()) return;
  gguf_set_val_str(file, "tokenizer.chat_template", model.chat_template.c_str());
}

struct KeySetter {
  gguf_context* file;
  const char* name;

  void operator()(std::uint32_t value) const { gguf_set_val_u32(file, name, value); }
  void operator()(float value) const { gguf_set_val_f32(file, name, value); }
  void operator()(bool value) const { gguf_set_val_bool(file, name, value); }
  void operator()(const std::string& value) const { gguf_set_val_str(file, name, value.c_str()); }
  template <class T>
  void operator()(const std::vector<T>& values) const {
    const gguf_type whole = sizeof(T) == 8 ? GGUF_TYPE_UINT64 : GGUF_TYPE_INT32;
    gguf_set_arr_data(file, name, std::is_integral_v<T> ? whole : GGUF_TYPE_FLOAT32, values.data(),
                      values.size());
  }
};

void add_keys(gguf_context* file, const TinyModel& model) {
  auto keys = model.keys;
  const auto size = [](std::int64_t value) { return static_cast<std::uint32_t>(value); };
  keys.insert({{"general.architecture", model.architecture},
               {".context_length", size(512)},
               {".embedding_length", size(model.width)},
               {".feed_forward_length", size(2 * model.width)},
               {".block_count", size(layers)},
               {".attention.head_count", size(heads)},
               {".attention.head_count_kv", size(key_heads)},
               {".attention.key_length", size(model.head_width)},
               {".attention.value_length", size(model.head_width)},
               {".attention.layer_norm_rms_epsilon", 1e-3F},
               {".rope.freq_base", 500.0F}});
  for (const auto& [key, value] : keys) {
    const std::string name = key.starts_with('.') ? model.architecture + key : key;
    std::visit(KeySetter{file, name.c_str()}, value);
  }
}

std::map<std::string, Shape> tensors_of(const TinyModel& model) {
  if (!model.tensors.empty()) return model.tensors;
  const std::int64_t width = model.width, head = model.head_width, vocabulary = model.vocabulary;
  std::map<std::string, Shape> shapes = model.extra_tensors;
  shapes.insert({{"token_embd.weight", {vocabulary, width}}, {"output_norm.weight", {width}}});
  if (!model.tied) shapes["output.weight"] = {vocabulary, width};
  if (model.rope_factors) shapes["rope_freqs.weight"] = {head / 2};
  std::map<std::string, Shape> block = {
      {"attn_norm.weight", {width}},
      {"attn_q.weight", {heads * head, width}},
      {"attn_k.weight", {key_heads * head, width}},
      {"attn_v.weight", {key_heads * head, width}},
      {"attn_output.weight", {width, heads * head}},
      {"ffn_norm.weight", {width}},
      {"ffn_gate.weight", {2 * width, width}},
      {"ffn_up.weight", {2 * width, width}},
      {"ffn_down.weight", {width, 2 * width}},
  };
  if (model.architecture == "qwen2") {
    block["attn_q.bias"] = {heads * head};
    block["attn_k.bias"] = block["attn_v.bias"] = {key_heads * head};
  }
  if (model.architecture == "qwen3") {
    block["attn_q_norm.weight"] = block["attn_k_norm.weight"] = {head};
  }
  for (int layer = 0; layer < layers; ++layer) {
    for (const auto& [name, shape] : block)
      shapes.emplace(fmt::format("blk.{}.{}", layer, name), shape);
  }
  return shapes;
}

/// Whether llama-quantize would change its type.
bool is_matrix(const std::string& name, const Shape& shape) {
  static const std::regex kept("norm|conv|_inp|time_mix|position|token_types");
  return shape.size() > 1 && name.ends_with(".weight") && !std::regex_search(name, kept);
}

/// Products keep the size of their input, so that every part of the model shows in the logits.
std::vector<float> random_values(const std::string& name, const Shape& shape) {
  float middle = 0, bound = std::sqrt(3 / static_cast<float>(shape.back()));
  if (shape.size() == 1 && name.ends_with(".weight")) middle = 1, bound = 0.5;
  if (name.find("norm") != std::string::npos && name.ends_with(".weight")) middle = 1, bound = 0.5;
  if (name.ends_with("scales")) middle = 1, bound = 0.5;
  if (name.ends_with("ssm_a")) middle = -1, bound = 0.8F;  // states decay
  if (name.starts_with("rope")) middle = 4, bound = 3;
  if (name.ends_with("bias")) bound = 1;
  const std::uint64_t key = named_key(1, name);
  std::vector<float> values(element_count(shape));
  for (std::uint64_t i = 0; float& value : values) {
    value = middle + bound * (2 * random_uniform(key, i++) - 1);
  }
  return values;
}

}  // namespace

gguf_context_ptr TinyModel::metadata() const {
  gguf_context_ptr file(gguf_init_empty());
  add_keys(file.get(), *this);
  add_vocabulary(file.get(), *this);
  return file;
}

std::string TinyModel::write(const std::string& path) const {
  const gguf_context_ptr file = metadata();
  const ggml_context_ptr memory(ggml_init({.mem_size = 256 << 20}));
  for (const auto& [name, shape] : tensors_of(*this)) {
    const Shape sizes(shape.rbegin(), shape.rend());
    ggml_tensor* tensor =
        ggml_new_tensor(memory.get(), is_matrix(name, shape) ? type : GGML_TYPE_F32,
                        static_cast<int>(sizes.size()), sizes.data());
    const std::vector<float> importance(shape.back(), 1);
    std::vector<float> values = random_values(name, shape);
    if (has_untrained_end && name == (tied ? "token_embd.weight" : "output.weight"))
      std::copy_n(values.begin() + 3 * width, width, values.begin() + 4 * width);
    ggml_quantize_chunk(tensor->type, values.data(), tensor->data, 0, ggml_nrows(tensor),
                        shape.back(),
                        ggml_quantize_requires_imatrix(type) ? importance.data() : nullptr);
    gguf_add_tensor(file.get(), ggml_set_name(tensor, name.c_str()));
  }
  ensure(gguf_write_to_file(file.get(), path.c_str(), false), "the model can be written");
  return path;
}

}  // namespace einloom::testing
