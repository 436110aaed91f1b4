// Holding out data for validation.
#pragma once

#include "models/finetune/data/example.h"

namespace einloom::models {

/// Moves examples out of `examples`: a random choice with all their copies, and the end of each
/// plain text. Without a `share`, that is 5% and at most 200 examples, but up to a tenth if it
/// takes that to measure anything, and nothing if a tenth is too little.
ExampleList hold_out(ExampleList& examples, std::optional<double> share, std::uint64_t seed);

/// How many of `validation` have a copy in `training`.
std::int64_t count_copies(std::span<const Example> validation, std::span<const Example> training);

}  // namespace einloom::models
