// Dividing a batch among processes, and joining what they measured.
#pragma once

#include <list>

#include "runtime/compiled.h"
#include "train/cluster/cluster.h"

namespace einloom {

class Shards {
 public:
  Shards(int rank, int count) : rank_(rank), count_(count) {}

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

/// The tally of a batch, from those of its shards. Throws unless their checks are the same.
detail::Tally join_shards(std::span<const Cluster::Share> shares);

}  // namespace einloom
