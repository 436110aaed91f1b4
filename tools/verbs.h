// The verbs of the `einloom` command, one file each.
#pragma once

#include <CLI/CLI.hpp>

namespace einloom::tools {

/// The exit status for bad usage or input.
inline constexpr int bad_input = 2;

// Each adds a subcommand, whose callback does the work and throws an `Error` for bad input.

void add_devices(CLI::App& app);
void add_explain(CLI::App& app);

}  // namespace einloom::tools
