// What a program around ggml-opt sets up: back ends, contexts, tensors and an optimizer.
#pragma once

#include <ggml-cpp.h>
#include <ggml-opt.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "support/devices.h"

namespace einloom::testing {

using Floats = std::vector<float>;
using Sizes = std::vector<std::int64_t>;
using DatasetPtr = std::unique_ptr<ggml_opt_dataset, decltype(&ggml_opt_dataset_free)>;
using OptimizerPtr = std::unique_ptr<ggml_opt_context, decltype(&ggml_opt_free)>;

Floats get(const ggml_tensor* tensor);
void set(ggml_tensor* tensor, const Floats& values);
ggml_context_ptr make_context(std::size_t tensors = 256);
/// f32 rows of `width` and `label_width`.
DatasetPtr make_dataset(const Floats& data, std::int64_t width = 1, const Floats& labels = {},
                        std::int64_t label_width = 1, std::int64_t shard = 1);
/// With these, AdamW moves a weight by exactly 1 and SGD by exactly its gradient.
ggml_opt_optimizer_params unit_steps(void* = nullptr);

/// What a result says.
struct Summary {
  std::int64_t count;
  double loss, loss_uncertainty, accuracy, accuracy_uncertainty;
};

class Result {
 public:
  Result() = default;
  Result(const Result&) = delete;
  Result& operator=(const Result&) = delete;
  ~Result() { ggml_opt_result_free(result_); }

  operator ggml_opt_result_t() const { return result_; }
  Summary summary() const;

 private:
  ggml_opt_result_t result_ = ggml_opt_result_init();
};

class OptProgram {
 public:
  /// `lead` names the ggml device that is first in the scheduler.
  explicit OptProgram(const std::string& lead);

  ggml_backend_sched_t scheduler() const { return scheduler_.get(); }
  ggml_backend_t cpu() const { return backends_.back().get(); }
  /// For the nodes of a static graph.
  ggml_context* compute() const { return compute_.get(); }

  /// In a buffer of its own on the lead. Without values, zeros.
  ggml_tensor* tensor(const Sizes& sizes, const Floats& values = {},
                      ggml_type type = GGML_TYPE_F32);
  ggml_tensor* parameter(const Sizes& sizes, const Floats& values);

  /// Starts an optimizer with `options`, on a static graph or else for dynamic ones.
  ggml_opt_context_t start(ggml_tensor* inputs = nullptr, ggml_tensor* outputs = nullptr);
  /// Runs the static graph once, and returns the loss.
  float run(bool backward = true, ggml_opt_result_t result = nullptr) const;
  /// Allocates a dynamic graph, whose nodes are in `context`.
  void allocate(ggml_context* context, ggml_tensor* inputs, ggml_tensor* outputs,
                bool backward = true) const;

  /// The sum as the loss, and SGD with `unit_steps`.
  ggml_opt_params options;

 private:
  std::vector<ggml_backend_ptr> backends_;
  ggml_backend_sched_ptr scheduler_;
  ggml_context_ptr lasting_ = make_context(), compute_ = make_context(8192);
  std::vector<ggml_backend_buffer_ptr> buffers_;
  OptimizerPtr optimizer_{nullptr, ggml_opt_free};
};

/// While it lives, it collects ggml's log, and the drop-in logs what it compiles.
class Log {
 public:
  Log();
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log();

  const std::string& text() const { return text_; }
  int count(std::string_view part) const;

 private:
  std::string text_;
};

/// The names of ggml's devices, accelerators included.
std::vector<std::string> lead_names();

/// A fixture whose tests run once with each device in the lead. Instantiate it with
/// `ON_EVERY_LEAD`.
class LeadTest : public ::testing::TestWithParam<std::string> {
 protected:
  OptProgram program{GetParam()};
};

}  // namespace einloom::testing

#define ON_EVERY_LEAD(Suite)                                                             \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(einloom::testing::lead_names()), \
                           einloom::testing::device_test_name)
