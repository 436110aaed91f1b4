// The most memory that this process has had resident.
#pragma once

#include <cmath>
#include <fstream>
#include <string>

namespace bench {

/// Not getrusage, whose peak includes that of the process that started this one.
inline double peak_memory_mb() {
  std::ifstream status("/proc/self/status");
  double kilobytes = NAN;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kilobytes;
  }
  return kilobytes / 1024;
}

}  // namespace bench
