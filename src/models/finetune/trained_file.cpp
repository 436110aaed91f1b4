#include "models/finetune/trained_file.h"

#include <gguf.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "base/error.h"
#include "storage/atomic_file.h"
#include "storage/checksum.h"
#include "storage/gguf_header.h"
#include "storage/gguf_writer.h"

namespace einloom::models {
namespace {

/// All the keys of an adapter that records no base.
constexpr std::array<std::string_view, 4> adapter_keys = {"general.architecture", "general.type",
                                                          "adapter.type", "adapter.lora.alpha"};
constexpr std::string_view file_type_key = "general.file_type";
constexpr std::uint32_t all_f32 = 0;
/// The CRC-32 of a model's tensors. A plain mark would not do, since llama.cpp's tools copy every
/// key into the models that they make.
constexpr std::string_view trained_checksum_key = "training.einloom.checksum";

GgufHeader header_of(std::string_view file) {
  return read_gguf_header(std::as_bytes(std::span(file)), "");
}

/// llama.cpp's converter writes other keys.
bool is_own_adapter(std::string_view file) {
  const GgufHeader header = header_of(file);
  return std::ranges::equal(std::views::keys(header.pairs), adapter_keys) ||
         (header.metadata.contains("adapter.type") &&
          header.metadata.contains(base_fingerprint_key));
}

bool is_own_model(std::string_view file) {
  return has_checksum_of_tensors(file, trained_checksum_key);
}

std::optional<DType> float_type_of(const GgufTensor& tensor) {
  if (tensor.type == GGML_TYPE_F32) return DType::f32;
  if (tensor.type == GGML_TYPE_F16) return DType::f16;
  if (tensor.type == GGML_TYPE_BF16) return DType::bf16;
  return std::nullopt;
}

Array finite_values(const std::string& path, const Weights& weights, const std::string& name) {
  Array values = weights.get(name);
  if (!std::ranges::all_of(values.data<float>(), [](float x) { return std::isfinite(x); })) {
    fail("{}: not written, since {} would hold NaN or infinity. Lower --rate", path, name);
  }
  return values;
}

/// Writes the f32 weights `names` from `offset` on, and returns their checksum.
std::uint32_t write_weights(AtomicFile& file, std::size_t offset, const std::string& path,
                            const Weights& weights, const std::vector<std::string>& names) {
  Checksum checksum;
  for (const std::string& name : names) {
    const Array values = finite_values(path, weights, name);
    const std::size_t size = values.bytes().size();
    checksum.add(values.bytes());
    file.write_at(offset, values.bytes());
    file.write_at(offset + size, std::vector<std::byte>(GgufWriter::padded(size) - size));
    offset += GgufWriter::padded(size);
  }
  return checksum.value();
}

}  // namespace

bool has_checksum_of_tensors(std::string_view file, std::string_view key) {
  const GgufHeader header = header_of(file);
  const auto recorded = header.metadata.find(key);
  if (recorded == header.metadata.end()) return false;
  Checksum checksum;
  for (const GgufTensor& tensor : header.tensors) checksum.add(tensor.bytes);
  return recorded->second == MetadataValue(std::int64_t{checksum.value()});
}

const OutputKind adapter_output{"an adapter that einloom trained", is_own_adapter};
const OutputKind full_model_output{"a model that einloom trained with --full", is_own_model};

void write_adapter(const Output& output, const Weights& weights, LoraAdapter description) {
  constexpr std::string_view a_suffix = ".lora_a";
  for (const std::string& name : weights.names()) {
    if (!name.ends_with(a_suffix)) continue;
    const std::string weight = name.substr(0, name.size() - a_suffix.size());
    description.weights.push_back({weight, finite_values(output.path(), weights, name),
                                   finite_values(output.path(), weights, weight + ".lora_b")});
  }
  output.write(to_gguf(description));
}

void check_float_model(const GgufModel& base) {
  for (const GgufTensor& tensor : base.header().tensors) {
    if (float_type_of(tensor)) continue;
    fail(
        "{}: --full needs an f32, f16 or bf16 model, but {} is {}. Leave it out to train an "
        "adapter",
        base.path(), tensor.name, ggml_type_name(tensor.type));
  }
}

void load_as_f32(Weights& weights, const GgufModel& base) {
  for (const GgufTensor& tensor : base.header().tensors) {
    Array values(float_type_of(tensor).value(), tensor.shape);
    std::ranges::copy(tensor.bytes, values.bytes().begin());
    weights.set(tensor.name, values.as(DType::f32));
  }
}

void write_full_model(const Output& output, const Weights& weights, const GgufModel& base,
                      const std::string& chat_template) {
  const GgufHeader& original = base.header();
  GgufWriter writer;
  for (const auto& [key, pair] : original.pairs) {
    if (key == chat_template_key && !chat_template.empty()) continue;
    if (key != file_type_key && key != trained_checksum_key && key != GGUF_KEY_GENERAL_ALIGNMENT)
      writer.copy_key(pair);
  }
  base.parts().front().require_unchanged();
  if (!chat_template.empty()) writer.add_key(chat_template_key, chat_template);
  writer.add_u32(file_type_key, all_f32);
  std::vector<std::string> names;
  for (const GgufTensor& tensor : original.tensors)
    writer.add_tensor(names.emplace_back(tensor.name), GGML_TYPE_F32, tensor.shape);
  const auto header_with = [&](std::uint32_t checksum) {
    GgufWriter whole = writer;
    whole.add_u32(trained_checksum_key, checksum);
    return whole.header();
  };

  AtomicFile file(output.path());
  const std::size_t start = header_with(0).size();
  file.write_at(0, header_with(write_weights(file, start, output.path(), weights, names)));
  output.check_again();
  file.commit();
}

}  // namespace einloom::models
