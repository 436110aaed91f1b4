// A tiny model of any architecture that llama.cpp knows.
#pragma once

#include <string>
#include <vector>

#include "models/tiny_model.h"

namespace einloom::testing {

/// Its keys come from `architectures.txt`, and llama.cpp says which tensors they call for. Throws
/// if llama.cpp cannot make the model.
TinyModel tiny_model_of(const std::string& architecture);

/// Some that have each kind of layer, or those in EINLOOM_TEST_ARCHITECTURES, between spaces.
std::vector<std::string> tested_architectures();

}  // namespace einloom::testing
