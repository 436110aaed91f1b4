#include "models/merge/peft_modules.h"

#include <algorithm>

#include "base/error.h"

namespace einloom::models {
namespace {

constexpr std::pair<std::string_view, std::string_view> block_modules[] = {
    {"attn_q.weight", "self_attn.q_proj"}, {"attn_k.weight", "self_attn.k_proj"},
    {"attn_v.weight", "self_attn.v_proj"}, {"attn_output.weight", "self_attn.o_proj"},
    {"ffn_gate.weight", "mlp.gate_proj"},  {"ffn_up.weight", "mlp.up_proj"},
    {"ffn_down.weight", "mlp.down_proj"},
};

std::int64_t head_count(const GgufModel& model, const std::string& key, std::int64_t fallback) {
  const Metadata& keys = model.header().metadata;
  const auto found = keys.find(key);
  const auto* count = found == keys.end() ? &fallback : std::get_if<std::int64_t>(&found->second);
  if (count == nullptr || *count < 1 || *count > INT32_MAX)
    fail("{}: it is corrupt: {} is no number of heads", model.path(), key);
  return *count;
}

}  // namespace

PeftModules::PeftModules(const GgufModel& model)
    : names_{{embedding_name, "model.embed_tokens"}, {output_name, "lm_head"}} {
  const std::string architecture = text_of_key(model.header().metadata, "general.architecture");
  if (architecture != "llama" && architecture != "qwen2" && architecture != "qwen3") {
    fail(
        "{}: einloom knows PEFT's modules for llama, qwen2 and qwen3, but not for {:.80?}. "
        "llama.cpp's convert_lora_to_gguf.py turns many other adapters of PEFT into GGUF",
        model.path(), architecture);
  }
  if (architecture == "llama") {
    query_heads_ = head_count(model, "llama.attention.head_count", 0);
    key_heads_ = head_count(model, "llama.attention.head_count_kv", query_heads_);
  }
  constexpr std::string_view block = "blk.";
  for (const GgufTensor& tensor : model.header().tensors) {
    if (tensor.name == output_name) is_tied_ = false;
    if (!tensor.name.starts_with(block)) continue;
    const std::string rest = tensor.name.substr(block.size());
    const std::size_t end = rest.find('.');
    for (const auto& [weight, module] : block_modules) {
      if (rest.substr(end + 1) != weight) continue;
      names_.emplace_back(tensor.name,
                          fmt::format("model.layers.{}.{}", rest.substr(0, end), module));
    }
  }
}

std::optional<std::string> PeftModules::weight_of(const std::string& module) const {
  for (const auto& [weight, name] : names_) {
    if (name == module) return weight;
  }
  return std::nullopt;
}

std::optional<std::string> PeftModules::module_of(const std::string& weight) const {
  for (const auto& [name, module] : names_) {
    if (name == weight) return module;
  }
  return std::nullopt;
}

Array PeftModules::reordered(const AdaptedWeight& weight, Order to) const {
  const std::int64_t heads = weight.name.ends_with(".attn_q.weight")   ? query_heads_
                             : weight.name.ends_with(".attn_k.weight") ? key_heads_
                                                                       : 0;
  Array result = weight.b;
  if (heads == 0) return result;
  if (weight.outputs() % (2 * heads) != 0)
    fail("{} has {} rows, which are not {} heads", weight.name, weight.outputs(), heads);
  const std::int64_t width = weight.outputs() / heads, rank = weight.rank();
  for (std::int64_t in_gguf = 0; in_gguf < weight.outputs(); ++in_gguf) {
    const std::int64_t channel = in_gguf % width;
    const std::int64_t in_peft = in_gguf - channel + channel % 2 * (width / 2) + channel / 2;
    const std::int64_t from = to == Order::gguf ? in_peft : in_gguf;
    std::ranges::copy(weight.b.data<float>().subspan(from * rank, rank),
                      &result.data<float>()[(in_gguf + in_peft - from) * rank]);
  }
  return result;
}

}  // namespace einloom::models
