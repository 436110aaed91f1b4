// Following a run: its speed, its progress on standard error, and the signals that end it.
#pragma once

#include <csignal>

#include "train/progress_bar.h"

namespace einloom::models {

/// While it lives, SIGINT, SIGTERM and SIGHUP ask the run to stop. A second SIGINT ends the
/// process.
class Monitor {
 public:
  Monitor(const Trainer& trainer, std::int64_t planned_steps, double tokens_per_row);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor();

  /// Sets the callbacks. The bar of `fit` itself counts rows, so this one takes its place.
  void attach(FitOptions& options);

  std::int64_t steps_seen() const { return std::ssize(speeds_); }
  /// The median, which the steps that compile or validate do not move.
  std::optional<double> tokens_per_second() const;

 private:
  using Clock = std::chrono::steady_clock;

  bool before_step();
  void after_step(const StepReport& report);
  void after_epoch(const EpochReport& report);

  const Trainer& trainer_;
  std::int64_t planned_steps_;
  double tokens_per_row_;
  std::optional<ProgressBar> bar_;
  std::vector<double> speeds_;
  Clock::time_point step_started_, told_;
  struct sigaction old_interrupt_{}, old_terminate_{}, old_hang_up_{};
};

}  // namespace einloom::models
