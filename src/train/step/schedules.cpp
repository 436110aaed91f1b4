#include <einloom/optimizer.h>

#include <cmath>
#include <numbers>

#include "base/error.h"

namespace einloom {

Schedule warm_up(double peak, WholeNumber steps) {
  if (steps < 0) fail("warm_up: steps is {}, but cannot be negative", steps);
  return [=](std::int64_t step) {
    return step < steps ? peak * static_cast<double>(step + 1) / static_cast<double>(steps) : peak;
  };
}

Schedule cosine_decay(double peak, const CosineOptions& options) {
  if (options.steps < 1 || options.warm_up < 0 || options.warm_up > options.steps) {
    fail(
        "cosine_decay: steps is {} and warm_up is {}. steps is the length of the whole schedule, "
        "so it must be at least 1, and warm_up from 0 to steps",
        options.steps, options.warm_up);
  }
  return [=, rising = warm_up(peak, options.warm_up)](std::int64_t step) {
    if (step < options.warm_up) return rising(step);
    if (step >= options.steps) return options.floor;
    const double done = static_cast<double>(step - options.warm_up) /
                        static_cast<double>(options.steps - options.warm_up);
    return std::lerp(options.floor, peak, (1 + std::cos(std::numbers::pi * done)) / 2);
  };
}

}  // namespace einloom
