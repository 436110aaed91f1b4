// Following a run: its speed, its progress on standard error, and the signals that end it.
#pragma once

#include <csignal>

#include "models/finetune/finetune.h"
#include "train/run/progress_bar.h"

namespace einloom::models {

/// While it lives, SIGINT, SIGTERM and SIGHUP ask the run to stop. A second SIGINT ends the
/// process.
class Monitor {
 public:
  /// `done` steps were taken before a resume.
  Monitor(std::int64_t done, std::int64_t planned_steps, bool has_preferences);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor();

  static bool is_asked_to_stop();
  void begin_step() { step_started_ = Clock::now(); }
  void end_step(std::int64_t step, std::int64_t epoch, double loss, std::int64_t tokens);
  /// A line that stays. `ended_epoch` is 0 within an epoch. `training` is of the epoch so far,
  /// or `since` a later step unless that is 0.
  void summarize(std::int64_t step, std::int64_t ended_epoch, const Results& training,
                 std::int64_t since, const Results& validation);

  /// The median, which the steps that compile or validate do not move.
  std::optional<double> tokens_per_second() const;

 private:
  using Clock = std::chrono::steady_clock;

  std::int64_t planned_steps_;
  bool has_preferences_;
  ProgressBar bar_;
  std::vector<double> speeds_;
  Clock::time_point step_started_, told_;
  struct sigaction old_interrupt_{}, old_terminate_{}, old_hang_up_{};
};

/// As "perplexity 1.5", or for preferences their loss and accuracy.
std::string describe(const Score& score, bool has_preferences);

}  // namespace einloom::models
