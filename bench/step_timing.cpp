#include "step_timing.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "peak_memory.h"

namespace bench {

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double rounded(double value, double unit) { return std::round(value / unit) / (1 / unit); }

void time_steps(const std::function<double()>& step, double seconds, nlohmann::ordered_json& line) {
  constexpr std::size_t warm_up_steps = 5;
  std::vector<double> times, losses;
  const auto timed_step = [&] {
    const Clock::time_point start = Clock::now();
    const double loss = step();
    times.push_back(milliseconds_since(start));
    if (losses.size() < 10) losses.push_back(rounded(loss, 1e-6));
  };
  while (times.size() < warm_up_steps) timed_step();
  const Clock::time_point start = Clock::now();
  while (times.size() < 15 || milliseconds_since(start) < 1000 * seconds) timed_step();

  const double first_step = times[0];
  times.erase(times.begin(), times.begin() + warm_up_steps);
  std::ranges::sort(times);
  const auto tenth = [&](std::size_t tenths) {
    return rounded(times[times.size() * tenths / 10], 1e-4);
  };
  line["steps"] = times.size();
  line["median_ms"] = tenth(5);
  line["p10_ms"] = tenth(1);
  line["p90_ms"] = tenth(9);
  line["first_step_ms"] = rounded(first_step, 0.1);
  line["peak_rss_mb"] = rounded(peak_memory_mb(), 0.1);
  line["loss"] = losses;
}

}  // namespace bench
