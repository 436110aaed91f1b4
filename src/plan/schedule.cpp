#include <algorithm>
#include <optional>

#include "plan/stages.h"

namespace einloom::plan {
namespace {

// Loops this small, such as those on hyper-parameters, cost no memory by running early.
constexpr std::int64_t tiny_loop = 16;

bool is_tiny(const Step& step) {
  return step.loop() != nullptr && element_count(step.loop()->domain) <= tiny_loop;
}

/// For each step, whether it is an update: it writes one, and else only what can wait for the end,
/// such as its share of the gradients' norm. Only tiny loops follow from that.
std::vector<bool> find_updates(const Plan& plan, const Usage& usage) {
  const int count = static_cast<int>(plan.steps.size());
  std::vector<bool> is_update(count), can_wait(count);
  for (int i = count - 1; i >= 0; --i) {
    const auto is_left_for_the_end = [&](BufferId buffer) {
      return std::ranges::all_of(usage.readers(buffer),
                                 [&](int reader) { return reader <= i || can_wait[reader]; });
    };
    const auto is_final = [&](BufferId buffer) {
      return plan.buffers[buffer].kind == Buffer::Kind::update && usage.last_use(buffer) == i;
    };
    const auto is_total = [&](BufferId buffer) {
      return plan.buffers[buffer].kind == Buffer::Kind::temporary &&
             plan.buffers[buffer].elements == 1 && is_left_for_the_end(buffer);
    };
    const std::vector<BufferId> writes = plan.steps[i].writes();
    can_wait[i] = is_tiny(plan.steps[i]) && std::ranges::all_of(writes, is_left_for_the_end);
    is_update[i] =
        std::ranges::any_of(writes, is_final) &&
        std::ranges::all_of(writes, [&](BufferId b) { return is_final(b) || is_total(b); });
  }
  return is_update;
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

/// The operand of a product that nothing reads afterwards and that is far larger than the result,
/// as a layer's input is for the gradient of an adapter.
std::optional<BufferId> large_operand_freed_by(const Plan& plan, const Usage& usage, int position) {
  constexpr std::size_t far_larger = 16;
  const Step& step = plan.steps[position];
  const auto* call = std::get_if<Call>(&step.work);
  if (call == nullptr || call->op != ir::Op::matmul || step.waits) return std::nullopt;
  const std::size_t result_bytes = plan.buffers[call->results[0].buffer].bytes();
  for (const BufferId id : step.reads()) {
    const Buffer& operand = plan.buffers[id];
    if (operand.kind == Buffer::Kind::temporary && usage.last_use(id) == position &&
        operand.bytes() >= far_larger * result_bytes)
      return id;
  }
  return std::nullopt;
}

}  // namespace

void schedule(Plan& plan, const PlanOptions& options) {
  const Usage usage(plan);
  const int count = static_cast<int>(plan.steps.size());
  std::vector<bool> is_update = find_updates(plan, usage);
  std::vector<bool> is_last(count);  // what needs an update's total
  for (int i = 0; i < count; ++i) {
    is_last[i] = std::ranges::any_of(usage.producers(plan.steps[i], i), [&](int producer) {
      return is_update[producer] || is_last[producer];
    });
    if (is_last[i]) is_update[i] = false;
  }

  // An eager step takes the turn of the last step that it waits for. Among steps of one turn the
  // old order stands, except that updates come last.
  std::vector<int> turn(count);
  for (int i = 0; i < count; ++i) turn[i] = is_last[i] ? count : 0;
  for (const bool updates : {false, true}) {
    for (int i = 0; i < count; ++i) {
      const Step& step = plan.steps[i];
      if (is_update[i] != updates || is_last[i]) continue;
      const std::optional<BufferId> freed = large_operand_freed_by(plan, usage, i);
      const bool is_eager = updates || freed || is_tiny(step) ||
                            (options.epilogues && finishes_a_call(plan, usage, i));
      turn[i] = is_eager ? -1 : i;
      for (int producer : usage.producers(step, i)) turn[i] = std::max(turn[i], turn[producer]);
      if (freed) {
        for (int reader : usage.readers(*freed)) turn[i] = std::max(turn[i], turn[reader]);
      }
      if (!updates) continue;
      // It can only overwrite the old value once that has been read for the last time.
      for (BufferId buffer : step.writes()) {
        if (plan.buffers[buffer].kind != Buffer::Kind::update) continue;
        for (int reader : usage.readers(plan.buffers[buffer].index)) {
          if (!is_last[reader]) turn[i] = std::max(turn[i], turn[reader]);
        }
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
