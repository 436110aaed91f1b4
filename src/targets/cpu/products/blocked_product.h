// A product of any size on one thread, in blocks that fit the cache.
#pragma once

#include "targets/cpu/products/panel.h"
#include "targets/cpu/row_consumer.h"

namespace einloom::cpu {

/// `result[rows columns] = a[rows depth] b[depth columns]`. The result's rows are contiguous, and
/// the rows or the columns of each operand.
struct ProductOperands {
  ConstMatrix a, b;
  Matrix result;
  std::int64_t rows = 0, columns = 0, depth = 0;
};

/// The floats that `multiply_in_blocks` works in, for a product of at most these sizes.
std::int64_t blocked_scratch(std::int64_t columns, std::int64_t depth);

/// `scratch` starts on a cache line. `consumer` may be null.
void multiply_in_blocks(const ProductOperands& operands, float* scratch, RowConsumer* consumer);

}  // namespace einloom::cpu
