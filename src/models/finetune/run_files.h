// The files that a run keeps beside its output.
#pragma once

#include <string>
#include <vector>

namespace einloom::models {

/// The first of `inputs` that writing `outputs` would replace, or null.
const std::string* first_overwritten(const std::vector<std::string>& inputs,
                                     const std::vector<std::string>& outputs);

struct RunFiles {
  explicit RunFiles(const std::string& output);

  /// Throws if any of them is one of `inputs`.
  void require_apart_from(const std::vector<std::string>& inputs) const;
  /// Creates the output's folder. Throws if the log or the checkpoint would replace what is none.
  void prepare() const;
  /// Creates the checkpoint's folder, with the notes that a resumed run needs.
  void begin(const std::string& notes_text, bool resumes) const;
  void remove_checkpoint() const;

  std::string output, log, curve;
  std::string checkpoint;    // a folder, which holds the others
  std::string state, notes;  // the trainer's checkpoint, and what it leaves out
  std::string best;          // the trainer's checkpoint at the lowest validation loss
  std::string adapter;       // as of `state`, for llama.cpp
};

}  // namespace einloom::models
