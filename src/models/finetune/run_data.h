// The training and validation data of a run.
#pragma once

#include "models/architecture.h"
#include "models/finetune/finetune.h"
#include "models/finetune/packing.h"

namespace einloom::models {

struct RunData {
  std::int64_t length = 0;
  Packed training;
  std::optional<Packed> validation;
  std::vector<std::int64_t> truncated_lines, dropped_lines;  // of the training file
  /// What the user should know, in lines.
  std::string account;
};

/// Reads, tokenizes, splits and packs. `date` is as in `ChatTemplate`.
RunData read_run_data(const FinetuneOptions& options, const Architecture& model,
                      const std::string& date);

}  // namespace einloom::models
