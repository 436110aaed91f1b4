// A whole run of `einloom finetune`. docs/finetuning.md is the guide.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace einloom::models {

/// The options of the command, under the same names.
struct FinetuneOptions {
  std::string model, data, output;
  std::string validation;
  std::optional<double> validation_split;
  std::optional<std::int64_t> length;
  std::string chat_template;
  bool parse_special = false;

  bool full = false;
  std::int64_t rank = 16;
  std::optional<double> alpha;
  double dropout = 0;
  std::vector<std::string> targets = {"attn_q",   "attn_k", "attn_v",  "attn_output",
                                      "ffn_gate", "ffn_up", "ffn_down"};

  std::optional<std::int64_t> steps, epochs;
  std::int64_t batch = 4;
  std::optional<std::int64_t> physical_batch;
  std::optional<double> rate;
  double weight_decay = 0;
  std::uint64_t seed = 0;
  std::int64_t checkpoint_every = 20;
  bool recompute = false;

  std::string device = "cpu";
  int threads = 0;
};

/// How much data a run had.
struct DataSize {
  std::int64_t examples = 0, rows = 0, tokens = 0, learned_tokens = 0;
};

struct FinetuneReport {
  DataSize training, validation;
  std::vector<std::int64_t> truncated_lines, dropped_lines;
  std::size_t memory = 0;
  bool recomputed = false;

  std::int64_t resumed_at = 0;
  /// Fewer than planned if a signal ended the run. There is then a checkpoint, and no output.
  std::int64_t steps = 0;
  std::int64_t planned_steps = 0;
  std::optional<double> tokens_per_second;  // the median of the steps
  std::optional<double> training_loss;      // of the last epoch
  std::optional<double> validation_loss_before, validation_loss;
  std::string checkpoint, log, curve;

  bool finished() const { return steps == planned_steps; }
};

/// Tells its progress on standard error. Of several processes, only the first tells and writes,
/// and all throw the same errors.
FinetuneReport finetune(const FinetuneOptions& options);

}  // namespace einloom::models
