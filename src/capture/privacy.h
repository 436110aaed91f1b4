// Captures and their pages go into public bug reports, so they name no secret and no folder.
// Applying any of these twice changes nothing more.
#pragma once

#include <string_view>

#include "capture/records.h"

namespace einloom::capture {

/// Keeps the program's name, the names of options and short numbers. Other words become "...".
std::vector<std::string> public_command(const std::vector<std::string>& command);

/// For a sentence or a function's name: each path in it becomes its last part.
std::string without_folders(std::string_view text);

/// Leaves the libraries, and the files and modules of every frame, only their names.
void remove_folders(GraphRecord& graph);

}  // namespace einloom::capture
