#include "targets/cuda/planning.h"

#include <algorithm>

#include "plan/stages.h"

namespace einloom::cuda {
namespace {

using plan::Instruction;
using plan::Plan;
using plan::Step;
using Kind = Instruction::Kind;

bool is_temporary(const Plan& plan, plan::BufferId id) {
  return plan.buffers[id].kind == plan::Buffer::Kind::temporary;
}

bool calls(const Step& step, ir::Op op) {
  return step.loop() == nullptr && std::get<plan::Call>(step.work).op == op;
}

/// A number that a call needs in memory, such as attention's offset, needs no launch to put it
/// there. Before fusion, such a copy is a load and a store.
void fold_literals(Plan& plan) {
  const plan::Usage usage(plan);
  std::erase_if(plan.steps, [&](const Step& step) {
    if (step.loop() == nullptr || step.loop()->body.size() != 2) return false;
    const plan::Buffer& source = plan.buffers[step.reads()[0]];
    const plan::BufferId id = step.writes()[0];
    plan::Buffer& buffer = plan.buffers[id];
    if (source.kind != plan::Buffer::Kind::literal || !is_temporary(plan, id) ||
        buffer.elements > 1 || element_count(step.loop()->domain) > 1 ||
        usage.writers(id).size() > 1) {
      return false;
    }
    buffer.kind = plan::Buffer::Kind::constant;
    buffer.array = std::make_shared<const Array>(Array::of(buffer.dtype, {1}, {source.fill}));
    return true;
  });
}

/// Whether `loop` is no more than two loads, their sum and its store.
bool only_adds(const plan::Loop& loop) {
  const std::vector<Instruction>& body = loop.body;
  return body.size() == 4 && body[0].kind == Kind::load && body[1].kind == Kind::load &&
         body[2].kind == Kind::scalar && body[2].scalar == ir::Scalar::add &&
         body[3].kind == Kind::store;
}

/// `product` with the work of `loop`, which adds something to its result, if cuBLASLt can do that.
std::optional<plan::Call> with_addend(const Plan& plan, plan::Call product,
                                      const plan::Loop& loop) {
  plan::View& result = product.results[0];
  const int own = loop.body[0].access.buffer == result.buffer ? 0 : 1;
  const plan::Access& other = loop.body[1 - own].access;
  const plan::Access& sum = loop.body[3].access;
  const plan::Buffer& addend = plan.buffers[other.buffer];
  const auto is_whole = [&](const plan::Access& access) {
    return access.offset == 0 && element_count(loop.domain) == element_count(result.shape) &&
           plan::is_dense({access, loop.domain}, plan::row_major_order(loop.domain.size()));
  };
  // cuBLASLt's fast kernels, which have the epilogues, need rows of whole vectors.
  const std::int64_t columns = result.shape.back();
  const bool is_bias = loop.domain.size() == 2 && loop.domain[1] == columns && other.offset == 0 &&
                       other.strides == Shape{0, 1} && loop.domain[0] == result.shape.end()[-2] &&
                       columns % 8 == 0 && product.inputs[0].shape.back() % 8 == 0;
  const DType dtype = plan.buffers[sum.buffer].dtype;
  if (!is_whole(loop.body[own].access) || !is_whole(sum) || !(is_bias || is_whole(other)) ||
      !addend.has_memory() || addend.dtype != dtype || other.buffer == result.buffer) {
    return std::nullopt;
  }
  result.buffer = sum.buffer;
  plan::View& added = product.inputs.emplace_back(result);
  added.buffer = other.buffer;
  if (is_bias) added.strides.end()[-2] = 0;
  return product;
}

/// Lets a product add a bias or a residual, where a loop would do only that. An activation stays in
/// a loop, since cuBLASLt does not promise that its own keep a NaN.
void absorb_addends(Plan& plan) {
  const plan::Usage usage(plan);
  for (Step& step : plan.steps) {
    if (!calls(step, ir::Op::matmul) || std::get<plan::Call>(step.work).inputs.size() > 2) continue;
    const plan::BufferId result = step.writes()[0];
    if (!is_temporary(plan, result) || usage.readers(result).size() != 1) continue;
    Step& user = plan.steps[*usage.readers(result).begin()];
    if (user.loop() == nullptr || !only_adds(*user.loop())) continue;
    if (auto call = with_addend(plan, std::get<plan::Call>(step.work), *user.loop())) {
      user.work = std::move(*call);
      user.origins.insert(user.origins.begin(), step.origins.begin(), step.origins.end());
      step = {};
    }
  }
  std::erase_if(plan.steps, [](const Step& step) { return step.writes().empty(); });
}

}  // namespace

Plan plan_for(const ir::Graph& graph, ComputePrecision precision) {
  Plan plan = plan::lower(graph);
  fold_literals(plan);
  plan::decode_where_needed(plan, {});
  plan::fuse(plan);
  if (precision == ComputePrecision::bf16) narrow_to_bf16(plan);
  absorb_addends(plan);
  plan::schedule(plan);
  plan::work_in_place(plan);
  return plan;
}

}  // namespace einloom::cuda
