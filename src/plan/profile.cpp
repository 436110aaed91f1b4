#include "plan/profile.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>

namespace einloom::plan {
namespace {

std::string kind_of(const Step& step) {
  if (step.loop() != nullptr) return "loops";
  const ir::Op op = std::get<Call>(step.work).op;
  switch (op) {
    case ir::Op::matmul:
    case ir::Op::expert_matmul:
    case ir::Op::expert_weight_gradient:
    case ir::Op::convolution:
    case ir::Op::transposed_convolution:
    case ir::Op::convolution_weight_gradient: return "products and convolutions";
    case ir::Op::attention:
    case ir::Op::attention_gradient: return "attention";
    case ir::Op::recurrence:
    case ir::Op::recurrence_gradient: return "recurrences";
    default: return "other kernels";
  }
}

/// A loop may serve several groups, and counts for the last of them.
std::string group_of(const Step& step) {
  const OriginPtr origin = step.origins.empty() ? nullptr : step.origins.back();
  if (origin && origin->call == "optimizer") return "(optimizer)";
  if (!origin || origin->groups.empty()) return "(no group)";
  return fmt::to_string(fmt::join(origin->groups, "."));
}

class Table {
 public:
  Table(const Plan& plan, std::vector<double> seconds)
      : plan_(plan),
        seconds_(std::move(seconds)),
        total_(std::reduce(seconds_.begin(), seconds_.end())) {}

  std::string steps() const {
    std::string text;
    for (std::size_t i = 0; i < seconds_.size(); ++i)
      text += row(seconds_[i], to_text(plan_.steps[i]));
    return text + row(total_, summary(plan_));
  }

  /// The largest first.
  std::string totals_by(std::string (*key)(const Step&)) const {
    std::map<std::string, double> totals;
    for (std::size_t i = 0; i < seconds_.size(); ++i) totals[key(plan_.steps[i])] += seconds_[i];
    std::multimap<double, std::string, std::greater<>> sorted;
    for (const auto& [name, seconds] : totals) sorted.emplace(seconds, name);
    std::string text;
    for (const auto& [seconds, name] : sorted) text += row(seconds, name);
    return text;
  }

 private:
  std::string row(double seconds, std::string_view what) const {
    return fmt::format("{:10.1f} us {:5.1f}%  {}\n", seconds * 1e6,
                       total_ > 0 ? 100 * seconds / total_ : 0, what);
  }

  const Plan& plan_;
  std::vector<double> seconds_;
  double total_;
};

}  // namespace

void Profile::begin_run() {
  for (auto& step : seconds_) step[runs_ % kept_runs] = 0;
  ++runs_;
}

std::vector<double> Profile::medians() const {
  const std::size_t count = std::min(runs_, kept_runs);
  std::vector<double> medians;
  medians.reserve(seconds_.size());
  for (auto step : seconds_) {
    std::ranges::sort(std::span(step).first(count));
    medians.push_back(step[(count - 1) / 2]);
  }
  return medians;
}

std::string Profile::to_text(const Plan& plan) const {
  if (runs_ == 0) return plan::to_text(plan);
  const Table table(plan, medians());
  return fmt::format("{}\nby kind:\n{}\nby group:\n{}", table.steps(), table.totals_by(kind_of),
                     table.totals_by(group_of));
}

}  // namespace einloom::plan
