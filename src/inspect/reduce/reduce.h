// Turning a finding into the smallest case that still fails, for a bug report.
#pragma once

#include "inspect/check.h"

namespace einloom::inspect {

struct ReduceOptions {
  CheckOptions check;
  /// The node to reduce, in the first graph where it is wrong. The first wrong one if empty.
  std::optional<int> node;
  /// Is made if it is missing.
  std::string folder;
};

/// How much there is of a case.
struct Extent {
  std::int64_t nodes = 0;
  std::int64_t input_bytes = 0;
};

struct Reduction {
  /// Of `check`: 1 if there is a finding, and else 0 or 3.
  int exit_status = 0;
  /// As in the capture. Nothing is written without one.
  std::optional<Finding> finding;
  /// The same fault in the small capture.
  Finding reduced;
  /// Why the case could not be made to fail here, and so was not shrunk. Empty if it could.
  std::string obstacle;
  /// The ggml that replayed the case, and what it says of the device. Empty if none could.
  std::string build, device_description;
  /// Whether a replay of the small capture needs --ggml.
  bool needs_ggml = false;
  Extent before, after;
  std::vector<std::string> files;
  /// As in `Report`.
  std::vector<std::string> notes, fusion_commands;
};

/// Writes repro.cpp, repro.einloom and summary.md. A finding in recorded values is replayed on the
/// back end that recorded it. Throws as `check` does, if the finding is no fault of a kernel, and
/// if a case that is not confirmed would replace one that was.
Reduction reduce(const std::string& path, const ReduceOptions& options);

/// For a terminal.
std::string to_text(const Reduction& reduction);

}  // namespace einloom::inspect
