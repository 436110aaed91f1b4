// The time that a call of the notation takes to add its nodes to a trace: for a call that has not
// been made before, and for a repeated one.
#include <einloom/notation.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "ops/builder.h"

namespace einloom {
namespace {

constexpr int traces = 41;
constexpr int calls_per_trace = 200;

struct Workload {
  const char* operation;
  const char* text;
  std::vector<Type> inputs;
  std::vector<detail::Argument> sizes;
};

Type f32(Shape shape) { return {DType::f32, std::move(shape)}; }

// The median over traces of the mean time of a call, in microseconds. Nothing is kept between
// calls whose shapes differ, so growing one input by `growth` each time makes every call new.
double measure(const Workload& workload, std::int64_t growth) {
  std::vector<Type> types = workload.inputs;
  std::vector<double> times;
  for (int trace = 0; trace < traces; ++trace) {
    const auto builder = std::make_shared<Builder>();
    std::vector<std::vector<detail::Argument>> calls(calls_per_trace, workload.sizes);
    for (auto& arguments : calls) {
      types[0].shape[0] += growth;
      for (const Type& type : types) arguments.emplace_back(builder->argument(type));
    }
    const auto start = std::chrono::steady_clock::now();
    for (const auto& arguments : calls) {
      detail::call_notation(workload.operation, workload.text, arguments);
    }
    const std::chrono::duration<double, std::micro> spent =
        std::chrono::steady_clock::now() - start;
    times.push_back(spent.count() / calls_per_trace);
  }
  std::ranges::nth_element(times, times.begin() + traces / 2);
  return times[traces / 2];
}

void run() {
  const Workload workloads[] = {
      {"id",
       "c (h p) (w q) -> (h w) (p q c)",
       {f32({3, 224, 224})},
       {axis("p", 16), axis("q", 16)}},
      {"mean", "b [s...] c", {f32({8, 14, 14, 64})}},
      {"add", "b t d, d", {f32({8, 128, 768}), f32({768})}},
      {"dot", "b t [c], d [c] -> b t d", {f32({8, 128, 768}), f32({3072, 768})}},
      {"dot",
       "q b (h [d]), k b (h [d]) -> b h q k",
       {f32({128, 8, 768}), f32({128, 8, 768})},
       {axis("h", 12)}},
      {"get_at", "[v] d, b t -> b t d", {f32({32000, 768}), {DType::i32, {8, 128}}}},
      {"dot", "t i, r i, o r -> t o", {f32({128, 768}), f32({8, 768}), f32({768, 8})}},
  };
  fmt::print("| Call | New (µs) | Repeated (µs) |\n|---|--:|--:|\n");
  for (const Workload& workload : workloads) {
    const double first = measure(workload, 1);
    fmt::print("| {} `{}` | {:.1f} | {:.2f} |\n", workload.operation, workload.text, first,
               measure(workload, 0));
  }
}

}  // namespace
}  // namespace einloom

int main() { einloom::run(); }
