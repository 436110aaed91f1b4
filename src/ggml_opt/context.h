// One optimizer: its graphs, and the order of accumulations and steps.
#pragma once

#include <list>
#include <random>

#include "ggml_opt/compiled_graph.h"

namespace einloom::ggml_opt {

class Context {
 public:
  /// Throws if the options make no sense.
  explicit Context(const ggml_opt_params& options);

  const Shared& shared() const { return shared_; }
  ggml_tensor* inputs() const { return inputs_; }
  ggml_tensor* outputs() const { return outputs_; }
  /// Of the latest graph. Null before a dynamic one is allocated.
  const Objective* objective() const;
  /// Null if it has none.
  ggml_tensor* accumulator(const ggml_tensor& node);

  void reset(bool optimizer);
  /// Names the next dynamic graph.
  void prepare(ggml_cgraph& graph, ggml_tensor* inputs, ggml_tensor& outputs);
  void allocate(bool backward);
  void evaluate(ggml_opt_result* result);

  std::mt19937 shuffler;  // ggml's generator and seed, so that the data come in the same order

 private:
  struct Known {
    std::string structure;
    std::size_t bytes;
    std::unique_ptr<CompiledGraph> compiled;
  };

  CompiledGraph& compiled() const { return *known_.front().compiled; }
  void take_graph(ggml_cgraph* order);
  void forget_least_recent();
  void clear_gradients();
  void check_same_parameters_in_period();
  void fetch_hyper_parameters();
  void end_batch(Task task, bool is_finite);
  void report_not_finite(Task task);

  Shared shared_;
  Parameters parameters_;
  ggml_tensor* inputs_;
  ggml_tensor* outputs_;
  ggml_cgraph* next_graph_ = nullptr;
  std::optional<Model> model_;
  std::list<Known> known_;         // the latest first
  std::size_t memory_limit_ = 0;   // for all of them
  std::optional<Task> allocated_;  // between `allocate` and `evaluate`

  std::int32_t batches_in_period_ = 0;
  std::vector<Parameter*> parameters_in_period_;
  bool has_gradients_ = false;     // from a finite loss, in this period
  bool has_ended_period_ = false;  // and the accumulators still show it
  bool has_warned_ = false;
};

}  // namespace einloom::ggml_opt

struct ggml_opt_context : einloom::ggml_opt::Context {
  using Context::Context;
};
