// Where ggml's back ends hold an op's values in f16. docs/overflow.md has this as a table.
#pragma once

#include "inspect/headroom/peaks.h"
#include "inspect/referee/precision.h"

namespace einloom::inspect::headroom {

/// One place inside an op where a value must fit f16.
struct Hazard {
  enum class Kind : std::uint8_t { cast, operand, sums, block_sums };

  Kind kind = Kind::cast;
  /// As "source 1, cast to f16".
  std::string what;
  Peak peak;
  /// Those that do it, for at least some shapes and devices.
  std::vector<std::string> back_ends;
  /// The source that a scale would go on, or -1 if none helps.
  int source = -1;
  /// Where the inverse scale goes, as "the result".
  std::string undone_on = "the result";
  /// A change that takes f16 out of it on all those back ends, or empty if there is none.
  std::string wider;

  /// By what factor the values may grow before they overflow.
  double headroom() const { return largest_f16 / peak.in_order; }
  /// Magnitudes from 65520 on round to infinity.
  bool overflows() const { return peak.in_order >= 65520; }
};

/// Whether `hazards_of` could find any, which tells without the node's values.
bool may_use_f16(const capture::TensorRecord& node);

/// `is_mask` says that the result only serves as attention's mask, where -inf is at home. Throws
/// `Unfit` if the op's activations are not finite.
std::vector<Hazard> hazards_of(const Operation& operation, bool is_mask);

}  // namespace einloom::inspect::headroom
