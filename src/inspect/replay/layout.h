// Where the tensors of an excerpt lie when they share memory as they did in the program.
#pragma once

#include "inspect/replay/excerpt.h"

namespace einloom::inspect {

/// A tensor that owns its memory, inside a block that others share.
struct Placement {
  int tensor = 0;
  int block = 0;
  std::int64_t offset = 0;
};

/// The tensors that are not listed get memory of their own.
struct MemoryLayout {
  std::vector<Placement> placements;
  std::vector<std::int64_t> block_sizes;
};

/// The recorded places in each buffer that the nodes write, without the unused stretches, and moved
/// up to the alignment that the back end `device` may need. Tensors that began at one address still
/// do, and those that were apart still are.
MemoryLayout recorded_layout(const Excerpt& excerpt, std::string_view device);

/// The result of a node, and the owner of other memory that it was put on.
struct Overlap {
  int node = 0;
  int covered = 0;
};

/// Those of the recorded layout, by node.
std::vector<Overlap> find_overlaps(const Excerpt& excerpt);

/// With memory of its own for each tensor but the two.
Excerpt with_only(Excerpt excerpt, Overlap overlap);

}  // namespace einloom::inspect
