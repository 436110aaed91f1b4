#include <fmt/ranges.h>

#include <algorithm>

#include "plan/plan.h"

namespace einloom::plan {
namespace {

using einloom::to_text;

std::string describe(const Loop& loop) {
  using Kind = Instruction::Kind;
  std::string text = "loop " + to_text(loop.domain);
  const std::size_t bare = text.size();
  for (const Instruction& line : loop.body) {
    if (line.kind == Kind::scalar) text += fmt::format(" {}", ir::info(line.scalar).name);
    if (line.kind == Kind::cast) text += " cast";
    if (line.kind == Kind::reduce) text += fmt::format(" row_{}", name_of(line.combine));
    if (line.kind == Kind::accumulate) text += fmt::format(" total_{}", name_of(line.combine));
  }
  return text.size() == bare ? text + " copy" : text;
}

std::string describe(const Call& call) {
  std::string text(name_of(call.op));
  for (const View& input : call.inputs) text += " " + to_text(input.shape);
  return call.encoding.empty() ? text : text + " from " + call.encoding;
}

}  // namespace

std::string to_text(const Step& step) {
  std::vector<std::string> sites;
  for (const OriginPtr& origin : step.origins) {
    if (origin && std::ranges::count(sites, to_text(*origin)) == 0)
      sites.push_back(to_text(*origin));
  }
  std::string work = std::visit([](const auto& kind) { return describe(kind); }, step.work);
  if (step.is_epilogue) work.insert(0, "+ ");
  return fmt::format("{:<64} # {}", work, fmt::join(sites, "; "));
}

std::string summary(const Plan& plan) {
  return fmt::format("{} steps, {} bytes of temporaries", plan.steps.size(), plan.arena_bytes);
}

std::string to_text(const Plan& plan) {
  std::string text;
  for (const Step& step : plan.steps) text += to_text(step) + "\n";
  return text + summary(plan) + "\n";
}

}  // namespace einloom::plan
