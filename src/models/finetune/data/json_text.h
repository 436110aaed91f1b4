// JSON from users' files, within limits.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>

namespace einloom::models {

/// A template prints tools and arguments with their keys in the data's order.
using OrderedJson = nlohmann::ordered_json;

/// The length of the value with which `text` starts, going by its brackets and quotes alone.
/// Nothing if the text ends first.
std::optional<std::size_t> json_value_length(std::string_view text);

/// Throws an `Error` with the cause, which starts with "it".
OrderedJson parse_json(std::string_view text);

}  // namespace einloom::models
