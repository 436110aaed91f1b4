// Running a program with the recorder preloaded, or serving one that has it linked in.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

#include "capture/collector/collector.h"

namespace einloom::capture {

struct LaunchOptions {
  CollectorOptions collector;
  /// The path of libeinloom-record.so.
  std::string recorder;
  std::int64_t first_graph = 0;
  std::int64_t last_graph = std::numeric_limits<std::int64_t>::max();
};

struct Launched {
  Collected collected;
  /// As a shell gives it: 128 plus the number of a signal that killed the program.
  int exit_status = 0;
  std::string ending;
};

/// Runs `options.collector.command` on this process's streams, and passes signals on to it.
Launched launch(const LaunchOptions& options);

/// Stores what the one recorder at the other end of `socket` sends, until it hangs up.
Collected collect(int socket, const CollectorOptions& options);

}  // namespace einloom::capture
