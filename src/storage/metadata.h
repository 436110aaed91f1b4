// The key-value pairs of a GGUF file.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace einloom {

/// Integers and bools of any width are `int64_t`, and floats are `double`.
using MetadataValue = std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>,
                                   std::vector<double>, std::vector<std::string>>;
using Metadata = std::map<std::string, MetadataValue, std::less<>>;

}  // namespace einloom
