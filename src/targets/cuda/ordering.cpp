#include "targets/cuda/ordering.h"

#include <algorithm>

namespace einloom::cuda {
namespace {

constexpr std::int64_t alignment = 256;

// Reusing memory makes a launch wait for the last reader of the old contents. Small launches leave
// most of a GPU idle, so small buffers rest for a few launches, which can then overlap.
constexpr std::size_t largest_resting_buffer = 4 << 20;
constexpr int rest = 8;

bool is_temporary(const plan::Buffer& buffer) {
  return buffer.kind == plan::Buffer::Kind::temporary;
}

struct Tenant {
  plan::BufferId buffer = -1;
  std::size_t offset = 0, bytes = 0;
  int first = 0, last = 0;  // launches
};

std::vector<Tenant> tenants_of(const Launches& launches) {
  std::vector<Tenant> tenants(launches.plan().buffers.size());
  for (int position = 0; position < launches.all().size(); ++position) {
    for (const Operand& operand : launches.all()[position].operands) {
      const plan::Buffer& buffer = launches.plan().buffers[operand.buffer];
      if (!is_temporary(buffer)) continue;
      Tenant& tenant = tenants[operand.buffer];
      if (tenant.buffer < 0) tenant = {.buffer = operand.buffer, .first = position};
      tenant.bytes = round_up(static_cast<std::int64_t>(buffer.bytes()), alignment);
      tenant.last = position + (tenant.bytes <= largest_resting_buffer ? rest : 0);
    }
  }
  std::erase_if(tenants, [](const Tenant& tenant) { return tenant.buffer < 0; });
  return tenants;
}

bool conflict(const Launch& a, const Launch& b, const plan::Plan& plan, const Arena& arena) {
  const auto starts_before_end = [&](plan::BufferId one, plan::BufferId other) {
    return is_temporary(plan.buffers[one]) &&
           arena.offsets[one] < arena.offsets[other] + plan.buffers[other].bytes();
  };
  for (const Operand& x : a.operands) {
    for (const Operand& y : b.operands) {
      if (!x.written && !y.written) continue;
      if (x.buffer == y.buffer) return true;
      if (starts_before_end(x.buffer, y.buffer) && starts_before_end(y.buffer, x.buffer))
        return true;
    }
  }
  return a.uses_dnn && b.uses_dnn;
}

}  // namespace

// The largest go first, each into the lowest gap among those that live at the same time.
Arena place_temporaries(const Launches& launches) {
  std::vector<Tenant> waiting = tenants_of(launches);
  std::ranges::stable_sort(waiting, std::greater(), &Tenant::bytes);
  Arena arena{std::vector<std::size_t>(launches.plan().buffers.size())};
  std::vector<Tenant> placed;  // by offset
  for (Tenant& tenant : waiting) {
    for (const Tenant& other : placed) {
      if (other.last < tenant.first || tenant.last < other.first) continue;
      if (other.offset >= tenant.offset + tenant.bytes) break;
      tenant.offset = std::max(tenant.offset, other.offset + other.bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, tenant.offset, {}, &Tenant::offset), tenant);
    arena.offsets[tenant.buffer] = tenant.offset;
    arena.bytes = std::max(arena.bytes, tenant.offset + tenant.bytes);
  }
  return arena;
}

std::vector<std::vector<int>> find_dependencies(const Launches& launches, const Arena& arena) {
  const std::vector<Launch>& all = launches.all();
  std::vector<std::vector<int>> dependencies(all.size());
  for (int later = 0; later < all.size(); ++later) {
    std::vector<bool> is_awaited(later);
    for (int earlier = later - 1; earlier >= 0; --earlier) {
      if (!is_awaited[earlier]) {
        if (!conflict(all[earlier], all[later], launches.plan(), arena)) continue;
        dependencies[later].push_back(earlier);
      }
      for (int indirect : dependencies[earlier]) is_awaited[indirect] = true;
    }
  }
  return dependencies;
}

}  // namespace einloom::cuda
