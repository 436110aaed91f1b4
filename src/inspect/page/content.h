// Everything that the page shows, and its form as JSON. assets/model.js reads that.
#pragma once

#include "inspect/check.h"
#include "inspect/page/layout.h"
#include "inspect/page/summary.h"
#include "inspect/page/timing.h"

namespace einloom::inspect::page {

struct GraphContent {
  capture::GraphRecord graph;
  Dependencies dependencies;
  Outline outline;
  /// For each scope: its wiring, and its place in `Content::layouts`.
  std::vector<Wiring> wirings;
  std::vector<int> layouts;
  /// For each tensor: its place in `Content::summaries`, or `capture::none`.
  std::vector<int> summaries;
  /// For each node. One that the program skipped has no verdict.
  std::vector<std::optional<Verdict>> verdicts;
  Times times;
};

struct Content {
  std::string title;
  capture::RunRecord run;
  /// Whose values were judged, or empty for the recorded ones; and where the nodes were timed.
  std::string judged_device, timed_device;
  Report report;
  std::vector<GraphContent> graphs;
  std::vector<Layout> layouts;
  std::vector<Summary> summaries;
};

/// Has no "<", so it may stand in a script element whatever the capture's text is.
std::string to_json(const Content& content);

}  // namespace einloom::inspect::page
