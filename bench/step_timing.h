// Timing a training step, in the way and the form of torch_bench.py.
#pragma once

#include <chrono>
#include <functional>
#include <nlohmann/json_fwd.hpp>

namespace bench {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start);
/// To the nearest multiple of `unit`.
double rounded(double value, double unit);

/// Calls `step`, which returns the loss, for about `seconds` after a warm-up. Adds the times, the
/// peak memory and the first losses to `line`.
void time_steps(const std::function<double()>& step, double seconds, nlohmann::ordered_json& line);

}  // namespace bench
