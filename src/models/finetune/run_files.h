// The files that a run keeps beside its output.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace einloom::models {

/// Texts of one line, by name.
using Notes = std::map<std::string, std::string>;

struct RunFiles {
  explicit RunFiles(const std::string& output);

  /// Throws if any of them is one of `inputs`, or the log or the checkpoint would replace what is
  /// none.
  void check(const std::vector<std::string>& inputs) const;
  /// Creates the checkpoint's folder, with the notes that a resumed run needs.
  void begin(const Notes& notes) const;
  void remove_checkpoint() const;

  std::string output, log, curve;
  std::string checkpoint;    // a folder, which holds the other two
  std::string state, notes;  // the trainer's checkpoint, and what it leaves out
};

Notes read_notes(const std::string& path);

}  // namespace einloom::models
