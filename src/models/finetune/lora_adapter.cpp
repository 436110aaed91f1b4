#include "models/finetune/lora_adapter.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "base/error.h"
#include "storage/gguf_writer.h"

namespace einloom::models {
namespace {

constexpr const char* lora_alpha_name = "adapter.lora.alpha";
constexpr std::string_view lora_a_suffix = ".lora_a", lora_b_suffix = ".lora_b";

/// GGUF may drop or keep outer axes of size 1.
Shape at_least_matrix(Shape shape) {
  while (shape.size() > 2 && shape.front() == 1) shape.erase(shape.begin());
  while (shape.size() < 2) shape.insert(shape.begin(), 1);
  return shape;
}

Array adapter_values(const GgufTensor& tensor, const std::string& path) {
  Array values(DType::f32, at_least_matrix(tensor.shape));
  if (values.size() == 0) fail("{}: it is corrupt: {:.80?} is empty", path, tensor.name);
  const std::span floats = values.data<float>();
  if (tensor.type == GGML_TYPE_F32) {
    std::memcpy(floats.data(), tensor.bytes.data(), tensor.bytes.size());
  } else if (const ggml_to_float_t decode = ggml_get_type_traits(tensor.type)->to_float) {
    decode(tensor.bytes.data(), floats.data(), values.size());
  } else {
    fail("{}: {:.80?} has the type {}", path, tensor.name, ggml_type_name(tensor.type));
  }
  if (!std::ranges::all_of(floats, [](float x) { return std::isfinite(x); }))
    fail("{}: {:.80?} holds NaN or infinity", path, tensor.name);
  return values;
}

AdaptedWeight adapted_weight(const std::string& name, Array a, Array b, const std::string& path) {
  const Shape of_a = a.shape(), of_b = b.shape();
  const bool is_flipped = name == embedding_name && of_a.size() == 2 && of_b.size() == 2;
  AdaptedWeight weight = is_flipped ? AdaptedWeight{name, transposed_matrix(b), std::move(a)}
                                    : AdaptedWeight{name, std::move(a), std::move(b)};
  Shape expected = weight.b.shape();
  expected.end()[-2] = weight.rank();
  expected.back() = weight.inputs();
  if (weight.a.shape() != expected) {
    fail("{}: it is corrupt: {:.80?} has a lora_a of {} and a lora_b of {}", path, name,
         to_text(of_a), to_text(of_b));
  }
  return weight;
}

void read_adapter_keys(LoraAdapter& adapter) {
  Metadata& keys = adapter.keys;
  if (text_of_key(keys, "general.type") != "adapter" || text_of_key(keys, "adapter.type") != "lora")
    fail("{}: it is not a LoRA adapter for llama.cpp", adapter.path);
  if (keys.contains("adapter.alora.invocation_tokens")) {
    fail("{}: it is an activated LoRA, which acts on only a part of the text", adapter.path);
  }
  adapter.architecture = text_of_key(keys, "general.architecture");
  const double* alpha = std::get_if<double>(&keys.emplace(lora_alpha_name, 0.0).first->second);
  if (alpha == nullptr || !std::isfinite(*alpha))
    fail("{}: it is corrupt: its {} is not a number", adapter.path, lora_alpha_name);
  adapter.alpha = *alpha;
  for (const char* key : {"general.architecture", "general.type", "adapter.type", lora_alpha_name,
                          "general.alignment"})
    keys.erase(key);
}

/// To llama.cpp, an alpha of 0 means that every product counts once.
void replace_zero_alpha(LoraAdapter& adapter) {
  adapter.alpha = static_cast<double>(adapter.weights.front().rank());
  for (AdaptedWeight& weight : adapter.weights) {
    for (float& value : weight.b.data<float>()) value /= adapter.scale_of(weight);
  }
}

}  // namespace

std::string text_of_key(const Metadata& keys, std::string_view key) {
  const auto found = keys.find(key);
  const auto* text = found == keys.end() ? nullptr : std::get_if<std::string>(&found->second);
  return text != nullptr ? *text : "";
}

LoraAdapter read_lora_adapter(const std::string& path) {
  const MappedFile file(path);
  const GgufHeader header = read_gguf_header(file.bytes(), path);
  LoraAdapter adapter{.path = path, .keys = header.metadata};
  read_adapter_keys(adapter);

  std::map<std::string, std::pair<const GgufTensor*, const GgufTensor*>> pairs;
  for (const GgufTensor& tensor : header.tensors) {
    const std::string weight = tensor.name.substr(0, tensor.name.rfind('.'));
    if (tensor.name.ends_with(lora_a_suffix)) {
      pairs[weight].first = &tensor;
    } else if (tensor.name.ends_with(lora_b_suffix)) {
      pairs[weight].second = &tensor;
    } else if (tensor.name.ends_with("_norm.weight")) {
      adapter.unused_tensors.push_back(tensor.name);
    } else {
      fail("{}: the tensor {:.80?} is neither a lora_a nor a lora_b", path, tensor.name);
    }
  }
  if (pairs.empty()) fail("{}: it adapts no weight", path);
  for (const auto& [name, pair] : pairs) {
    if (pair.first == nullptr || pair.second == nullptr)
      fail("{}: it is corrupt: {:.80?} lacks its lora_a or its lora_b", path, name);
    adapter.weights.push_back(adapted_weight(name, adapter_values(*pair.first, path),
                                             adapter_values(*pair.second, path), path));
  }
  file.require_unchanged();
  if (adapter.alpha == 0) replace_zero_alpha(adapter);
  return adapter;
}

void require_adapter_fits(const LoraAdapter& adapter, const GgufModel& model) {
  const GgufHeader& header = model.header();
  if (text_of_key(header.metadata, "general.type") == "adapter")
    fail("{}: it is an adapter. Give the model that it was trained on", model.path());
  const auto refuse = [&](const std::string& cause) {
    fail("{}: it is for another model than {}: {}", adapter.path, model.path(), cause);
  };
  const std::string architecture = text_of_key(header.metadata, "general.architecture");
  if (adapter.architecture != architecture) {
    refuse(fmt::format("its architecture is {:.80?}, not {:.80?}", adapter.architecture,
                       architecture));
  }
  for (const AdaptedWeight& weight : adapter.weights) {
    const auto tensor = std::ranges::find(header.tensors, weight.name, &GgufTensor::name);
    if (tensor == header.tensors.end()) refuse(fmt::format("that has no {:.80?}", weight.name));
    Shape shape = weight.b.shape();
    shape.back() = weight.inputs();
    if (shape != at_least_matrix(tensor->shape)) {
      refuse(fmt::format("its {:.80?} is {}, not {}", weight.name, to_text(shape),
                         to_text(tensor->shape)));
    }
  }
}

std::string to_gguf(const LoraAdapter& adapter) {
  GgufWriter writer;
  writer.add_key("general.architecture", adapter.architecture);
  writer.add_key("general.type", std::string("adapter"));
  writer.add_key("adapter.type", std::string("lora"));
  writer.add_f32(lora_alpha_name, static_cast<float>(adapter.alpha));
  for (const auto& [key, value] : adapter.keys) writer.add_key(key, value);

  const auto as_text = [](std::span<const std::byte> bytes) {
    return std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  std::string contents;
  for (const AdaptedWeight& weight : adapter.weights) {
    const auto add = [&](std::string_view suffix, const Array& values) {
      writer.add_tensor(weight.name + std::string(suffix), GGML_TYPE_F32, values.shape());
      contents += as_text(values.bytes());
      contents.resize(GgufWriter::padded(contents.size()));
    };
    const bool is_flipped = weight.name == embedding_name;
    add(lora_a_suffix, is_flipped ? weight.b : weight.a);
    add(lora_b_suffix, is_flipped ? transposed_matrix(weight.a) : weight.b);
  }
  contents.insert(0, as_text(writer.header()));
  return contents;
}

Array transposed_matrix(const Array& matrix) {
  const std::int64_t rows = matrix.shape()[0], columns = matrix.shape()[1];
  Array result(DType::f32, {columns, rows});
  const std::span from = matrix.data<float>();
  const std::span to = result.data<float>();
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; ++column)
      to[column * rows + row] = from[row * columns + column];
  }
  return result;
}

}  // namespace einloom::models
