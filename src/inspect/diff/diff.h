// Comparing a capture with another, or with the activations that PyTorch computed.
#pragma once

#include "inspect/diff/diff_report.h"

namespace einloom::inspect {

struct DiffOptions {
  /// As "3-5". Empty for all. `other_graphs` are those of the second capture, if they are others.
  std::string graphs, other_graphs;
  /// With it, any larger error is a difference, and no smaller one is.
  std::optional<double> tolerance;
  /// A file that pairs activations with nodes. May be empty.
  std::string map;
};

/// Either path may be a safetensors file of activations. Throws an `Error` for bad input.
DiffReport diff(const std::string& a, const std::string& b, const DiffOptions& options);

/// Ends with the first graph that differs. It holds two tensors in memory at a time.
DiffReport diff_captures(const capture::Reader& a, const capture::Reader& b,
                         const DiffOptions& options);

DiffReport diff_activations(const capture::Reader& capture, const std::string& path,
                            const DiffOptions& options);

}  // namespace einloom::inspect
