// Where the time of a plan goes.
#pragma once

#include <array>

#include "plan/plan.h"

namespace einloom::plan {

/// The seconds that each step took in the latest runs. It allocates only when made.
class Profile {
 public:
  explicit Profile(const Plan& plan) : seconds_(plan.steps.size()) {}

  /// Starts another run, in which no step has taken any time yet.
  void begin_run();
  void add(std::size_t step, double seconds) {
    seconds_[step][(runs_ - 1) % kept_runs] += static_cast<float>(seconds);
  }

  /// The plan's text with each step's median time, then their totals by kind of work and by group.
  /// Before the first run, only the plan's text.
  std::string to_text(const Plan& plan) const;

 private:
  static constexpr std::size_t kept_runs = 31;

  std::vector<double> medians() const;

  std::vector<std::array<float, kept_runs>> seconds_;
  std::size_t runs_ = 0;
};

}  // namespace einloom::plan
