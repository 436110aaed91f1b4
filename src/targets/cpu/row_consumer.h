// Work on the rows of a result, as soon as they are complete and while they are in the cache.
#pragma once

#include "targets/cpu/lookahead.h"

namespace einloom::cpu {

/// Rows count from the first that this thread computes.
class RowConsumer {
 public:
  virtual ~RowConsumer() = default;

  /// The rows from `begin` up to `end` are completed next.
  virtual void expect(std::int64_t begin, std::int64_t end, Lookahead& lookahead) = 0;
  /// All rows before `end` are complete.
  virtual void consume(std::int64_t end) = 0;
};

}  // namespace einloom::cpu
