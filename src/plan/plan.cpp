#include "plan/plan.h"

#include "plan/stages.h"

namespace einloom::plan {
namespace {

std::vector<BufferId> buffers_of(const Step& step, bool written) {
  std::vector<BufferId> buffers;
  if (const Loop* loop = step.loop()) {
    for (const Instruction& line : loop->body) {
      if (line.has_access() && line.writes() == written) buffers.push_back(line.access.buffer);
    }
    return buffers;
  }
  const auto& call = std::get<Call>(step.work);
  for (const View& view : written ? call.results : call.inputs) buffers.push_back(view.buffer);
  return buffers;
}

}  // namespace

std::vector<BufferId> Step::reads() const { return buffers_of(*this, /*written=*/false); }

std::vector<BufferId> Step::writes() const { return buffers_of(*this, /*written=*/true); }

Usage::Usage(const Plan& plan) : readers_(plan.buffers.size()), writers_(plan.buffers.size()) {
  for (int position = 0; position < plan.steps.size(); ++position)
    add(plan.steps[position], position);
}

int Usage::last_use(BufferId buffer) const {
  const auto last = [](const std::set<int>& steps) { return steps.empty() ? -1 : *steps.rbegin(); };
  return std::max(last(readers_[buffer]), last(writers_[buffer]));
}

std::set<int> Usage::producers(const Step& step, int position) const {
  std::set<int> producers;
  for (const auto& buffers : {step.reads(), step.writes()}) {
    for (BufferId buffer : buffers) {
      const auto later = writers_[buffer].lower_bound(position);
      if (later != writers_[buffer].begin()) producers.insert(*std::prev(later));
    }
  }
  return producers;
}

void Usage::add(const Step& step, int position) {
  for (BufferId buffer : step.reads()) readers_[buffer].insert(position);
  for (BufferId buffer : step.writes()) writers_[buffer].insert(position);
}

void Usage::remove(const Step& step, int position) {
  for (BufferId buffer : step.reads()) readers_[buffer].erase(position);
  for (BufferId buffer : step.writes()) writers_[buffer].erase(position);
}

Plan make_plan(const ir::Graph& graph, const PlanOptions& options) {
  Plan plan = lower(graph, options);
  decode_where_needed(plan, options);
  if (options.joins_low_rank) join_low_rank_products(plan);
  fuse(plan);
  schedule(plan, options);
  if (options.epilogues) mark_epilogues(plan);
  work_in_place(plan);
  // An update may have taken the place of a weight that the call before it reads.
  if (options.epilogues) mark_epilogues(plan);
  assign_arena(plan);
  return plan;
}

}  // namespace einloom::plan
