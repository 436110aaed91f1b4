// Where the temporaries of some launches lie, and which launches must wait for which.
#pragma once

#include "targets/cuda/launches.h"

namespace einloom::cuda {

struct Arena {
  std::vector<std::size_t> offsets;  // of each buffer that is a temporary; multiples of 256
  std::size_t bytes = 0;
};

Arena place_temporaries(const Launches& launches);

/// For each launch, the earlier ones that touch its memory, but for those that another of them
/// waits for already. All other launches may run at the same time.
std::vector<std::vector<int>> find_dependencies(const Launches& launches, const Arena& arena);

}  // namespace einloom::cuda
