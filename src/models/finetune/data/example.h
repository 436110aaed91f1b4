// A row of the data, as tokens.
#pragma once

#include "models/finetune/data/place.h"
#include "models/finetune/sequence.h"

namespace einloom::models {

/// What stays together: on one side of the validation split, and in one step.
struct Example {
  /// Prose can be divided without loss, and a plain text is a whole file of it.
  enum class Kind { whole, prose, plain_text };

  std::vector<Sequence> sequences;
  /// Of a preference, the worse answer.
  std::vector<Sequence> rejected;
  Kind kind = Kind::whole;
  Place place;

  /// The tokens that the model reads.
  std::int64_t length() const;
  /// The length of its longest sequence.
  std::int64_t longest() const;
  /// The tokens with a loss.
  std::int64_t learned() const;
  /// The same for copies, wherever they are.
  std::uint64_t hash() const;
};

using ExampleList = std::vector<Example>;

/// The sum of a member such as `&Example::length`.
std::int64_t total(std::span<const Example> examples, std::int64_t (Example::*count)() const);

/// As "100 examples with checksum 1c291ca3", of their tokens and their order.
std::string fingerprint(std::span<const Example> examples);

}  // namespace einloom::models
