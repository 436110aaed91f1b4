#include "targets/cuda/launches.h"

#include "base/error.h"
#include "plan/loop.h"

namespace einloom::cuda {
namespace {

using ir::Op;
using Adder = void (*)(Launches&, const plan::Call&);

/// Null for the composites whose bodies fuse into loops that are as good as a kernel.
Adder adder_for(Op op) {
  switch (op) {
    case Op::matmul: return add_product;
    case Op::convolution:
    case Op::transposed_convolution:
    case Op::convolution_weight_gradient: return add_convolution;
    case Op::max_pool:
    case Op::max_pool_gradient:
    case Op::average_pool:
    case Op::average_pool_gradient: return add_pooling;
    case Op::attention:
    case Op::attention_gradient: return add_attention;
    case Op::expert_matmul: return add_expert_product;
    case Op::expert_weight_gradient: return add_expert_weight_gradient;
    case Op::recurrence: return add_recurrence;
    case Op::recurrence_gradient: return add_recurrence_gradient;
    case Op::gather: return add_gather;
    case Op::scatter: return add_scatter;
    case Op::argsort: return add_argsort;
    case Op::random: return add_random;
    case Op::dequantize: return add_dequantize;
    default: return nullptr;
  }
}

}  // namespace

bool has_launches(const ir::Graph& graph, const ir::Node& node, Gpu& gpu,
                  ComputePrecision precision) {
  const Adder adder = adder_for(node.op);
  if (adder == add_convolution) return supports_convolution(graph, node, gpu, precision);
  if (adder == add_attention) return supports_attention(graph, node);
  if (adder == add_recurrence || adder == add_recurrence_gradient)
    return supports_recurrence(graph, node);
  if (adder == add_pooling) return node.get<ir::Window>().input.size() <= 3;
  return adder != nullptr;
}

Launches::Launches(plan::Plan plan, Gpu& gpu, ComputePrecision precision)
    : plan_(std::move(plan)), gpu_(gpu), precision_(precision) {
  for (; step_ < plan_.steps.size(); ++step_) {
    const plan::Step& step = plan_.steps[step_];
    if (const plan::Loop* loop = step.loop()) {
      add_loop(*this, *loop);
      continue;
    }
    const auto& call = std::get<plan::Call>(step.work);
    ensure(adder_for(call.op) != nullptr, "the plan calls an op that has no kernel");
    try {
      adder_for(call.op)(*this, call);
    } catch (const Error& error) {
      if (step.origins.empty() || !step.origins.front()) throw;
      fail("{}: {}", to_text(*step.origins.front()), error.what());
    }
  }
}

plan::View Launches::temporary(DType dtype, const Shape& shape, const plan::Order& order) {
  plan_.buffers.push_back({.dtype = dtype, .elements = element_count(shape)});
  return plan::dense_view(static_cast<plan::BufferId>(plan_.buffers.size()) - 1, shape, order);
}

plan::View Launches::temporary(DType dtype, const Shape& shape) {
  return temporary(dtype, shape, plan::row_major_order(shape.size()));
}

void Launches::add(Launch launch) {
  if (const auto bytes = static_cast<std::int64_t>(launch.routine->workspace_bytes()); bytes > 0)
    launch.operands.push_back(writing(temporary(DType::u8, {bytes})));
  launch.step = step_;
  launches_.push_back(std::move(launch));
}

void Launches::copy(const plan::View& from, const plan::View& to) {
  plan::LoopBuilder loop(plan_, to.shape, plan::memory_order(to));
  loop.store(loop.load(from), to);
  add_loop(*this, loop.finish());
}

void Launches::sum(const plan::View& from, const plan::View& to) {
  plan::LoopBuilder loop(plan_, from.shape, plan::memory_order(from));
  loop.accumulate(loop.load(from), ir::Combine::sum, to);
  add_loop(*this, loop.finish());
}

plan::View Launches::copy_of(const plan::View& view, const plan::Order& order) {
  plan::View result = temporary(dtype(view), view.shape, order);
  copy(view, result);
  return result;
}

}  // namespace einloom::cuda
