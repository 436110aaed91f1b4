// Recording into a file from inside this process, for code that links libeinloom.
#pragma once

#include <string>

#include "capture/collector/collector.h"
#include "capture/recorder/compute.h"

namespace einloom::capture {

class LocalCapture {
 public:
  explicit LocalCapture(const std::string& path);

  /// For the next call of `record_steps` or `record_scheduled`.
  Job next_job(std::string entry, OriginOf origin_of = noted_origin);

  /// Completes the file. Throws if any of it could not be written.
  void finish();

 private:
  Collector collector_;
  Session session_;
  std::int64_t graphs_ = 0;
};

}  // namespace einloom::capture
