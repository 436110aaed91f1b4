// Predicting from a healthy capture which ops overflow on back ends that compute in f16.
#pragma once

#include "inspect/headroom/hazards.h"
#include "inspect/report.h"

namespace einloom::inspect::headroom {

struct HeadroomOptions {
  /// The graphs to measure, as "3", "3-5" or "3-". Empty for all.
  std::string graphs;
  /// An op is at risk with less headroom than this, and a remedy's scale leaves it this much.
  double margin = 4;
};

/// An op that holds values in f16 somewhere.
struct Exposure {
  /// In the graph that came closest, if the op recurs in several.
  Finding op;
  /// The least headroom first. Never empty.
  std::vector<Hazard> hazards;
};

struct HeadroomReport {
  double margin = 0;
  std::int64_t graphs = 0;
  /// The least headroom first.
  std::vector<Exposure> ops;
  /// The ops at risk include those that overflow.
  std::int64_t overflowing = 0, at_risk = 0;
  /// The nodes that could not be measured.
  std::int64_t unmeasured = 0;
  std::optional<Finding> first_unmeasured;

  bool is_at_risk(const Hazard& hazard) const {
    return hazard.overflows() || hazard.headroom() < margin;
  }
  /// The largest power of two on `hazard`'s source that leaves the margin to all of the op's
  /// hazards with that source, in any order of additions. 1 if it needs none, or none helps.
  double safe_scale(const Exposure& exposure, const Hazard& hazard) const;
  /// A sentence, or empty if `hazard` is not at risk.
  std::string remedy(const Exposure& exposure, const Hazard& hazard) const;
  /// 1 if an op overflows, else 3 if some were not measured, else 0.
  int exit_status() const { return overflowing > 0 ? 1 : unmeasured > 0 ? 3 : 0; }
};

/// Throws for a damaged capture, a graph that was not recorded or a margin outside 1 to 1024.
HeadroomReport measure_headroom(const std::string& path, const HeadroomOptions& options);

/// The `top` ops with the least headroom, for a terminal.
std::string to_text(const HeadroomReport& report, std::size_t top);

}  // namespace einloom::inspect::headroom
