// A plan as the GPU runs it: routines, and the memory that each reads and writes.
#pragma once

#include "plan/plan.h"
#include "targets/cuda/gpu.h"

namespace einloom::cuda {

struct Operand {
  plan::BufferId buffer = -1;
  std::int64_t offset = 0;  // in elements
  bool written = false;
};

inline Operand reading(const plan::Access& access) { return {access.buffer, access.offset, false}; }
inline Operand writing(const plan::Access& access) { return {access.buffer, access.offset, true}; }

struct Launch {
  std::string label;
  Routine* routine = nullptr;
  std::vector<Operand> operands;
  bool uses_dnn = false;  // such launches share cuDNN's handle, so they must not overlap
  int step = 0;           // of the plan
};

/// Turns the steps of a plan into launches. What these need besides become more of its buffers.
class Launches {
 public:
  Launches(plan::Plan plan, Gpu& gpu, ComputePrecision precision);

  const plan::Plan& plan() const { return plan_; }
  const std::vector<Launch>& all() const { return launches_; }

  // The rest is for the functions below.

  Gpu& gpu() const { return gpu_; }
  ComputePrecision precision() const { return precision_; }
  const plan::Buffer& buffer(const plan::Access& access) const {
    return plan_.buffers[access.buffer];
  }
  DType dtype(const plan::Access& access) const { return buffer(access).dtype; }

  plan::View temporary(DType dtype, const Shape& shape, const plan::Order& order);
  plan::View temporary(DType dtype, const Shape& shape);
  /// Adds the routine's workspace to its operands.
  void add(Launch launch);
  void copy(const plan::View& from, const plan::View& to);
  /// Sums f32 over the axes on which `to` has size 1.
  void sum(const plan::View& from, const plan::View& to);
  /// A dense temporary with the same elements.
  plan::View copy_of(const plan::View& view, const plan::Order& order);

 private:
  plan::Plan plan_;
  Gpu& gpu_;
  ComputePrecision precision_;
  std::vector<Launch> launches_;
  int step_ = 0;
};

/// Whether the node, which is a composite, has launches of its own.
bool has_launches(const ir::Graph& graph, const ir::Node& node, Gpu& gpu,
                  ComputePrecision precision);

// Each adds the launches of one kind of step.
void add_loop(Launches& launches, plan::Loop loop);
void add_product(Launches& launches, const plan::Call& call);
void add_convolution(Launches& launches, const plan::Call& call);
void add_pooling(Launches& launches, const plan::Call& call);
void add_attention(Launches& launches, const plan::Call& call);
void add_expert_product(Launches& launches, const plan::Call& call);
void add_expert_weight_gradient(Launches& launches, const plan::Call& call);
void add_recurrence(Launches& launches, const plan::Call& call);
void add_recurrence_gradient(Launches& launches, const plan::Call& call);
void add_gather(Launches& launches, const plan::Call& call);
void add_scatter(Launches& launches, const plan::Call& call);
void add_argsort(Launches& launches, const plan::Call& call);
void add_random(Launches& launches, const plan::Call& call);
void add_dequantize(Launches& launches, const plan::Call& call);

/// Sorts the rows of the matrix `values`. `result` gets the keys if it is i64, else the positions.
void add_sort(Launches& launches, const plan::View& values, ir::SortOrder order,
              const plan::View& result);

bool supports_recurrence(const ir::Graph& graph, const ir::Node& node);
bool supports_convolution(const ir::Graph& graph, const ir::Node& node, Gpu& gpu,
                          ComputePrecision precision);
bool supports_attention(const ir::Graph& graph, const ir::Node& node);

}  // namespace einloom::cuda
