// growth-bench weights|shapes COUNT: what saving many weights, or training on many shapes, costs.
#include <einloom/einloom.h>
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <filesystem>

#include "peak_memory.h"

namespace {

using namespace einloom;

double milliseconds_to_save(int count, const std::string& path) {
  Weights weights(Device::open("cpu"));
  for (int i = 0; i < count; ++i)
    weights.set(fmt::format("blk.{}.weight", i), Array(DType::f32, {16, 16}));
  const auto start = std::chrono::steady_clock::now();
  weights.save(path);
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  std::filesystem::remove(path);
  return time.count();
}

Loss perceptron(Trace& t, Tensor x) {
  for (int layer = 0; layer < 4; ++layer) {
    const Group group = t.group("layer", layer);
    x = gelu(layer_norm(linear(x, t.weight("weight", {32, 32}, init::he))));
  }
  return mean_loss(x * x);
}

void train_on_shapes(int count) {
  Trainer trainer(perceptron, Weights(Device::open("cpu")));
  for (int rows = 1; rows <= count; ++rows) trainer.step(Array(DType::f32, {rows, 32}));
}

}  // namespace

int main(int count, char** words) try {
  std::string what;
  int size = 0;
  CLI::App app("Prints a JSON line with the cost of COUNT weights or batch shapes.");
  app.add_option("WHAT", what)->required()->check(CLI::IsMember({"weights", "shapes"}));
  app.add_option("COUNT", size)->required();
  CLI11_PARSE(app, count, words);
  if (what == "weights") {
    const auto path = std::filesystem::temp_directory_path() / "einloom-growth-bench.gguf";
    fmt::println(R"({{"save_ms": {}}})", milliseconds_to_save(size, path));
  } else {
    train_on_shapes(size);
    fmt::println(R"({{"peak_rss_mb": {}}})", bench::peak_memory_mb());
  }
  return 0;
} catch (const std::exception& error) {
  fmt::println(stderr, "growth-bench: {}", error.what());
  return 2;
}
