// All graphs of one structure, as a trainer's programs over the tensors of the latest.
#pragma once

#include <deque>
#include <set>

#include "ggml_opt/binding.h"
#include "ggml_opt/model.h"
#include "ggml_opt/objective.h"
#include "ggml_opt/parameters.h"
#include "train/step/stepper.h"

namespace einloom::ggml_opt {

/// What the steps of one optimizer share.
struct Shared {
  ggml_opt_params options;
  ggml_backend_buffer_type_t memory;
  OwnedTensor loss_gradient;  // 1, unless the program scales its gradients through it
  std::optional<Device> device;
  ggml_opt_optimizer_params hyper_parameters{};  // of the optimizer step under way
  std::int64_t steps = 0;                        // of the optimizer, so far

  bool is_static() const { return options.ctx_compute != nullptr; }
  bool differentiates() const { return options.build_type != GGML_OPT_BUILD_TYPE_FORWARD; }
  bool optimizes() const { return options.build_type == GGML_OPT_BUILD_TYPE_OPT; }
  /// Whether there are accumulators, which is where ggml has them.
  bool accumulates() const {
    return differentiates() && !(optimizes() && is_static() && options.opt_period == 1);
  }
};

class CompiledGraph {
 public:
  CompiledGraph(Shared& shared, const Model& model, std::vector<Parameter*> parameters);
  CompiledGraph(const CompiledGraph&) = delete;
  CompiledGraph& operator=(const CompiledGraph&) = delete;

  const Objective& objective() const { return objective_; }
  const std::vector<Parameter*>& parameters() const { return parameters_; }
  Allocations& allocations() { return allocations_; }

  /// Takes a graph of this structure, which must last for as long as it is run.
  void bind(const Model& model);
  /// Compiles the task, unless that is done and no tensor has moved since.
  void prepare(Task task);
  /// Runs a prepared task. False if the loss is not finite, which leaves the parameters and the
  /// accumulators alone.
  bool run(Task task);
  /// Steps the optimizer with the accumulators, right after a `run` that added to them.
  void apply();
  /// Why the loss of the last `run` was not finite, in words.
  std::string diagnose(Task task);
  /// What was wrong with the last gradients under a finite loss, or an empty text.
  const std::string& gradient_flaw() const { return stepper_->gradient_flaw(); }

 private:
  bool notice_moves();
  void start_stepper();
  Loss trace(Trace& trace);
  Tensor declare(Builder& builder, Binding& binding);
  void store(Builder& builder, Binding& binding, const Tensor& value);
  void connect_slots();
  void copy_out(bool has_stepped) const;
  void log_compilation(Task task, const Compiled& compiled) const;

  Shared& shared_;
  const Model* model_ = nullptr;
  std::vector<Parameter*> parameters_;
  Objective objective_;
  Allocations allocations_;

  std::vector<Binding> graph_bindings_;  // the leaves, then the kept nodes
  Binding labels_, loss_gradient_, loss_, predictions_, correct_;
  std::deque<Binding> slots_;
  std::vector<Binding*> bindings_;  // those that a step may read or write
  std::optional<Stepper> stepper_;
  std::set<Task> compiled_;
};

}  // namespace einloom::ggml_opt
