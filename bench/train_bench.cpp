// einloom-bench: the time of an AdamW step, as one JSON line in the form of torch_bench.py's.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "peak_memory.h"
#include "port_workloads.h"
#include "step_timing.h"
#include "workloads.h"

namespace {

const std::map<std::string, einloom::ComputePrecision> precisions = {
    {"f32", einloom::ComputePrecision::f32},
    {"tf32", einloom::ComputePrecision::tf32},
    {"bf16", einloom::ComputePrecision::bf16},
    {"native", einloom::ComputePrecision::native}};

struct Options {
  std::string workload;
  std::string device = "cpu";
  std::string precision = "f32";
  int threads = 2;
  double seconds = 3;
  bench::Scale scale;
  std::int64_t epoch = 0;
  bool explain = false;
  bool profile = false;
  bool compile_only = false;
};

/// The workload's batches, over and over.
einloom::Dataset dataset_of(const bench::Workload& workload, std::int64_t batches) {
  std::vector<einloom::Array> arrays;
  for (const auto member : {&bench::Batch::inputs, &bench::Batch::labels}) {
    const einloom::Array& first = workload.batches[0].*member;
    einloom::Shape shape = first.shape();
    shape[0] *= batches;
    auto to = arrays.emplace_back(first.dtype(), shape).bytes().begin();
    for (std::int64_t i = 0; i < batches; ++i)
      to = std::ranges::copy((workload.batches[i % workload.batches.size()].*member).bytes(), to)
               .out;
  }
  return einloom::Dataset(std::move(arrays));
}

void time_epoch(bench::Workload& workload, std::int64_t batches, nlohmann::ordered_json& line) {
  const einloom::Dataset data = dataset_of(workload, batches);
  const bench::Clock::time_point start = bench::Clock::now();
  workload.trainer.fit(data, {.batch = data.size() / batches, .progress = false});
  line["epoch_ms"] = bench::rounded(bench::milliseconds_since(start), 0.1);
  line["peak_rss_mb"] = bench::rounded(bench::peak_memory_mb(), 0.1);
}

void run(const Options& options) {
  const einloom::Device device = einloom::Device::open(
      options.device, {.threads = options.threads, .precision = precisions.at(options.precision)});
  const bool is_port = std::ranges::count(bench::port_names(), options.workload) > 0;
  const auto make = is_port ? bench::make_port_workload : bench::make_workload;
  bench::Workload workload = make(options.workload, device, options.scale);
  const std::vector batch = {workload.batches[0].inputs, workload.batches[0].labels};
  if (options.explain) return fmt::print("{}", workload.trainer.explain(batch));

  nlohmann::ordered_json line = {{"workload", options.workload},   {"impl", "einloom"},
                                 {"version", EINLOOM_VERSION},     {"device", options.device},
                                 {"precision", options.precision}, {"threads", options.threads},
                                 {"params", workload.parameters}};
  if (options.compile_only) {
    const bench::Clock::time_point start = bench::Clock::now();
    workload.trainer.explain(batch);
    line["compile_ms"] = bench::rounded(bench::milliseconds_since(start), 0.1);
  } else if (options.epoch > 0) {
    time_epoch(workload, options.epoch, line);
  } else {
    bench::time_steps([&] { return workload.step(); }, options.seconds, line);
  }
  if (device.peak_memory() > 0) {
    line["gpu"] = device.description();
    line["peak_gpu_mb"] =
        bench::rounded(static_cast<double>(device.peak_memory()) / (1 << 20), 0.1);
  }
  if (options.profile) {
    const std::string text = workload.trainer.explain(batch);
    fmt::println("{}", text.substr(text.find("\non ") + 1));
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
      ->check(CLI::IsMember(bench::workload_names()) | CLI::IsMember(bench::port_names()));
  app.add_option("--device", options.device, "One of those that `einloom devices` lists");
  app.add_option("--threads", options.threads, "With 0, one for each core");
  app.add_option("--seconds", options.seconds, "How long to measure")
      ->check(CLI::Range(0.0, 3600.0));
  app.add_option("--precision", options.precision,
                 "Of products: tf32 or bf16 on cuda, native on cpu")
      ->check(CLI::IsMember(precisions));
  app.add_flag("--explain", options.explain,
               "Print the step's graph and plan instead of timing it");
  app.add_flag("--profile", options.profile,
               "Also print each kernel's time on cpu, with its groups and call sites");
  app.add_flag("--compile-only", options.compile_only, "Time tracing and compiling instead");
  app.add_option("--times-layers", options.scale.layers, "A factor on a transformer's layers")
      ->check(CLI::Range(1, 100));
  app.add_option("--times-batch", options.scale.batch, "A factor on the batch")
      ->check(CLI::Range(1, 100));
  app.add_option("--epoch", options.epoch, "Time `fit` on a dataset of this many batches instead")
      ->check(CLI::Range(0, 100'000));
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
