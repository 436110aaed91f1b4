// Dividing a batch among processes, and joining what they measured.
#pragma once

#include <list>

#include "runtime/compiled.h"
#include "train/cluster/cluster.h"

namespace einloom {

/// Some neighbouring rows of a batch.
struct RowRange {
  std::int64_t first = 0, count = 0;
};

class Shards {
 public:
  Shards(int rank, int count) : rank_(rank), count_(count) {}

  /// This process's among `all`, which may be none.
  RowRange own_rows(std::int64_t all) const;
  /// Whether a batch has too few rows for this process to get one.
  bool is_idle(InputArrays batch) const;
  /// This process's rows of each array that has a row for each example, and the other arrays
  /// whole. An idle process gets the first row. The arrays last until the next call.
  InputArrays own(InputArrays batch);

 private:
  struct Layout {
    std::vector<Type> whole;
    std::vector<Array> pieces;
  };

  std::vector<Array>& pieces_for(InputArrays batch, std::int64_t rows);

  int rank_, count_;
  std::list<Layout> layouts_;
  std::vector<const Array*> addresses_;
};

/// Tells batches apart.
std::uint64_t checksum_of(InputArrays batch);

/// Throws unless the checks of all processes are the same.
void require_same_batch(std::span<const Cluster::Share> shares);

/// The tally of a batch, from those of its shards. Throws unless their checks are the same.
detail::Tally join_shards(std::span<const Cluster::Share> shares);

}  // namespace einloom
