// einloom-bench: the time of an AdamW step, as one JSON line in the form of torch_bench.py's.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "peak_memory.h"
#include "workloads.h"

namespace {

using Clock = std::chrono::steady_clock;

const std::map<std::string, einloom::ComputePrecision> precisions = {
    {"f32", einloom::ComputePrecision::f32},
    {"tf32", einloom::ComputePrecision::tf32},
    {"bf16", einloom::ComputePrecision::bf16}};

struct Options {
  std::string workload;
  std::string device = "cpu";
  std::string precision = "f32";
  int threads = 2;
  double seconds = 3;
  bool explain = false;
};

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double rounded(double value, double unit) { return std::round(value / unit) / (1 / unit); }

void run(const Options& options) {
  const einloom::Device device = einloom::Device::open(
      options.device, {.threads = options.threads, .precision = precisions.at(options.precision)});
  bench::Workload workload = bench::make_workload(options.workload, device);
  if (options.explain) {
    fmt::print("{}",
               workload.trainer.explain({workload.batches[0].inputs, workload.batches[0].labels}));
    return;
  }

  constexpr std::size_t warm_up_steps = 5;
  std::vector<double> times, losses;
  const auto step = [&] {
    const Clock::time_point start = Clock::now();
    const double loss = workload.step();
    times.push_back(milliseconds_since(start));
    if (losses.size() < 10) losses.push_back(rounded(loss, 1e-6));
  };
  while (times.size() < warm_up_steps) step();
  const Clock::time_point start = Clock::now();
  while (times.size() < 15 || milliseconds_since(start) < 1000 * options.seconds) step();

  const double first_step = times[0];
  times.erase(times.begin(), times.begin() + warm_up_steps);
  std::ranges::sort(times);
  const auto tenth = [&](std::size_t tenths) {
    return rounded(times[times.size() * tenths / 10], 1e-4);
  };
  nlohmann::ordered_json line = {{"workload", options.workload},
                                 {"impl", "einloom"},
                                 {"version", EINLOOM_VERSION},
                                 {"device", options.device},
                                 {"precision", options.precision},
                                 {"threads", options.threads},
                                 {"params", workload.parameters},
                                 {"steps", times.size()},
                                 {"median_ms", tenth(5)},
                                 {"p10_ms", tenth(1)},
                                 {"p90_ms", tenth(9)},
                                 {"first_step_ms", rounded(first_step, 0.1)},
                                 {"peak_rss_mb", rounded(bench::peak_memory_mb(), 0.1)},
                                 {"loss", losses}};
  if (device.peak_memory() > 0) {
    line["gpu"] = device.description();
    line["peak_gpu_mb"] = rounded(static_cast<double>(device.peak_memory()) / (1 << 20), 0.1);
  }
  fmt::println("{}", line.dump());
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app("Times a training step: forward, backward, AdamW and reading the loss.",
               "einloom-bench");
  app.option_defaults()->always_capture_default();
  app.add_option("workload", options.workload)
      ->required()
      ->check(CLI::IsMember(bench::workload_names()));
  app.add_option("--device", options.device, "One of those that `einloom devices` lists");
  app.add_option("--threads", options.threads, "With 0, one for each core");
  app.add_option("--seconds", options.seconds, "How long to measure")
      ->check(CLI::Range(0.0, 3600.0));
  app.add_option("--precision", options.precision, "Of products; only cuda has a choice")
      ->check(CLI::IsMember(precisions));
  app.add_flag("--explain", options.explain,
               "Print the step's graph and plan instead of timing it");
  try {
    app.parse(argc, argv);
    run(options);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const einloom::Error& error) {
    fmt::println(stderr, "einloom-bench: {}", error.what());
    return 2;
  }
}
