#include <fmt/ranges.h>

#include <algorithm>

#include "capture/printable.h"
#include "inspect/profile/profile.h"

namespace einloom::inspect {
namespace {

using capture::printable;

/// As "MUL_MAT f32[8 2] of q8_0[32 8], f32[32 2]".
std::string kernel_text(const Kernel& kernel) {
  const Finding& node = kernel.first;
  std::vector<std::string> sources = node.sources;
  for (std::string& source : sources) source.erase(source.find(']') + 1);  // its name
  return printable(fmt::format("{} {}{}{}", node.function.empty() ? node.op : node.function,
                               node.result, sources.empty() ? "" : " of ",
                               fmt::join(sources, ", ")));
}

std::string giga_per_second(double amount, double seconds) {
  return amount > 0 && seconds > 0 ? fmt::format("{:.1f}", amount / seconds / 1e9) : "-";
}

std::string change_text(const Kernel& kernel) {
  std::vector<std::string_view> changes;
  if (kernel.speed_differs())
    changes.emplace_back(kernel.total(1) > kernel.total(0) ? "slower" : "faster");
  if (kernel.bits_differ) changes.emplace_back("other bits");
  return fmt::to_string(fmt::join(changes, ", "));
}

std::string kernel_table(const Profile& profile, std::size_t top) {
  constexpr auto row = "{:>9} {:>6} {:>6} {:>10} {:>8} {:>6}  {}\n";
  std::string text =
      fmt::format(row, "total ms", "share", "nodes", "us each", "GFLOP/s", "GB/s", "op");
  const double total = profile.total(0);
  for (const Kernel& kernel :
       std::span(profile.kernels).first(std::min(top, profile.kernels.size()))) {
    const double each = kernel.timings[0].median;
    text += fmt::format(row, fmt::format("{:.3f}", kernel.total(0) * 1e3),
                        fmt::format("{:.1f}%", 100 * kernel.total(0) / total), kernel.count,
                        fmt::format("{:.1f}", each * 1e6), giga_per_second(kernel.operations, each),
                        giga_per_second(kernel.bytes, each), kernel_text(kernel));
  }
  return text;
}

std::string comparison_table(const Profile& profile, std::size_t top) {
  std::string text = fmt::format("{:>9} {:>9} {:>6} {:>6}  {:<18}  {}\n", "A ms", "B ms", "B/A",
                                 "nodes", "change", "op");
  for (std::size_t i = 0; i < profile.kernels.size(); ++i) {
    const Kernel& kernel = profile.kernels[i];
    if (i >= top && change_text(kernel).empty()) continue;
    text += fmt::format("{:9.3f} {:9.3f} {:6.2f} {:6}  {:<18}  {}\n", kernel.total(0) * 1e3,
                        kernel.total(1) * 1e3, kernel.total(1) / kernel.total(0), kernel.count,
                        change_text(kernel), kernel_text(kernel));
  }
  return text;
}

/// The `top` slowest in their order, and one for the rest.
std::vector<GroupTime> slowest_groups(std::vector<GroupTime> groups, std::size_t top) {
  if (groups.size() <= top) return groups;
  GroupTime rest{fmt::format("({} more)", groups.size() - top), 0,
                 std::vector<double>(groups[0].seconds.size())};
  while (groups.size() > top) {
    const auto fastest = std::ranges::min_element(groups, {}, &GroupTime::seconds);
    rest.nodes += fastest->nodes;
    std::ranges::transform(rest.seconds, fastest->seconds, rest.seconds.begin(), std::plus());
    groups.erase(fastest);
  }
  groups.push_back(std::move(rest));
  return groups;
}

std::string group_table(const Profile& profile, std::size_t top) {
  std::string text = profile.builds.size() == 1 ? " total ms  nodes  group\n"
                                                : "     A ms      B ms  nodes  group\n";
  for (const GroupTime& group : slowest_groups(profile.groups, top)) {
    for (const double seconds : group.seconds) text += fmt::format("{:9.3f} ", seconds * 1e3);
    text += fmt::format("{:6}  {}\n", group.nodes,
                        group.name.empty() ? "(no group)" : printable(group.name));
  }
  return text;
}

}  // namespace

std::string to_text(const Profile& profile, std::size_t top) {
  const bool compares = profile.builds.size() > 1;
  std::string text = compares ? comparison_table(profile, top) : kernel_table(profile, top);
  text += "\n" + group_table(profile, top) + "\n";
  for (const Kernel& kernel : profile.untimed) {
    text += fmt::format("Not timed: {} of {}: {}\n", kernel.count, kernel_text(kernel),
                        printable(kernel.first.reason));
  }
  if (profile.left_out > 0)
    text += fmt::format("Not timed: {} nodes that the recording left out\n", profile.left_out);
  if (profile.unchosen > 0)
    text += fmt::format("Not timed: {} nodes outside the selection\n", profile.unchosen);
  if (!profile.note.empty()) text += fmt::format("Note: {}\n", profile.note);
  text += "Each op ran alone, so these times show nothing of what a fusion saves or costs.\n";
  for (std::size_t build = 0; build < profile.builds.size(); ++build) {
    text += fmt::format("{}{:.3f} ms in {} kernels on {}, with {}\n",
                        compares ? build == 0 ? "A: " : "B: " : "", profile.total(build) * 1e3,
                        profile.kernels.size(), printable(profile.device),
                        printable(profile.builds[build]));
  }
  return text;
}

}  // namespace einloom::inspect
