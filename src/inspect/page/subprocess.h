// Running another program to its end.
#pragma once

#include <string>
#include <vector>

namespace einloom::inspect::page {

/// Gives `input` to `command`, without a shell, and returns what it prints. Throws an `Error` with
/// its messages if it cannot be run or fails.
std::string run_program(const std::vector<std::string>& command, const std::string& input);

}  // namespace einloom::inspect::page
