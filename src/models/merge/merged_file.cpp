#include "models/merge/merged_file.h"

#include <gguf.h>

#include <algorithm>

#include "base/error.h"
#include "base/random.h"
#include "models/finetune/trained_file.h"
#include "storage/checksum.h"
#include "storage/gguf_writer.h"

namespace einloom::models {
namespace {

/// The CRC-32 of the tensors. llama.cpp's tools copy every key into the models that they make, so a
/// plain mark would not tell whose file it is.
constexpr std::string_view merged_checksum_key = "training.einloom.merged_checksum";

bool is_merged_model(std::string_view file) {
  return has_checksum_of_tensors(file, merged_checksum_key);
}

double bytes_per_weight(ggml_type type) {
  return static_cast<double>(ggml_type_size(type)) / static_cast<double>(ggml_blck_size(type));
}

/// `wanted`, or the next type whose blocks divide the rows.
ggml_type fitting_type(ggml_type wanted, std::int64_t width) {
  for (const ggml_type type : {wanted, GGML_TYPE_Q8_0}) {
    if (width % ggml_blck_size(type) == 0) return type;
  }
  return GGML_TYPE_F16;
}

GgufWriter merged_keys(const GgufHeader& base, const LoraAdapter& adapter) {
  const std::string trained = text_of_key(adapter.keys, chat_template_key);
  const bool replaces =
      !trained.empty() && trained != text_of_key(base.metadata, chat_template_key);
  GgufWriter writer;
  for (const auto& [key, pair] : base.pairs) {
    // The base's variants go too: llama-server would prefer `tokenizer.chat_template.tool_use`.
    if (replaces && key.starts_with(chat_template_key)) continue;
    if (key != merged_checksum_key && key != GGUF_KEY_GENERAL_ALIGNMENT) writer.copy_key(pair);
  }
  if (replaces) writer.add_key(chat_template_key, trained);
  return writer;
}

}  // namespace

const OutputKind merged_model_output{"a model that einloom merged", is_merged_model};

std::map<std::string, ggml_type> merged_types(const GgufModel& base, const LoraAdapter& adapter,
                                              std::optional<ggml_type> least) {
  std::map<std::string, ggml_type> types;
  for (const AdaptedWeight& weight : adapter.weights) {
    ggml_type type = std::ranges::find(base.header().tensors, weight.name, &GgufTensor::name)->type;
    // Rounding anew to 5 bits adds about as much noise as a merge into 4.
    if (!can_round_to(type)) type = fitting_type(GGML_TYPE_Q5_K, weight.inputs());
    if (least && bytes_per_weight(*least) > bytes_per_weight(type))
      type = fitting_type(*least, weight.inputs());
    types[weight.name] = type;
  }
  return types;
}

Survival write_merged_model(AtomicFile& file, const GgufModel& base, const LoraAdapter& adapter,
                            const std::map<std::string, ggml_type>& types, std::uint64_t key,
                            const std::function<InputMoments(const std::string&)>& inputs_of) {
  GgufWriter writer = merged_keys(base.header(), adapter);
  for (const GgufTensor& tensor : base.header().tensors) {
    const auto type = types.find(tensor.name);
    writer.add_tensor(tensor.name, type == types.end() ? tensor.type : type->second, tensor.shape);
  }
  const auto header_with = [&](std::uint32_t checksum) {
    GgufWriter whole = writer;
    whole.add_u32(merged_checksum_key, checksum);
    return whole.header();
  };

  Checksum checksum;
  std::size_t offset = header_with(0).size();
  const auto append = [&](std::span<const std::byte> bytes) {
    const std::size_t room = GgufWriter::padded(bytes.size());
    checksum.add(bytes);
    file.write_at(offset, bytes);
    file.write_at(offset + bytes.size(), std::vector<std::byte>(room - bytes.size()));
    offset += room;
  };
  Survival survival;
  for (const GgufTensor& tensor : base.header().tensors) {
    const auto weight = std::ranges::find(adapter.weights, tensor.name, &AdaptedWeight::name);
    if (weight == adapter.weights.end()) {
      append(tensor.bytes);
      continue;
    }
    const MergedTensor merged =
        merge_tensor(tensor, *weight, adapter.scale_of(*weight),
                     {types.at(tensor.name), named_key(key, tensor.name), inputs_of(tensor.name)});
    append(merged.bytes);
    survival += merged.survival;
  }
  file.write_at(0, header_with(checksum.value()));
  return survival;
}

}  // namespace einloom::models
