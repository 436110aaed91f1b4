// Rounding the f32 master copy of a weight to 16 bits.
#pragma once

#include <einloom/tensor.h>

namespace einloom {

/// Each element becomes one of its two neighbours in `dtype`, by a threshold that is fixed for its
/// place. Fine-tuning moves most elements by far less than their spacing: the nearest values would
/// all stay where they were, but these follow the master on average.
Tensor dithered(const Tensor& master, DType dtype);

}  // namespace einloom
