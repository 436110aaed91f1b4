#include <algorithm>

#include "plan/stages.h"

namespace einloom::plan {
namespace {

// Loops this small, such as those on hyper-parameters, cost no memory by running early.
constexpr std::int64_t tiny_loop = 16;

/// Whether all that `step` writes are updates which no other step needs.
bool only_updates(const Plan& plan, const Usage& usage, const Step& step, int position) {
  return std::ranges::all_of(step.writes(), [&](BufferId buffer) {
    return plan.buffers[buffer].kind == Buffer::Kind::update && usage.last_use(buffer) == position;
  });
}

/// Whether the last step that `position` waits for is a call whose result it alone reads.
bool finishes_a_call(const Plan& plan, const Usage& usage, int position) {
  const Step& step = plan.steps[position];
  const std::set<int> producers = usage.producers(step, position);
  if (producers.empty()) return false;
  const Step& last = plan.steps[*producers.rbegin()];
  const auto is_update = [&](BufferId id) { return plan.buffers[id].kind == Buffer::Kind::update; };
  return can_be_epilogue(last, step) && usage.readers(last.writes()[0]).size() == 1 &&
         std::ranges::none_of(step.writes(), is_update);
}

}  // namespace

void schedule(Plan& plan, const PlanOptions& options) {
  const Usage usage(plan);
  const int count = static_cast<int>(plan.steps.size());
  std::vector<bool> is_update(count);
  for (int i = 0; i < count; ++i) is_update[i] = only_updates(plan, usage, plan.steps[i], i);

  // An eager step takes the turn of the last step that it waits for. Among steps of one turn the
  // old order stands, except that updates come last.
  std::vector<int> turn(count);
  for (const bool updates : {false, true}) {
    for (int i = 0; i < count; ++i) {
      const Step& step = plan.steps[i];
      if (is_update[i] != updates) continue;
      const bool is_tiny = step.loop() && element_count(step.loop()->domain) <= tiny_loop;
      const bool is_eager =
          updates || is_tiny || (options.epilogues && finishes_a_call(plan, usage, i));
      turn[i] = is_eager ? -1 : i;
      for (int producer : usage.producers(step, i)) turn[i] = std::max(turn[i], turn[producer]);
      if (!updates) continue;
      // It can only overwrite the old value once that has been read for the last time.
      for (BufferId buffer : step.writes()) {
        for (int reader : usage.readers(plan.buffers[buffer].index))
          turn[i] = std::max(turn[i], turn[reader]);
      }
    }
  }

  Order order = row_major_order(count);
  std::ranges::sort(order, {},
                    [&](int i) { return std::tuple(turn[i], static_cast<bool>(is_update[i]), i); });
  std::vector<Step> steps;
  steps.reserve(count);
  for (int i : order) steps.push_back(std::move(plan.steps[i]));
  plan.steps = std::move(steps);
}

}  // namespace einloom::plan
