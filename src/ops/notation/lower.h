// Solved expressions as `Tensor` ops. Call these inside a `Call` or an `OriginScope`.
#pragma once

#include <einloom/layers.h>

#include "notation/operations.h"
#include "ops/notation/arranger.h"

namespace einloom::lowering {

using notation::Operation;

/// What operations take beside operands and sizes.
struct Settings {
  Shape shifts;  // of `roll`, one for each bracketed axis
  NormOptions norm;
  IndexOptions index;
};

/// The outputs of any operation but `vmap` and the shape queries. At least one operand is a tensor.
std::vector<Tensor> lower(const notation::OperationInfo& operation,
                          const notation::Solution& solution, const std::vector<Operand>& operands,
                          const Settings& settings);

/// `operands` with each number made a tensor. A number takes the type of the tensors, as in an
/// elementwise op, unless it is a coordinate, a label or a mask.
std::vector<Tensor> as_tensors(notation::Family family, const std::vector<Operand>& operands);

/// `id`.
std::vector<Tensor> rearrange(const Arranger& arranger, const std::vector<Tensor>& inputs);

/// The product of `inputs`, summed over the axes that the output lacks.
Labelled contract(const Arranger& arranger, std::vector<Labelled> inputs);

/// `get_at`.
Labelled look_up(const Arranger& arranger, const std::vector<Labelled>& inputs,
                 IndexOptions options);

/// `set_at`, `add_at` or `subtract_at`.
Labelled update(const Arranger& arranger, Operation operation, const std::vector<Labelled>& inputs,
                IndexOptions options);

}  // namespace einloom::lowering
