#include <map>
#include <set>

#include "plan/stages.h"

namespace einloom::plan {
namespace {

constexpr std::int64_t cache_line = 64;

/// The extra line keeps buffers of a power-of-two size from sharing their cache sets.
std::size_t footprint(const Buffer& buffer) {
  return round_up(static_cast<std::int64_t>(buffer.bytes()), cache_line) + cache_line;
}

class Arena {
 public:
  /// The offset of the smallest gap that is large enough, or of new space at the end.
  std::size_t take(std::size_t bytes) {
    const auto best = by_size_.lower_bound({bytes, 0});
    if (best == by_size_.end()) return grow(bytes);
    const auto [size, offset] = *best;
    close(gaps_.find(offset));
    if (size > bytes) open(offset + bytes, size - bytes);
    return offset;
  }

  void release(std::size_t offset, std::size_t bytes) {
    if (auto after = gaps_.find(offset + bytes); after != gaps_.end()) {
      bytes += after->second;
      close(after);
    }
    if (auto before = gap_ending_at(offset); before != gaps_.end()) {
      offset = before->first;
      bytes += before->second;
      close(before);
    }
    open(offset, bytes);
  }

  std::size_t size() const { return size_; }

 private:
  using Gaps = std::map<std::size_t, std::size_t>;  // offset to size

  void open(std::size_t offset, std::size_t bytes) {
    gaps_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  void close(Gaps::iterator gap) {
    by_size_.erase({gap->second, gap->first});
    gaps_.erase(gap);
  }

  Gaps::iterator gap_ending_at(std::size_t end) {
    auto gap = gaps_.lower_bound(end);
    if (gap == gaps_.begin()) return gaps_.end();
    --gap;
    return gap->first + gap->second == end ? gap : gaps_.end();
  }

  std::size_t grow(std::size_t bytes) {
    std::size_t offset = size_;
    if (auto last = gap_ending_at(size_); last != gaps_.end()) {
      offset = last->first;
      close(last);
    }
    size_ = offset + bytes;
    return offset;
  }

  Gaps gaps_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;  // the same gaps: size, then offset
  std::size_t size_ = 0;
};

}  // namespace

void assign_arena(Plan& plan) {
  const Usage usage(plan);
  std::vector<std::vector<Buffer*>> born(plan.steps.size()), dead(plan.steps.size());
  for (BufferId id = 0; id < plan.buffers.size(); ++id) {
    if (plan.buffers[id].kind != Buffer::Kind::temporary || usage.writers(id).empty()) continue;
    born[*usage.writers(id).begin()].push_back(&plan.buffers[id]);
    // What a call reads must outlast its epilogue, which writes while the call runs.
    const std::size_t last = usage.last_use(id);
    const bool has_epilogue = last + 1 < plan.steps.size() && plan.steps[last + 1].is_epilogue;
    dead[last + (has_epilogue ? 1 : 0)].push_back(&plan.buffers[id]);
  }
  Arena arena;
  for (std::size_t position = 0; position < plan.steps.size(); ++position) {
    for (Buffer* buffer : born[position]) buffer->arena_offset = arena.take(footprint(*buffer));
    for (Buffer* buffer : dead[position]) arena.release(buffer->arena_offset, footprint(*buffer));
  }
  plan.arena_bytes = arena.size();
}

}  // namespace einloom::plan
