// Turning half-precision values and quantized blocks into f32.
#pragma once

#include <string>

#include "base/quantized.h"
#include "base/shape.h"

namespace einloom::cpu {

/// The format that ggml calls `name`, "f32", "f16" and "bf16" included. The common ones get a
/// vector decoder that gives the same bits as ggml's, which may be built without vectors.
QuantizedFormat fast_format(const std::string& name);

}  // namespace einloom::cpu
