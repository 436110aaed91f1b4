// Which two operands of a contraction to multiply next.
#pragma once

#include "ops/notation/arranger.h"

namespace einloom::lowering {

struct ContractionStep {
  std::size_t first = 0;
  std::size_t second = 1;  // after `first`
  AxisIds kept;            // the axes of the two that the output or another operand has
};

/// With up to four `operands`, the first step of the order with the fewest multiplications. With
/// more, the step that is cheapest by itself.
ContractionStep next_contraction(const Arranger& arranger, const Groups& operands,
                                 const AxisIds& output);

}  // namespace einloom::lowering
