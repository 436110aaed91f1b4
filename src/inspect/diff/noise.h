// How large an error two correct runs may show. docs/comparing.md has this as a table.
#pragma once

#include <string_view>

#include "capture/records.h"

namespace einloom::inspect {

/// The largest error that is no jump, where the noise so far is `noise`.
double allowed_error(double noise);

/// The largest error that noise may leave in the last tensor, where no op rounds by more than
/// `rounding`.
double allowed_in_result(double rounding);

/// The error of storing values as "f16" or "bf16"; that of f32 arithmetic for any other type.
double rounding_error(std::string_view type);

/// The largest error that storing the same values as this tensor's type explains.
double allowed_storage_error(const capture::TensorRecord& tensor);

/// Follows the noise along one graph. An error that was measured stays with all that is computed
/// from it, since it may hide in a sum and come out again in a norm. One that was only assumed,
/// from an op's precision or a weight's type, lasts until the next measurement.
class Noise {
 public:
  /// `carried` is what earlier graphs may have left in the leaves that are no weights.
  Noise(const capture::GraphRecord& graph, double carried);

  /// Gives each result up to this node's the noise of its sources and its own rounding.
  void advance_to(int node);
  /// Notes an error that was accepted.
  void settle(int tensor, double error);

  double at(int tensor) const;
  /// The largest error that the types and the ops so far were assumed to make.
  double coarsest_rounding() const { return coarsest_rounding_; }

 private:
  struct Level {
    double measured = 0, assumed = 0;
  };

  void pass_through(int node);

  const capture::GraphRecord& graph_;
  std::vector<Level> levels_;
  int passed_ = 0;
  double coarsest_rounding_ = 0;
};

}  // namespace einloom::inspect
