// A capture's text comes from a stranger, and must not drive the terminal.
#pragma once

#include <string>
#include <string_view>

namespace einloom::capture {

/// With control characters and broken UTF-8 as escapes. Other text is unchanged.
std::string printable(std::string_view text);

}  // namespace einloom::capture
