// What the verbs that check a capture share: options, progress and the JSON of a finding.
#pragma once

#include <chrono>
#include <nlohmann/json_fwd.hpp>

#include "inspect/check.h"
#include "verbs.h"

namespace einloom::tools {

/// Adds --device, --ggml, --graphs and the options of replay.
void add_check_options(CLI::App& verb, inspect::CheckOptions& options);

/// A line on standard error: redrawn on a terminal, and added now and then to a log.
class ProgressLine {
 public:
  ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  void show(const inspect::Progress& at);

 private:
  using Clock = std::chrono::steady_clock;

  bool on_terminal_;
  Clock::time_point shown_ = Clock::now();
};

nlohmann::ordered_json finding_json(const inspect::Finding& finding);

}  // namespace einloom::tools
