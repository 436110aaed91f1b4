// Op cases that reach what only a GPU's kernels have: warps, blocks and passes.
#pragma once

#include "ops/cases.h"

namespace einloom::testing {

const Cases& kernel_cases();
/// Products, convolutions and attention, with inputs at which tf32 and bf16 keep most digits.
const Cases& precision_cases();

}  // namespace einloom::testing
