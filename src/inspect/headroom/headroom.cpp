#include "inspect/headroom/headroom.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/parallel.h"
#include "capture/printable.h"

namespace einloom::inspect::headroom {
namespace {

using capture::GraphRecord;
using capture::printable;
using capture::TensorRecord;

/// For each tensor: whether its memory is the mask of a softmax or of attention.
std::vector<bool> find_masks(const GraphRecord& graph) {
  std::vector<bool> is_mask(graph.tensors.size());
  for (const TensorRecord& tensor : graph.tensors) {
    const std::size_t slot = tensor.op == "SOFT_MAX" ? 1 : tensor.op == "FLASH_ATTN_EXT" ? 3 : 0;
    if (slot == 0 || slot >= tensor.sources.size()) continue;
    // Views, paddings and the scheduler's copies lead back to the cast.
    for (int at = tensor.sources[slot]; at != capture::none && !is_mask[at];) {
      is_mask[at] = true;
      const TensorRecord& mask = graph.tensors[at];
      at = mask.type != "f16"     ? capture::none
           : mask.sources.empty() ? mask.copy_of
                                  : mask.sources[0];
    }
  }
  return is_mask;
}

/// Without hazards, the op has none, or else its `reason` says why they are not known.
Exposure measure(const capture::Reader& reader, const GraphRecord& graph, int index, bool is_mask) {
  const capture::NodeRecord& node = graph.nodes[index];
  const TensorRecord& tensor = graph.tensors[node.tensor];
  if (node.state == capture::NodeState::skipped || !may_use_f16(tensor)) return {};
  Exposure exposure{.op = describe(graph, index)};
  try {
    Operation operation = load_operation(reader, graph, node);
    if (const std::string stray = find_stray_index(operation); !stray.empty()) throw Unfit(stray);
    if (operation.result.type() == GGML_TYPE_F16) {
      if (node.output == capture::no_value) throw Unfit("the capture lacks its result");
      operation.result =
          View(tensor, std::make_shared<const Bytes>(reader.value(node.output, tensor)));
    }
    exposure.hazards = hazards_of(operation, is_mask);
    std::ranges::stable_sort(exposure.hazards, {}, &Hazard::headroom);
  } catch (const Unfit& unfit) {
    exposure.op.reason = unfit.what();
  }
  return exposure;
}

/// Keeps the worst of each hazard of an op that recurs, so that its remedy holds for all graphs.
void merge(Exposure& known, Exposure other) {
  if (other.hazards[0].headroom() < known.hazards[0].headroom()) std::swap(known, other);
  for (const Hazard& hazard : other.hazards) {
    const auto same = std::ranges::find(known.hazards, hazard.what, &Hazard::what);
    if (same == known.hazards.end()) {
      known.hazards.push_back(hazard);
    } else {
      same->peak = {std::max(same->peak.in_order, hazard.peak.in_order),
                    std::max(same->peak.bound, hazard.peak.bound)};
    }
  }
  std::ranges::stable_sort(known.hazards, {}, &Hazard::headroom);
}

class Ranking {
 public:
  explicit Ranking(double margin) : report_{.margin = margin} {}

  void add(const capture::Reader& reader, const GraphRecord& graph) {
    ++report_.graphs;
    const std::vector<bool> is_mask = find_masks(graph);
    std::vector<Exposure> measured(graph.nodes.size());
    for_each_in_parallel(measured.size(), [&](std::size_t node) {
      measured[node] = measure(reader, graph, node, is_mask[graph.nodes[node].tensor]);
    });
    std::map<std::string, int> namesakes;
    for (Exposure& exposure : measured) {
      const Finding& op = exposure.op;
      if (!op.reason.empty() && report_.unmeasured++ == 0) report_.first_unmeasured = op;
      if (exposure.hazards.empty()) continue;
      const std::string name = fmt::format("{:?}{:?}{:?}{:?}", op.op, op.name, op.group, op.site);
      const auto [place, is_new] =
          places_.try_emplace({name, namesakes[name]++}, report_.ops.size());
      if (is_new) {
        report_.ops.push_back(std::move(exposure));
      } else {
        merge(report_.ops[place->second], std::move(exposure));
      }
    }
  }

  HeadroomReport finish() && {
    std::ranges::stable_sort(report_.ops, {},
                             [](const Exposure& op) { return op.hazards[0].headroom(); });
    for (const Exposure& op : report_.ops) {
      report_.overflowing += op.hazards[0].overflows();
      report_.at_risk += report_.is_at_risk(op.hazards[0]);
    }
    return std::move(report_);
  }

 private:
  HeadroomReport report_;
  /// In `report_.ops`, by what names an op and by how many of that name came before in its graph.
  std::map<std::pair<std::string, int>, std::size_t> places_;
};

std::string details(const HeadroomReport& report, const Exposure& exposure) {
  const Finding& op = exposure.op;
  std::string text =
      fmt::format("{}: {}\n", exposure.hazards[0].overflows() ? "Overflows" : "At risk", title(op));
  add_field(text, "site", op.site);
  add_field(text, "group", op.group);
  add_field(text, "sources", fmt::to_string(fmt::join(op.sources, ", ")));
  for (const Hazard& hazard : exposure.hazards) {
    if (!report.is_at_risk(hazard)) continue;
    add_field(
        text, "hazard",
        fmt::format("{}: {:.6g}, headroom {:.2f}x (back ends: {})", hazard.what,
                    hazard.peak.in_order, hazard.headroom(), fmt::join(hazard.back_ends, ", ")));
    add_field(text, "remedy", report.remedy(exposure, hazard));
  }
  return text + "\n";
}

}  // namespace

double HeadroomReport::safe_scale(const Exposure& exposure, const Hazard& hazard) const {
  if (hazard.source < 0 || !is_at_risk(hazard)) return 1;
  double bound = 0;
  for (const Hazard& other : exposure.hazards) {
    if (other.source == hazard.source) bound = std::max(bound, other.peak.bound);
  }
  return std::isfinite(bound) ? std::ldexp(1.0, std::ilogb(largest_f16 / margin / bound)) : 1;
}

std::string HeadroomReport::remedy(const Exposure& exposure, const Hazard& hazard) const {
  if (!is_at_risk(hazard)) return "";
  const double scale = safe_scale(exposure, hazard);
  if (scale == 1) return hazard.wider.empty() ? "none: its sums overflow f32 too" : hazard.wider;
  return fmt::format("{0}{1}scale source {2} by 1/{3} and {4} by {3}", hazard.wider,
                     hazard.wider.empty() ? "" : ", or ", hazard.source, 1 / scale,
                     hazard.undone_on);
}

HeadroomReport measure_headroom(const std::string& path, const HeadroomOptions& options) {
  if (!(options.margin >= 1 && options.margin <= 1024))
    fail("--margin is a factor from 1 to 1024, not {}", options.margin);
  const capture::Reader reader(path);
  const std::vector<std::int64_t> numbers = choose_graphs(reader, "--graphs", options.graphs);
  if (numbers.empty()) fail("{} holds no graph", path);
  Ranking ranking(options.margin);
  for (const std::int64_t number : numbers) ranking.add(reader, reader.graph(number));
  return std::move(ranking).finish();
}

std::string to_text(const HeadroomReport& report, std::size_t top) {
  const std::span shown(report.ops.data(), std::min(top, report.ops.size()));
  std::string text;
  for (const Exposure& exposure : shown) {
    if (report.is_at_risk(exposure.hazards[0])) text += details(report, exposure);
  }
  if (!shown.empty()) text += fmt::format("{:>9}  {:>9}  {:<27}  op\n", "headroom", "peak", "of");
  for (const Exposure& exposure : shown) {
    const Hazard& worst = exposure.hazards[0];
    text += fmt::format("{:>8.{}f}x  {:>9.6g}  {:<27}  {}\n", worst.headroom(),
                        worst.headroom() < 100 ? 2 : 0, worst.peak.in_order, worst.what,
                        title(exposure.op));
  }
  if (!shown.empty()) text += "\n";
  if (const auto& first = report.first_unmeasured) {
    text +=
        fmt::format("Not measured: {}{}: {}\n", title(*first),
                    report.unmeasured > 1 ? fmt::format(" and {} more", report.unmeasured - 1) : "",
                    printable(first->reason));
  }
  return text + fmt::format(
                    "Ops that use f16 in {} graph{}: {}. Overflowing: {}. Others with less "
                    "than {}x headroom: {}.\n",
                    report.graphs, report.graphs == 1 ? "" : "s", report.ops.size(),
                    report.overflowing, report.margin, report.at_risk - report.overflowing);
}

}  // namespace einloom::inspect::headroom
