#include "models/finetune/trained_file.h"

#include <gguf.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "base/error.h"
#include "storage/atomic_file.h"
#include "storage/gguf_header.h"
#include "storage/mapped_file.h"

namespace einloom::models {
namespace {

std::optional<DType> float_type_of(const GgufTensor& tensor) {
  if (tensor.type == GGML_TYPE_F32) return DType::f32;
  if (tensor.type == GGML_TYPE_F16) return DType::f16;
  if (tensor.type == GGML_TYPE_BF16) return DType::bf16;
  return std::nullopt;
}

Array finite_values(const std::string& path, const Weights& weights, const std::string& name,
                    DType dtype) {
  Array values = weights.get(name).as(dtype);
  const Array wide = values.as(DType::f32);
  if (!std::ranges::all_of(wide.data<float>(), [](float x) { return std::isfinite(x); })) {
    fail("{}: not written, since {} would hold NaN or infinity. Lower --rate", path, name);
  }
  return values;
}

void add_matrix(gguf_context* header, const std::string& name, const Shape& shape) {
  ggml_tensor tensor{.type = GGML_TYPE_F32, .ne = {shape.at(1), shape.at(0), 1, 1}};
  tensor.nb[0] = sizeof(float);
  for (int i = 1; i < GGML_MAX_DIMS; ++i) tensor.nb[i] = tensor.nb[i - 1] * tensor.ne[i - 1];
  ggml_set_name(&tensor, name.c_str());
  gguf_add_tensor(header, &tensor);
}

}  // namespace

void write_adapter(const std::string& path, const Weights& weights, const Architecture& model,
                   double alpha) {
  const std::unique_ptr<gguf_context, decltype(&gguf_free)> header(gguf_init_empty(), &gguf_free);
  gguf_set_val_str(header.get(), "general.architecture", model.name.c_str());
  gguf_set_val_str(header.get(), "general.type", "adapter");
  gguf_set_val_str(header.get(), "adapter.type", "lora");
  gguf_set_val_f32(header.get(), "adapter.lora.alpha", static_cast<float>(alpha));

  std::vector<std::byte> data;
  for (const std::string& name : weights.names()) {
    if (!name.ends_with(".lora_a") && !name.ends_with(".lora_b")) continue;
    const Array values = finite_values(path, weights, name, DType::f32);
    add_matrix(header.get(), name, values.shape());
    data.insert(data.end(), values.bytes().begin(), values.bytes().end());
    data.resize(round_up(std::ssize(data), GGUF_DEFAULT_ALIGNMENT));
  }
  std::vector<std::byte> start(gguf_get_meta_size(header.get()));
  gguf_get_meta_data(header.get(), start.data());

  AtomicFile file(path);
  file.write_at(0, start);
  file.write_at(start.size(), data);
  file.commit();
}

void check_float_model(const std::string& base) {
  const MappedFile file(base);
  for (const GgufTensor& tensor : read_gguf_header(file.bytes(), base).tensors) {
    if (float_type_of(tensor)) continue;
    fail(
        "{}: --full needs an f32, f16 or bf16 model, but {} is {}. Leave it out to train an "
        "adapter",
        base, tensor.name, ggml_type_name(tensor.type));
  }
}

void load_as_f32(Weights& weights, const std::string& base) {
  const MappedFile file(base);
  for (const GgufTensor& tensor : read_gguf_header(file.bytes(), base).tensors) {
    Array values(float_type_of(tensor).value(), tensor.shape);
    std::ranges::copy(tensor.bytes, values.bytes().begin());
    weights.set(tensor.name, values.as(DType::f32));
  }
}

void write_full_model(const std::string& path, const Weights& weights, const std::string& base) {
  const MappedFile original(base);
  AtomicFile file(path);
  file.write_at(0, original.bytes());
  for (const GgufTensor& tensor : read_gguf_header(original.bytes(), base).tensors) {
    const Array values = finite_values(path, weights, tensor.name, float_type_of(tensor).value());
    file.write_at(tensor.bytes.data() - original.bytes().data(), values.bytes());
  }
  file.commit();
}

}  // namespace einloom::models
