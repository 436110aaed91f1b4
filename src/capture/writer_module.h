// The way into libeinloom-writer.so, so that a program loads SQLite, zstd and elfutils only when it
// records.
#pragma once

#include <memory>
#include <string>

#include "capture/recorder/protocol.h"

namespace einloom::capture {

/// Writes what it is sent to a capture.
class FileSink : public Sink {
 public:
  /// Completes the file. Throws if any of it could not be written.
  virtual void finish(std::int64_t graphs_seen) = 0;
};

}  // namespace einloom::capture

#pragma GCC visibility push(default)
extern "C" {

/// As `require_writable` in writer.h.
void einloom_require_writable(const std::string& path);

void einloom_open_file_sink(const std::string& path,
                            std::unique_ptr<einloom::capture::FileSink>& sink);
}
#pragma GCC visibility pop
