// A slot is an f32 tensor that the trainer keeps beside a weight: some of the optimizer's state, an
// accumulator, or the master copy of a half-precision weight. Graphs see it as a state.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

namespace einloom {

inline constexpr std::string_view slot_prefix = "einloom/";
inline constexpr std::string_view accumulator_slot = "accumulator";
inline constexpr std::string_view master_slot = "master";

inline std::string slot_name(std::string_view kind, std::string_view weight) {
  return fmt::format("{}{}/{}", slot_prefix, kind, weight);
}

/// The accumulator for one part of the loss (train/step/loss_parts.h).
inline std::string accumulator_name(std::size_t part, std::string_view weight) {
  if (part == 0) return slot_name(accumulator_slot, weight);
  return slot_name(fmt::format("{}.{}", accumulator_slot, part), weight);
}

/// The scalar that counts the terms of a part after the first. It stays 0 for a sum.
inline std::string term_count_name(std::size_t part) { return accumulator_name(part, ""); }

/// Whether it is one of those two.
inline bool is_accumulator_name(std::string_view name) {
  return name.starts_with(slot_prefix) &&
         name.substr(slot_prefix.size()).starts_with(accumulator_slot);
}

}  // namespace einloom
