// The progress of a run, on standard error if that is a terminal.
#pragma once

#include <einloom/trainer.h>

#include <chrono>

namespace einloom {

/// The bar lies on the line below the cursor, so a line that a callback prints does not run into
/// it.
class ProgressBar {
 public:
  /// `done` of the `total` steps were taken before a resume. The speed is in `unit` a second.
  ProgressBar(bool wanted, std::int64_t done, double total, const char* unit = "examples");
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  bool enabled() const { return enabled_; }
  /// Counts a step, and says whether it is time to draw again.
  bool advance(std::int64_t units);
  /// Allocates nothing.
  void draw(std::int64_t epoch, double loss);
  void clear();
  /// Prints a line that stays. Of many short epochs it prints one a second, and the last.
  void summarize(const EpochReport& report, bool last);

 private:
  using Clock = std::chrono::steady_clock;

  bool enabled_;
  bool visible_ = false;
  std::int64_t resumed_at_, done_;
  double total_;
  const char* unit_;
  std::int64_t units_ = 0;
  Clock::time_point started_ = Clock::now(), summarized_ = started_, drawn_;
};

}  // namespace einloom
