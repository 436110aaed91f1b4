// A program's place among the processes that `mpirun` started. docs/several-machines.md is the
// guide.
#pragma once

#pragma GCC visibility push(default)
namespace einloom {

/// This process's number, from 0. Without `mpirun` it is 0.
int process_rank();
/// How many processes run this program. Without `mpirun` it is 1.
int process_count();

}  // namespace einloom
#pragma GCC visibility pop
