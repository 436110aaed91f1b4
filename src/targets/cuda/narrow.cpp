#include <algorithm>
#include <map>

#include "plan/loop.h"
#include "plan/stages.h"
#include "targets/cuda/planning.h"

namespace einloom::cuda {
namespace {

using ir::Op;
using plan::BufferId;
using plan::Step;

/// The views of a step that must be bf16. Attention's bias and logsumexp stay f32.
std::vector<plan::View*> narrow_views(Step& step, bool results) {
  auto* call = std::get_if<plan::Call>(&step.work);
  if (call == nullptr) return {};
  std::vector<int> positions;
  switch (call->op) {
    case Op::matmul:
    case Op::convolution:
    case Op::transposed_convolution:
    case Op::convolution_weight_gradient:
      positions = results ? std::vector{0} : std::vector{0, 1};
      break;
    case Op::expert_matmul:
      if (!results) positions = {1};  // the experts, whose decoded copy is the largest temporary
      break;
    case Op::attention: positions = results ? std::vector{0} : std::vector{0, 1, 2}; break;
    case Op::attention_gradient:
      positions = results ? std::vector{0, 1, 2} : std::vector{0, 2, 3, 4, 5};
      break;
    default: break;
  }
  std::vector<plan::View*> views;
  views.reserve(positions.size());
  for (int position : positions)
    views.push_back(&(results ? call->results : call->inputs)[position]);
  return views;
}

class Narrowing {
 public:
  explicit Narrowing(plan::Plan& plan)
      : plan_(plan), usage_(plan), wide_reads_(plan.buffers.size()), is_bias_(plan.buffers.size()) {
    for (Step& step : plan.steps) {
      for (BufferId buffer : step.reads()) ++wide_reads_[buffer];
      for (const plan::View* view : narrow_views(step, false)) --wide_reads_[view->buffer];
      const auto* call = std::get_if<plan::Call>(&step.work);
      const auto* attention = call ? std::get_if<ir::Attention>(&call->attributes) : nullptr;
      if (attention == nullptr) continue;
      const auto inputs = std::span(call->inputs).subspan(call->op == Op::attention ? 0 : 3);
      if (const int bias = attention->slots(inputs.size()).bias)
        is_bias_[inputs[bias].buffer] = true;
    }
  }

  void run() {
    std::vector<std::vector<Step>> before(plan_.steps.size() + 1);
    for (int position = 0; position < plan_.steps.size(); ++position) {
      for (plan::View* input : narrow_views(plan_.steps[position], false))
        input->buffer = narrow_input(input->buffer, position, before[position]);
      for (plan::View* result : narrow_views(plan_.steps[position], true))
        result->buffer = narrow_result(result->buffer, position, before[position + 1]);
    }
    std::vector<Step> steps;
    for (int position = 0; position < before.size(); ++position) {
      std::ranges::move(before[position], std::back_inserter(steps));
      if (position < plan_.steps.size()) steps.push_back(std::move(plan_.steps[position]));
    }
    plan_.steps = std::move(steps);
  }

 private:
  bool is_temporary(BufferId id) const {
    return plan_.buffers[id].kind == plan::Buffer::Kind::temporary;
  }

  BufferId retype(BufferId id) {
    plan_.buffers[id].dtype = DType::bf16;
    return twins_[id] = id;
  }

  BufferId add_twin(BufferId id) {
    plan_.buffers.push_back({.dtype = DType::bf16, .elements = plan_.buffers[id].elements});
    return twins_[id] = static_cast<BufferId>(plan_.buffers.size()) - 1;
  }

  Step conversion(BufferId from, BufferId to, int position) const {
    const Shape shape = {plan_.buffers[from].elements};
    plan::LoopBuilder loop(plan_, shape, {0});
    loop.store(loop.load(plan::dense_view(from, shape, {0})), plan::dense_view(to, shape, {0}));
    return {loop.finish(), plan_.steps[position].origins};
  }

  BufferId narrow_result(BufferId id, int position, std::vector<Step>& after) {
    if (is_temporary(id) && !is_bias_[id]) return retype(id);
    const BufferId twin = add_twin(id);
    after.push_back(conversion(twin, id, position));
    return twin;
  }

  BufferId narrow_input(BufferId id, int position, std::vector<Step>& before) {
    if (const auto known = twins_.find(id); known != twins_.end()) return known->second;
    const std::set<int>& writers = usage_.writers(id);
    // A scatter sums in its result, so that must keep its digits.
    if (is_temporary(id) && wide_reads_[id] == 0 && writers.size() == 1) return retype(id);

    const BufferId twin = add_twin(id);
    const auto is_loop = [&](int writer) { return plan_.steps[writer].loop() != nullptr; };
    if (writers.empty() || !std::ranges::all_of(writers, is_loop)) {
      before.push_back(conversion(id, twin, position));
      return twin;
    }
    for (int writer : writers) {
      std::vector<plan::Instruction>& body = std::get<plan::Loop>(plan_.steps[writer].work).body;
      for (std::size_t i = 0, count = body.size(); i < count; ++i) {
        if (!body[i].writes() || body[i].access.buffer != id) continue;
        body.push_back(plan::Instruction(body[i]));
        body.back().access.buffer = twin;
      }
    }
    return twin;
  }

  plan::Plan& plan_;
  const plan::Usage usage_;
  std::vector<int> wide_reads_;  // of each buffer, by what would rather have f32
  std::vector<bool> is_bias_;    // of attention
  std::map<BufferId, BufferId> twins_;
};

}  // namespace

void narrow_to_bf16(plan::Plan& plan) { Narrowing(plan).run(); }

}  // namespace einloom::cuda
