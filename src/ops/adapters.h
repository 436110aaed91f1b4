// LoRA within a trace. The model receives W + scale B A for an adapted weight, which is right for
// any use. Products and lookups see through that sum and work with its parts, so that it stays
// unused and is never computed.
#pragma once

#include <einloom/lora.h>

#include "ops/builder.h"

namespace einloom {

/// Whether `name` is that of an A or a B.
bool is_adapter_name(std::string_view name);
/// The name of the weight that this A or B adapts.
inline std::string adapted_weight_of(const std::string& name) {
  return name.substr(0, name.rfind('.'));
}
/// Whether the A or B of this name belongs to a target.
bool picks_adapter(const LoraOptions& options, const std::string& name);
/// Throws, in the name of `owner`, if an option is out of range.
void check_lora_options(const LoraOptions& options, std::string_view owner);

/// The matrix `base[n k] + scale * b[n r] a[r k]`. For experts, all three have a first axis more.
struct LowRank {
  Tensor base, a, b;
  double scale = 1;
  double dropout = 0;

  /// `x[... k]` times the transpose: f32 `[... n]`.
  Tensor times(Tensor x) const;
  /// The rows at `indices[1 m]`: f32 `[1 m k]`.
  Tensor rows(Tensor indices) const;
  /// For experts: as `expert_matmul`.
  Tensor routed(Tensor x, Tensor indices, bool sums) const;
};

/// The parts of `x[1... n k]`, if it is the whole of an adapted weight or of its transpose.
std::optional<LowRank> as_low_rank(const Tensor& x);
/// The parts of `x[e n k]`, if it is the whole of a weight that is adapted as experts.
std::optional<LowRank> as_low_rank_experts(const Tensor& x);
/// Whether `x` is a weight that is adapted as one matrix, in any shape.
bool is_adapted_as_matrix(const Tensor& x);

/// The adapters of one trace.
class Adapters {
 public:
  explicit Adapters(LoraOptions options) : options_(std::move(options)) {}

  /// What the model receives for the declared `weight`.
  Tensor adapt(const std::string& name, const Tensor& weight);
  /// The parts of `sum[out in]` or `sum[experts out in]`, if it is an adapted weight.
  std::optional<LowRank> parts_of(Builder& builder, ir::Value sum) const;
  /// Once the model is traced: throws, in the name of `owner`, if a target picked no weight.
  void check_targets(std::string_view owner) const;

 private:
  friend class WithoutAdapters;

  // Tensors would keep the builder alive, which owns this.
  struct Parts {
    ir::Value base, a, b;
  };

  LoraOptions options_;
  std::vector<std::string> matrices_;  // the names that the targets pick from
  std::map<std::string, ir::Value> sums_;
  std::map<ir::NodeId, Parts> parts_;
  bool is_suspended_ = false;
};

/// While it lives, the model of the trace that `x` belongs to receives its base's weights.
class WithoutAdapters {
 public:
  explicit WithoutAdapters(const Tensor& x) : adapters_(Builder::of(x).adapters()) {
    suspend(true);
  }
  WithoutAdapters(const WithoutAdapters&) = delete;
  WithoutAdapters& operator=(const WithoutAdapters&) = delete;
  ~WithoutAdapters() { suspend(false); }

 private:
  void suspend(bool suspended) {
    if (adapters_ != nullptr) adapters_->is_suspended_ = suspended;
  }

  Adapters* adapters_;
};

}  // namespace einloom
