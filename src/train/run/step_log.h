// The CSV file of a run, with a row for each step.
#pragma once

#include <einloom/trainer.h>

#include <chrono>

namespace einloom {

class StepLog {
 public:
  /// Throws if there is a file that is no such log. With an empty path, nothing is logged.
  explicit StepLog(std::string path);
  StepLog(const StepLog&) = delete;
  StepLog& operator=(const StepLog&) = delete;
  ~StepLog();

  /// Drops the rows of later steps, which a killed run wrote after its last checkpoint.
  void continue_after(std::int64_t step);
  /// The row is in the file when it returns. Allocates nothing.
  void add(const StepReport& report, std::int64_t examples, const Results& validation);

 private:
  void append(std::string_view text);

  std::string path_;
  int descriptor_ = -1;
  std::chrono::steady_clock::time_point previous_;
};

}  // namespace einloom
