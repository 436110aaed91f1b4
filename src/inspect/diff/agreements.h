// How far a port is known to be right: which tensors the activations vouch for.
#pragma once

#include "inspect/diff/trials.h"

namespace einloom::inspect {

/// Tensors go by their `index` in the `Dataflow`, and trials by their `number`.
class Agreements {
 public:
  Agreements(const Dataflow& flow, std::span<const Trial> trials);

  /// The first trial whose counterpart differs, and the last before it that agrees, or
  /// `capture::none`.
  int first_different() const { return different_; }
  int last_agreeing() const { return last_agreeing_; }

  /// Whether a tensor, or one computed from it, agrees with an activation.
  bool is_verified(int index) const { return verified_[index]; }
  /// The latest agreeing trial that a tensor was computed from, or `capture::none`.
  int latest_before(int index) const { return latest_[index]; }
  /// Whether nothing vouches for a node, and it comes at the right time to hold that activation.
  bool could_hold(int index, int number) const;
  /// The sources of a node that were computed from an activation, unlike weights.
  std::vector<int> variable_sources(int index) const;
  bool adds_bias(int index) const;

 private:
  const Dataflow& flow_;
  std::span<const Trial> trials_;
  int different_ = capture::none, last_agreeing_ = capture::none;
  std::vector<bool> verified_, leads_to_difference_;
  std::vector<int> latest_;
};

}  // namespace einloom::inspect
