#include "models/finetune/precision.h"

#include <algorithm>

namespace einloom::models {

std::string default_precision(std::string_view device, const GgufModel& base) {
  if (device == "cuda") return "bf16";
  const bool is_quantized =
      std::ranges::any_of(base.header().tensors, ggml_is_quantized, &GgufTensor::type);
  return device == "cpu" && is_quantized ? "native" : "f32";
}

}  // namespace einloom::models
