// Adding an adapter's update to a weight, in the weight's own type.
//
// The base lies on its grid, and the update is a small part of a step, so rounding to nearest gives
// the base back. Rounding at random is right on average, but adds noise. Where the weight's inputs
// are known, the error that they would show is fed back: a few more weights move to cancel it.
#pragma once

#include <cstdint>
#include <vector>

#include "models/finetune/lora_adapter.h"
#include "models/merge/input_moments.h"

namespace einloom::models {

/// Whether `merge_tensor` can write this type.
bool can_round_to(ggml_type type);

/// How much of an update is in a change: the projection of the change on it.
struct Survival {
  double overlap = 0, energy = 0;

  void operator+=(const Survival& other) {
    overlap += other.overlap;
    energy += other.energy;
  }
  double share() const { return energy > 0 ? overlap / energy : 1; }
};

struct Rounding {
  ggml_type type = GGML_TYPE_F32;  // of the result
  std::uint64_t key = 0;           // of its random numbers
  InputMoments inputs;             // may be empty
};

struct MergedTensor {
  std::vector<std::byte> bytes;
  Survival survival;
};

/// `base + scale * B A`, the same on any number of cores. Throws if it does not fit the type.
MergedTensor merge_tensor(const GgufTensor& base, const AdaptedWeight& update, double scale,
                          const Rounding& rounding);

}  // namespace einloom::models
