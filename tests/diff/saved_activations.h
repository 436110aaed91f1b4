// Activations as PyTorch would save them, taken from tensors that ggml computed.
#pragma once

#include <fmt/format.h>
#include <ggml.h>

#include <functional>

#include "base/shape.h"
#include "storage/interchange.h"

namespace einloom::testing {

class SavedActivations {
 public:
  /// Element i of the activation is `factor` times element `source(i)` of `tensor`.
  void save(std::string_view name, const ggml_tensor* tensor, Shape shape, float factor = 1,
            const std::function<int(int)>& source = std::identity()) {
    std::vector<float> values(element_count(shape));
    for (int i = 0; i < std::ssize(values); ++i) {
      values[i] = factor * ggml_get_data_f32(tensor)[source(i)];
    }
    saved_.push_back(
        {fmt::format("{}:{}", 9 + saved_.size(), name), "f32", std::move(shape), [values] {
           const std::span bytes = std::as_bytes(std::span(values));
           return std::vector(bytes.begin(), bytes.end());
         }});
  }

  void save(std::string_view name, const ggml_tensor* tensor) {
    save(name, tensor, {tensor->ne[3], tensor->ne[2], tensor->ne[1], tensor->ne[0]});
  }

  /// Backwards, so that only the numbers in their names give the order. Returns `path`.
  std::string write(const std::string& path) const {
    write_safetensors(path, std::vector(saved_.rbegin(), saved_.rend()));
    return path;
  }

 private:
  std::vector<ExportedTensor> saved_;
};

}  // namespace einloom::testing
