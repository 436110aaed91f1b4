#include "targets/cuda/local_rank.h"

#include <charconv>
#include <cstdlib>
#include <string_view>

#include "base/error.h"

namespace einloom::cuda {

// The device is opened before MPI starts, so only the environment can tell.
int local_rank() {
  // Open MPI, MPICH and Intel MPI, MVAPICH, and Cray's PALS. Slurm comes last, since all processes
  // of an `mpirun` within an allocation inherit one value of its variable.
  for (const char* name : {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
                           "MV2_COMM_WORLD_LOCAL_RANK", "PALS_LOCAL_RANKID", "SLURM_LOCALID"}) {
    const char* value = std::getenv(name);
    if (value == nullptr) continue;
    const std::string_view text = value;
    int rank = -1;
    const char* end = value + text.size();
    if (std::from_chars(value, end, rank).ptr != end || rank < 0)
      fail("{} is {:?}, which is no rank", name, text);
    return rank;
  }
  return 0;
}

}  // namespace einloom::cuda
