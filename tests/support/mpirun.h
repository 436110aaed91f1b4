// Starting several processes on this machine.
#pragma once

#include <string>
#include <vector>

#ifdef EINLOOM_MPIEXEC
namespace einloom::testing {

/// The words before a command. The processes talk through shared memory alone.
inline std::vector<std::string> mpirun(int processes) {
  return {EINLOOM_MPIEXEC,
          "--allow-run-as-root",
          "--oversubscribe",
          "--bind-to",
          "none",
          "--mca",
          "pml",
          "ob1",
          "--mca",
          "btl",
          "self,sm",
          "-n",
          std::to_string(processes)};
}

}  // namespace einloom::testing
#endif
