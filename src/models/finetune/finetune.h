// A whole run of `einloom finetune`. docs/finetuning.md is the guide.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace einloom::models {

/// The options of the command, under the same names. Most of those without a value get one from
/// the data or the model.
struct FinetuneOptions {
  std::string model, output;
  std::vector<std::string> data, validation, columns;
  std::optional<double> validation_split;
  std::optional<std::int64_t> length;
  std::string too_long = "refuse";
  bool skip_bad_lines = false;
  std::string chat_template;
  bool raw = false;
  bool parse_special = false;

  bool full = false;
  std::string adapter;
  std::int64_t rank = 16;
  std::optional<double> alpha;
  double dropout = 0;
  std::vector<std::string> targets;

  std::optional<std::int64_t> steps, epochs, batch, physical_batch;
  std::optional<double> rate;
  double weight_decay = 0;
  double beta = 0.1;
  std::uint64_t seed = 0;
  std::optional<std::int64_t> checkpoint_every;
  bool recompute = false;

  bool dry_run = false;
  std::int64_t samples = 3;
  std::string device = "cpu";
  std::optional<std::string> precision;
  int threads = 0;

  bool only_evaluates() const { return steps == 0; }
};

/// How much data a run had.
struct DataSize {
  std::int64_t examples = 0, rows = 0, tokens = 0, learned_tokens = 0;
};

/// The results on the validation data.
struct Score {
  /// Of a learned token, or of a pair of preferences.
  double loss = 0;
  /// The share of those tokens that were predicted, or of the pairs in the right order.
  double accuracy = 0;
};

/// What llama.cpp answers to a prompt of the data.
struct Sample {
  std::string prompt, expected, before;
  std::optional<std::string> after;
};

struct FinetuneReport {
  enum class Outcome { planned, evaluated, stopped, trained };

  Outcome outcome = Outcome::planned;
  std::string model;  // the base's file
  /// Against llama.cpp, before training.
  double logit_error = 0;
  bool packs = true;
  bool has_preferences = false;
  DataSize training, validation;
  /// Of the training data.
  std::vector<std::int64_t> truncated_lines, dropped_lines, skipped_lines;
  std::set<std::string> unused_keys;
  std::int64_t length = 0;
  double rate = 0;
  std::size_t memory = 0;
  bool recomputed = false;
  std::string precision;
  std::optional<double> expected_seconds;

  std::int64_t resumed_at = 0, steps = 0;
  /// The step at which the run ends, unless a signal stops it.
  std::int64_t planned_steps = 0;
  bool ended_early = false;
  /// The step whose weights the output holds.
  std::int64_t best_step = 0;
  std::optional<double> tokens_per_second;  // the median of the steps
  std::optional<double> training_loss;      // of the last epoch
  std::optional<Score> before, after;

  std::vector<Sample> samples;
  bool samples_are_held_out = false;
  /// The adapter changes tied embeddings, so llama.cpp runs it only once it is merged.
  bool needs_merging = false;
  /// A template that is not the model's own.
  std::string chat_template;
  std::string checkpoint, stopped_adapter, log, curve;
};

/// Tells its progress on standard error. Of several processes, only the first tells and writes,
/// and all throw the same errors.
FinetuneReport finetune(const FinetuneOptions& options);

}  // namespace einloom::models
