#include <algorithm>

#include "plan/loop.h"
#include "plan/stages.h"

namespace einloom::plan {
namespace {

class InPlace {
 public:
  explicit InPlace(Plan& plan) : plan_(plan), usage_(plan) {}

  void run() {
    for (int position = 0; position < plan_.steps.size(); ++position) reuse_dying_inputs(position);
    std::vector<Step> copies;
    for (BufferId id = 0; id < plan_.buffers.size(); ++id) {
      Buffer& buffer = plan_.buffers[id];
      if (buffer.kind != Buffer::Kind::update) continue;
      buffer.kind = Buffer::Kind::temporary;
      if (!take_over(id, buffer.index)) copies.push_back(copy_step(id, buffer.index));
    }
    plan_.steps.insert(plan_.steps.end(), copies.begin(), copies.end());
    remove_copies_onto_themselves();
  }

 private:
  void reuse_dying_inputs(int position) {
    const auto is_temporary = [&](BufferId id) {
      return plan_.buffers[id].kind == Buffer::Kind::temporary;
    };
    for (BufferId result : plan_.steps[position].writes()) {
      if (!is_temporary(result) || *usage_.writers(result).begin() != position) continue;
      for (BufferId input : plan_.steps[position].reads()) {
        if (is_temporary(input) && !is_still_read(input, position) && take_over(result, input))
          break;
      }
    }
  }

  /// Whether the step is an epilogue, whose call reads `buffer` while it runs.
  bool is_still_read(BufferId buffer, int position) const {
    return plan_.steps[position].is_epilogue && usage_.readers(buffer).contains(position - 1);
  }

  /// Makes `fresh` live in the memory of `old`, if that destroys nothing still needed.
  bool take_over(BufferId fresh, BufferId old) {
    const int first = *usage_.writers(fresh).begin();
    if (plan_.buffers[fresh].dtype != plan_.buffers[old].dtype ||
        plan_.buffers[fresh].elements != plan_.buffers[old].elements ||
        usage_.last_use(old) > first || usage_.writers(old).contains(first) ||
        (usage_.last_use(old) == first && !reads_where_it_writes(plan_.steps[first], old, fresh))) {
      return false;
    }
    std::set<int> users = usage_.readers(fresh);
    users.insert(usage_.writers(fresh).begin(), usage_.writers(fresh).end());
    for (int user : users) {
      usage_.remove(plan_.steps[user], user);
      rename(plan_.steps[user], fresh, old);
      usage_.add(plan_.steps[user], user);
    }
    return true;
  }

  static bool reads_where_it_writes(const Step& step, BufferId read, BufferId written) {
    if (step.loop() == nullptr) return false;
    const std::vector<Instruction>& body = step.loop()->body;
    const auto& store =
        *std::ranges::find(body, written, [](auto& line) { return line.access.buffer; });
    const Access same_place{read, store.access.offset, store.access.strides};
    return store.kind == Instruction::Kind::store && std::ranges::all_of(body, [&](auto& line) {
             return line.access.buffer != read || line.access == same_place;
           });
  }

  static void rename(Step& step, BufferId from, BufferId to) {
    const auto change = [&](Access& access) {
      access.buffer = access.buffer == from ? to : access.buffer;
    };
    if (auto* loop = std::get_if<Loop>(&step.work)) {
      for (Instruction& line : loop->body) change(line.access);
    } else {
      std::ranges::for_each(std::get<Call>(step.work).inputs, change);
      std::ranges::for_each(std::get<Call>(step.work).results, change);
    }
  }

  Step copy_step(BufferId from, BufferId to) const {
    const Shape shape = {plan_.buffers[from].elements};
    LoopBuilder loop(plan_, shape, {0});
    loop.store(loop.load(dense_view(from, shape, {0})), dense_view(to, shape, {0}));
    return {loop.finish(), plan_.steps[*usage_.writers(from).rbegin()].origins};
  }

  /// This is what lets a scatter into a cache touch only the rows that change.
  void remove_copies_onto_themselves() {
    for (Step& step : plan_.steps) {
      auto* loop = std::get_if<Loop>(&step.work);
      if (loop == nullptr) continue;
      remove_stores(*loop, [&](const Instruction& store) {
        return loop->body[store.operands[0]].access == store.access;
      });
    }
    std::erase_if(plan_.steps, [](const Step& step) { return step.writes().empty(); });
  }

  Plan& plan_;
  Usage usage_;
};

}  // namespace

void work_in_place(Plan& plan) { InPlace(plan).run(); }

}  // namespace einloom::plan
