// How long `einloom view` takes on 10,000 nodes, and how long Chromium takes to show the page.
// Usage: page-bench FOLDER, which gets the captures, the pages and screenshots of them.
#include <fmt/format.h>
#include <ggml-cpp.h>

#include <algorithm>
#include <chrono>
#include <filesystem>

#include "base/random.h"
#include "capture/local_capture.h"
#include "inspect/page/subprocess.h"

namespace {

namespace fs = std::filesystem;
using namespace einloom;

constexpr int node_count = 10'000, width = 64, layer_nodes = 40;

/// Random ops on recent results. With `has_layers` they repeat, and are named as llama.cpp's are.
ggml_cgraph* build_graph(ggml_context* context, bool has_layers) {
  ggml_cgraph* graph = ggml_new_graph_custom(context, 2 * node_count, false);
  ggml_tensor* weights = ggml_new_tensor_2d(context, GGML_TYPE_F32, width, width);
  for (int i = 0; i < width * width; ++i)
    static_cast<float*>(weights->data)[i] = (random_uniform(1, i) - 0.5) / 2;
  std::vector<ggml_tensor*> results(8, weights);
  for (int node = 0; node < node_count; ++node) {
    const std::uint64_t choice = random_bits(2, has_layers ? node % layer_nodes : node);
    ggml_tensor *last = results.back(), *earlier = results.end()[-2 - std::int64_t(choice / 4 % 6)];
    results.push_back(choice % 4 == 0   ? ggml_mul_mat(context, weights, last)
                      : choice % 4 == 1 ? ggml_add(context, last, earlier)
                      : choice % 4 == 2 ? ggml_tanh(context, last)
                                        : ggml_rms_norm(context, last, 1e-5));
    if (has_layers) ggml_format_name(results.back(), "step-%d", node / layer_nodes);
    ggml_build_forward_expand(graph, results.back());
  }
  return graph;
}

void record(const std::string& path, bool has_layers) {
  const ggml_context_ptr context(ggml_init({.mem_size = 256 << 20}));
  const ggml_backend_ptr cpu(ggml_backend_init_by_name("CPU", nullptr));
  capture::LocalCapture file(path);
  capture::record_steps(
      file.next_job("ggml_backend_graph_compute"),
      capture::nodes_of(build_graph(context.get(), has_layers)), cpu.get(),
      [&](ggml_cgraph* step) { return ggml_backend_graph_compute(cpu.get(), step); });
  file.finish();
}

double seconds_of(const std::vector<std::string>& command) {
  const auto start = std::chrono::steady_clock::now();
  inspect::page::run_program(command, "");
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// From the browser's start to its exit after a screenshot: the median of three.
double seconds_to_show(const std::string& address, const std::string& stem) {
  std::array<double, 3> seconds{};
  for (double& run : seconds) {
    run = seconds_of({"chromium", "--headless", "--no-sandbox", "--disable-gpu",
                      "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND",
                      "--user-data-dir=" + stem + ".profile", "--window-size=1400,900",
                      "--screenshot=" + stem + ".png", address});
  }
  std::ranges::sort(seconds);
  return seconds[1];
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    fmt::println(stderr, "usage: page-bench FOLDER");
    return 2;
  }
  const fs::path folder = fs::absolute(argv[1]);
  fs::create_directories(folder);
  const std::string command = fs::canonical("/proc/self/exe").replace_filename("einloom");
  fmt::println("empty page: shown in {:.2f} s", seconds_to_show("about:blank", folder / "empty"));
  for (const bool has_layers : {true, false}) {
    const char* name = has_layers ? "layers" : "flat";
    const std::string stem = folder / name, page = stem + ".html";
    record(stem + ".einloom", has_layers);
    const double writing = seconds_of({command, "view", stem + ".einloom", "-o", page});
    fmt::println("{}: {:.1f} MB written in {:.1f} s, shown at node 5000 in {:.2f} s", name,
                 fs::file_size(page) / 1e6, writing,
                 seconds_to_show("file://" + page + "#0/5000", stem));
  }
}
