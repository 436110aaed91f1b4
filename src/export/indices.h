// Keeping indices in range, since ggml aborts on one that is not. An index that is an argument plus
// known numbers, as a token or a position, is checked by the C before the graph runs, and ggml's
// own op then takes it. Any other gets guarded nodes, and a result that tells whether it was in
// range.
#pragma once

#include "ops/builder.h"

namespace einloom::exporting {

/// What the C requires of every element of an i32 argument.
struct ArgumentRange {
  int argument = 0;
  std::int64_t lowest = 0, highest = 0;
  /// At least `highest`, but not less for a longer sequence.
  std::int64_t ceiling = 0;
  /// The op that needs it, or null if it only lets ggml compute with the integers in f32.
  OriginPtr origin;
};

struct IndexChecks {
  std::vector<ArgumentRange> ranges;
  /// For each of the last outputs, which count the indices that were out of range there.
  std::vector<OriginPtr> counted_sites;
};

/// For an open trace. Appends the counts to `outputs`. Throws if an index is surely out of range.
IndexChecks trace_index_checks(Builder& builder, std::vector<Tensor>& outputs);

/// For each node, whether it is a gather or a scatter whose indices are surely in range, and
/// distinct if it writes.
std::vector<bool> nodes_with_safe_indices(const ir::Graph& graph,
                                          std::span<const ArgumentRange> ranges);

}  // namespace einloom::exporting
