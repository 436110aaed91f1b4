// The output of `--json`.
#pragma once

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace einloom::tools {

using Json = nlohmann::ordered_json;

/// On one line of standard output, whatever bytes its texts hold.
inline void print_json(const Json& json) {
  fmt::println("{}", json.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace einloom::tools
