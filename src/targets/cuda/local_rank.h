// Which card of a machine each process of a job takes.
#pragma once

namespace einloom::cuda {

/// The number of this process among those that its launcher started on this machine, or else 0.
int local_rank();

}  // namespace einloom::cuda
