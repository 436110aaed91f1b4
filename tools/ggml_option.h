// --ggml, and how a verb starts the child process that replays nodes.
#pragma once

#include "inspect/check.h"
#include "verbs.h"

namespace einloom::tools {

/// Makes `options` replay on an argument of --ggml, or as without one if it is empty. From then on,
/// types that only that ggml has are decoded by it. Throws if the folder has no ggml.
void choose_ggml(inspect::CheckOptions& options, const std::string& ggml);

/// Adds --ggml to a verb that replays.
void add_ggml_option(CLI::App& verb, inspect::CheckOptions& options);
/// The same for a verb that only decodes.
void add_ggml_option(CLI::App& verb);

}  // namespace einloom::tools
