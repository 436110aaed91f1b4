// Recording into a file from inside this process, for code that links libeinloom.
#pragma once

#include <string>

#include "capture/recorder/compute.h"

namespace einloom::capture {

class LocalCapture {
 public:
  /// Throws if the constructor would. Changes nothing.
  static void require_writable(const std::string& path);

  explicit LocalCapture(const std::string& path);

  /// For the next call of `record_steps` or `record_scheduled`.
  Job next_job(std::string entry, OriginOf origin_of = noted_origin);

  /// Completes the file. Throws if any of it could not be written.
  void finish();

 private:
  Session session_;
  std::int64_t graphs_ = 0;
};

}  // namespace einloom::capture
