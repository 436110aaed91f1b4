// What `--precision` means, and its default.
#pragma once

#include <einloom/device.h>

#include <map>

#include "models/gguf_model.h"

namespace einloom::models {

inline const std::map<std::string, ComputePrecision> precisions_by_name = {
    {"f32", ComputePrecision::f32},
    {"tf32", ComputePrecision::tf32},
    {"bf16", ComputePrecision::bf16},
    {"native", ComputePrecision::native}};

/// One of those names. On `cpu` only a quantized base gets rounded products, since llama.cpp will
/// round their inputs much more.
std::string default_precision(std::string_view device, const GgufModel& base);

}  // namespace einloom::models
