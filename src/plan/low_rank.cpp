#include <algorithm>
#include <optional>

#include "plan/stages.h"

namespace einloom::plan {
namespace {

bool is_sum_of_two_buffers(const Plan& plan, const Step& step) {
  using Kind = Instruction::Kind;
  if (step.loop() == nullptr || step.loop()->body.size() != 4) return false;
  const std::vector<Instruction>& body = step.loop()->body;
  if (body[0].kind != Kind::load || body[1].kind != Kind::load || body[2].kind != Kind::scalar ||
      body[2].scalar != ir::Scalar::add || body[3].kind != Kind::store)
    return false;
  return std::ranges::all_of(body, [&](const Instruction& line) {
    if (!line.has_access()) return true;
    const Buffer& buffer = plan.buffers[line.access.buffer];
    return buffer.kind == Buffer::Kind::temporary &&
           buffer.elements == element_count(step.loop()->domain) &&
           follows_points(line.access, step.loop()->domain);
  });
}

/// The position of the product that makes `buffer` for its only reader.
std::optional<int> product_behind(const Plan& plan, const Usage& usage, BufferId buffer) {
  if (usage.readers(buffer).size() != 1 || usage.writers(buffer).size() != 1) return std::nullopt;
  const int position = *usage.writers(buffer).begin();
  const auto* call = std::get_if<Call>(&plan.steps[position].work);
  if (call == nullptr || call->op != ir::Op::matmul || call->inputs.size() != 2)
    return std::nullopt;
  return position;
}

}  // namespace

void join_low_rank_products(Plan& plan) {
  const Usage usage(plan);
  std::vector<bool> is_joined(plan.steps.size());
  const auto call_at = [&](int position) { return std::get<Call>(plan.steps[position].work); };
  for (Step& step : plan.steps) {
    if (!is_sum_of_two_buffers(plan, step)) continue;
    std::optional<int> base = product_behind(plan, usage, step.reads()[0]);
    std::optional<int> thin = product_behind(plan, usage, step.reads()[1]);
    if (!base || !thin) continue;
    if (call_at(*base).encoding.empty()) std::swap(base, thin);
    Call joined = call_at(*base);
    const Call addend = call_at(*thin);
    if (joined.encoding.empty() || !addend.encoding.empty() ||
        addend.inputs[0].shape.back() > most_joined_rank ||
        addend.results[0].shape != joined.results[0].shape)
      continue;

    joined.inputs.insert(joined.inputs.end(), addend.inputs.begin(), addend.inputs.end());
    joined.results[0].buffer = step.writes()[0];
    step.work = std::move(joined);
    for (const int position : {*thin, *base}) {
      const Step& part = plan.steps[position];
      step.origins.insert(step.origins.begin(), part.origins.begin(), part.origins.end());
      step.waits = step.waits || part.waits;
      is_joined[position] = true;
    }
  }
  std::vector<Step> steps;
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    if (!is_joined[i]) steps.push_back(std::move(plan.steps[i]));
  }
  plan.steps = std::move(steps);
}

}  // namespace einloom::plan
