// A whole run of `einloom merge`. docs/merging.md is the guide.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace einloom::models {

/// The options of the command, under the same names.
struct MergeOptions {
  std::string model, adapter, output;
  std::vector<std::string> data, columns;
  bool raw = false;
  std::string type;
  std::int64_t tokens = 1536;
  std::uint64_t seed = 0;
};

/// How far the predictions of some models are from those of the base with its adapter, as mean
/// Kullback-Leibler divergences.
struct Divergences {
  std::int64_t tokens = 0;
  double base = 0, merged = 0;
  double noise = 0;  // what llama.cpp's rounding of activations alone makes
};

struct MergeReport {
  bool written = false;
  std::int64_t tensors = 0;
  /// The tensors whose type has changed, by the old and the new type.
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> raised;
  double kept_in_weights = 0;
  /// Unless the model was not run.
  std::optional<Divergences> divergences;
  /// Unless the adapter has too little effect on the text to tell.
  std::optional<double> kept_in_outputs;
  std::string modelfile;  // empty if none was written
  /// What the user should know.
  std::vector<std::string> notes;

  double kept() const { return kept_in_outputs.value_or(kept_in_weights); }
};

/// Writes nothing if most of the adapter's effect is lost. Tells its progress on standard error.
MergeReport merge(const MergeOptions& options);

}  // namespace einloom::models
