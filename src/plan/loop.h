// Building and merging loops.
#pragma once

#include <functional>

#include "plan/plan.h"

namespace einloom::plan {

/// Writes a loop over views of one shape, which it visits in a given order of the axes.
class LoopBuilder {
 public:
  LoopBuilder(const Plan& plan, const Shape& shape, Order order);

  /// Each returns the number of its instruction.
  int load(const View& view);
  int add(Instruction instruction);
  /// `view` may have size 1 on the axes that were reduced.
  void store(int value, const View& view);
  void accumulate(int value, ir::Combine combine, const View& view);

  Loop finish(std::int64_t row_length = 1);

 private:
  Instruction accessing(Instruction::Kind kind, const View& view) const;

  const Plan& plan_;
  Order order_;
  Loop loop_;
};

/// One loop that does the work of both, in which `consumer` takes what `producer` stores straight
/// from its instructions. Gives nothing unless both can walk one domain, and `consumer` reads at
/// each point only what `producer` wrote there.
std::optional<Loop> merged(const Loop& producer, const Loop& consumer);

/// Drops the stores for which `is_dead` holds, and then all that no store needs.
void remove_stores(Loop& loop, const std::function<bool(const Instruction&)>& is_dead);

/// If one bool in memory decides for every write whether it changes anything, as when a step with a
/// loss that is not finite is called off: gives its place, and leaves what to do if it is true.
std::optional<Access> take_guard(Loop& loop, std::span<const Buffer> buffers);

}  // namespace einloom::plan
