#include "export/shipped.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>

#include "base/dtype.h"
#include "storage/interchange.h"

namespace einloom::testing {

std::string ggml_prefix() {
  const char* chosen = std::getenv("EINLOOM_TEST_GGML");
  return chosen != nullptr ? chosen
                           : std::filesystem::path(EINLOOM_GGML_HEADERS).parent_path().string();
}

std::vector<std::string> ggml_device_names() {
  if (std::filesystem::exists(ggml_prefix() + "/lib/libggml-vulkan.so") &&
      Device::why_missing("ggml:Vulkan0").empty())
    return {"CPU", "Vulkan0"};
  return {"CPU"};
}

Device source_device() {
  return Device::open(Device::why_missing("cpu").empty() ? "cpu" : "reference");
}

ExportReport ship(const std::string& folder, const std::vector<ExportFunction>& functions,
                  const Weights& weights, ExportOptions options) {
  if (std::getenv("EINLOOM_TEST_GGML") != nullptr) options.ggml = ggml_prefix();
  return export_model(folder, functions, weights, options);
}

double relative_error(const Array& actual, const Array& expected) {
  const std::vector<double> a = actual.values(), b = expected.values();
  double difference = 0, norm = 0;
  for (std::size_t i = 0; i < b.size(); ++i) {
    difference += std::pow(a.at(i) - b[i], 2);
    norm += b[i] * b[i];
  }
  return std::sqrt(difference / norm);
}

std::size_t count_of(std::string_view text, std::string_view part) {
  std::size_t count = 0;
  for (auto at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1))
    ++count;
  return count;
}

Shipped::Shipped(const std::string& folder, const std::string& name)
    : model_(folder + "/" + name + ".gguf") {
  const std::string stem = folder + "/" + name, libraries = ggml_prefix() + "/lib";
  const Finished compiled = run_command(
      {"cc", "-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-isystem",
       ggml_prefix() + "/include", stem + ".c", stem + "-run.c", "-o", files_ / "run",
       "-L" + libraries, "-Wl,--disable-new-dtags,--allow-shlib-undefined,-rpath," + libraries,
       "-lggml", "-lggml-base", "-lm"});
  EXPECT_EQ(compiled.status, 0) << compiled.err;
}

std::string Shipped::input(const Array& values) {
  const Array stored = values.as(is_float(values.dtype()) ? DType::f32 : DType::i64);
  std::string path = files_ / ("in" + std::to_string(count_++) + ".npy");
  write_npy(path, {"", std::string(name_of(stored.dtype())), values.shape(),
                   [&] { return std::vector(stored.bytes().begin(), stored.bytes().end()); }});
  return path;
}

Finished Shipped::run(const std::vector<std::string>& steps, const std::string& device) const {
  std::vector<std::string> command = {files_ / "run", "--model",   model_, "--device",
                                      device,         "--threads", "1"};
  command.insert(command.end(), steps.begin(), steps.end());
  return run_command(command);
}

Array Shipped::call(const std::string& function, const std::vector<Array>& inputs,
                    const Array& like, const std::string& device) {
  std::vector<std::string> steps = {function};
  for (const Array& values : inputs) steps.push_back(input(values));
  steps.push_back(output());
  const Finished finished = run(steps, device);
  EXPECT_EQ(finished.status, 0) << finished.err;
  return read(steps.back(), like);
}

Array Shipped::read(const std::string& path, const Array& like) {
  Array values(like.dtype(), like.shape());
  const std::string file = read_file(path);
  std::string shape;
  for (const std::int64_t size : like.shape()) shape += std::to_string(size) + ",";
  if (file.find("(" + shape + ")") == std::string::npos) {
    ADD_FAILURE() << "the shape is not (" << shape << "): " << file.substr(0, 100);
    return values;
  }
  std::memcpy(values.bytes().data(), &file[file.size() - values.bytes().size()],
              values.bytes().size());
  return values;
}

}  // namespace einloom::testing
