// The model that is exported: its weights with the adapters merged, and its programs.
#pragma once

#include <map>

#include "export/signature.h"
#include "ops/builder.h"

namespace einloom::exporting {

/// It works on a copy of the weights, so the user's caches stay as they are. State starts as
/// `Weights::save` would write it: without what inference has left in it.
class SourceModel {
 public:
  /// Throws where a `Program` would, and if the weights have adapters that `lora` leaves out.
  SourceModel(std::span<const Signature> signatures, const Weights& weights,
              const std::optional<LoraOptions>& lora);

  Device device() const { return copy_.device(); }
  /// For a trace with no adapters, and no quantized weights.
  TraceOptions trace_options() const;
  /// The values that such a trace stands for. Of a state, the first.
  Array values(const std::string& name) const;
  bool contains(const std::string& name) const { return copy_.contains(name); }
  /// Whether an exported function updates it.
  bool is_state(const std::string& name) const { return first_states_.contains(name); }

  /// The weights that were never set, loaded or trained.
  const std::vector<std::string>& untrained() const { return untrained_; }

  std::vector<Array> run(std::size_t function, const std::vector<Array>& inputs) {
    return programs_[function](inputs);
  }
  Array current_state(const std::string& name) const { return copy_.get(name); }
  void reset_state();

 private:
  void copy_tensors(const Weights& weights, const ir::Graph& traced);

  Weights copy_;
  std::optional<LoraOptions> lora_;
  std::map<std::string, Array> first_states_;
  std::vector<std::string> untrained_;
  std::vector<Program> programs_;
};

/// The arguments of a trace of the function at these sizes.
std::vector<Tensor> arguments_at(Builder& builder, const Signature& signature,
                                 const AxisSizes& sizes);
std::vector<Array> examples_of(const Signature& signature);

}  // namespace einloom::exporting
