#include <algorithm>

#include "plan/loop.h"
#include "plan/stages.h"

namespace einloom::plan {
namespace {

// Bounds the time to merge, and the registers that a loop's body needs.
constexpr std::size_t largest_body = 256;

/// Steps keep their positions. A merged loop takes the place of one of its parts, and the other
/// is left as a loop with no body.
class Fusion {
 public:
  explicit Fusion(Plan& plan) : plan_(plan), steps_(plan.steps), usage_(plan) {
    int calls = 0;
    for (const Step& step : steps_) calls_up_to_.push_back(calls += step.loop() == nullptr);
  }

  // Sinking comes first, and from the end. Otherwise a part of the backward pass that needs only
  // forward values would join the forward loop, and be stored for all the time in between.
  void run() {
    const int count = static_cast<int>(steps_.size());
    for (int position = count - 1; position >= 0; --position) {
      for (std::optional at = position; at;) at = sink_into_only_user(*at);
    }
    for (int position = 0; position < count; ++position) {
      for (std::optional at = position; at;) at = join_a_producer(*at);
    }
    for (int position = 0, previous = -1; position < count; ++position) {
      if (steps_[position].writes().empty()) continue;
      if (previous >= 0 && share_an_operand(previous, position))
        merge(previous, position, position);
      previous = position;
    }
    std::erase_if(steps_,
                  [](const Step& step) { return step.loop() && step.loop()->body.empty(); });
  }

 private:
  // Each of these two gives the position of the merged loop, if it merged any.

  std::optional<int> sink_into_only_user(int position) {
    int user = position;
    for (BufferId buffer : steps_[position].writes())
      user = std::max(user, usage_.last_use(buffer));
    if (user == position || !can_delay(position, user)) return std::nullopt;
    return merge(position, user, user);
  }

  std::optional<int> join_a_producer(int position) {
    const std::set<int> producers = usage_.producers(steps_[position], position);
    for (auto producer = producers.rbegin(); producer != producers.rend(); ++producer) {
      const bool must_stay =
          steps_[position].waits && calls_up_to_[*producer] != calls_up_to_[position];
      const bool moves_up = producer == producers.rbegin() && !must_stay;
      if (!moves_up && !can_delay(*producer, position)) continue;
      if (auto at = merge(*producer, position, moves_up ? *producer : position)) return at;
    }
    return std::nullopt;
  }

  /// Whether two loops both stream one buffer from memory, which together they would do once.
  bool share_an_operand(int first, int second) const {
    const Loop* loop = steps_[second].loop();
    return loop != nullptr && std::ranges::any_of(steps_[second].reads(), [&](BufferId buffer) {
             return plan_.buffers[buffer].has_memory() &&
                    plan_.buffers[buffer].elements == element_count(loop->domain) &&
                    usage_.readers(buffer).contains(first);
           });
  }

  /// Whether no step needs `position` before `until`, and waiting keeps no more memory alive.
  bool can_delay(int position, int until) const {
    std::size_t freed = 0;
    for (BufferId buffer : steps_[position].writes()) {
      for (const std::set<int>* users : {&usage_.readers(buffer), &usage_.writers(buffer)}) {
        const auto next = users->upper_bound(position);
        if (next != users->end() && *next < until) return false;
      }
      freed += plan_.buffers[buffer].bytes();
    }
    if (calls_up_to_[position] == calls_up_to_[until]) return true;
    std::size_t kept = 0;
    for (BufferId buffer : steps_[position].reads()) {
      const bool is_temporary = plan_.buffers[buffer].kind == Buffer::Kind::temporary;
      if (is_temporary && usage_.last_use(buffer) < until) kept += plan_.buffers[buffer].bytes();
    }
    return kept < 2 * freed;  // small operands, such as a bias, do not count
  }

  std::optional<int> merge(int producer, int consumer, int at) {
    const Loop* first = steps_[producer].loop();
    const Loop* second = steps_[consumer].loop();
    if (!first || !second || first->body.size() + second->body.size() > largest_body)
      return std::nullopt;
    std::optional<Loop> loop = merged(*first, *second);
    if (!loop || reads_shared_buffer(consumer, producer)) return std::nullopt;

    Step step{Loop{}, steps_[producer].origins, steps_[producer].waits || steps_[consumer].waits};
    for (const OriginPtr& origin : steps_[consumer].origins) {
      if (std::ranges::count(step.origins, origin) == 0) step.origins.push_back(origin);
    }
    for (int part : {producer, consumer}) {
      usage_.remove(steps_[part], part);
      steps_[part] = {};
    }
    remove_stores(*loop, [&](const Instruction& store) {
      const BufferId buffer = store.access.buffer;
      return plan_.buffers[buffer].kind == Buffer::Kind::temporary && usage_.last_use(buffer) < 0;
    });
    step.work = std::move(*loop);
    usage_.add(step, at);
    steps_[at] = std::move(step);
    return at;
  }

  /// Whether `consumer` reads a buffer that `producer` is not the only one to write.
  bool reads_shared_buffer(int consumer, int producer) const {
    return std::ranges::any_of(steps_[consumer].reads(), [&](BufferId buffer) {
      return usage_.writers(buffer).contains(producer) && usage_.writers(buffer).size() > 1;
    });
  }

  const Plan& plan_;
  std::vector<Step>& steps_;
  Usage usage_;
  std::vector<int> calls_up_to_;
};

}  // namespace

void fuse(Plan& plan) { Fusion(plan).run(); }

}  // namespace einloom::plan
