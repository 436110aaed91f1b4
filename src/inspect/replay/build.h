// Telling one build of ggml from another.
#pragma once

#include <string>
#include <vector>

#include "capture/records.h"

namespace einloom::inspect {

struct Build {
  std::string version, commit;
  /// Empty if they are not known.
  std::vector<capture::Library> libraries;

  /// Whether it is the ggml that einloom has loaded, as far as it tells.
  bool is_own() const;
  /// Whether it has the version and all the libraries of `other`.
  bool includes(const Build& other) const;
  /// As "ggml 0.12.0 (commit 3c585b3)", and then each library that is not einloom's, with the start
  /// of its build id: " [libggml-cpu 1a2b3c4d]".
  std::string text() const;
};

/// The one that computed `graph`.
Build build_of(const capture::GraphRecord& graph);

}  // namespace einloom::inspect
