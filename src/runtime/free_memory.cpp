#include "runtime/free_memory.h"

#include <algorithm>
#include <fstream>
#include <sstream>

namespace einloom {
namespace {

using Bytes = std::optional<std::size_t>;

/// The number after `key` at the start of a line. With no key, the number that starts the file.
Bytes number_in(const std::string& path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    std::size_t number = 0;
    return std::istringstream(line.substr(key.size())) >> number ? Bytes(number) : std::nullopt;
  }
  return std::nullopt;
}

/// Where one version of the control groups keeps its figures.
struct Hierarchy {
  const char *marker, *mount, *limit, *usage, *statistic_prefix;
};

constexpr Hierarchy hierarchies[] = {
    {"0::", "/sys/fs/cgroup", "/memory.max", "/memory.current", ""},
    {":memory:", "/sys/fs/cgroup/memory", "/memory.limit_in_bytes", "/memory.usage_in_bytes",
     "total_"},
};

/// The cached pages of files count as used, but give way.
Bytes room_in_group(const std::string& folder, const Hierarchy& hierarchy) {
  const Bytes limit = number_in(folder + hierarchy.limit);
  if (!limit) return std::nullopt;
  std::size_t used = number_in(folder + hierarchy.usage).value_or(0);
  for (const char* cache : {"active_file ", "inactive_file "}) {
    const std::string key = std::string(hierarchy.statistic_prefix) + cache;
    used -= std::min(used, number_in(folder + "/memory.stat", key).value_or(0));
  }
  return *limit - std::min(*limit, used);
}

}  // namespace

std::optional<std::size_t> free_host_memory(const std::string& root) {
  Bytes least = number_in(root + "/proc/meminfo", "MemAvailable:");
  if (least) *least <<= 10;
  std::ifstream memberships(root + "/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    for (const Hierarchy& hierarchy : hierarchies) {
      if (line.find(hierarchy.marker) == std::string::npos) continue;
      // The limit of every group above counts too, and a container sees its own as the top.
      std::string group = line.substr(std::min(line.find('/'), line.size())) + "/";
      while (!group.empty()) {
        group.resize(group.rfind('/'));
        const Bytes room = room_in_group((root + hierarchy.mount).append(group), hierarchy);
        if (room) least = std::min(least.value_or(*room), *room);
      }
    }
  }
  return least;
}

}  // namespace einloom
