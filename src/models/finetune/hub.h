// Models that are named on Hugging Face.
#pragma once

#include <string>

namespace einloom::models {

/// The local path of the model that the user named. `hf:OWNER/REPO`, with an optional `:QUANT` or
/// `:FILE.gguf`, is downloaded to the Hub's cache with all its parts, unless it is there. `hf.co/`
/// may stand for `hf:`. Any other name is a path, so a mistyped one never reaches the network.
std::string resolve_model(const std::string& name);

}  // namespace einloom::models
