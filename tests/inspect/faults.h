// Models with the ops that back ends fuse, and running programs with a fault planted in ggml.
#pragma once

#include "scene.h"
#include "support/command.h"

namespace einloom::testing {

/// Two layers as llama.cpp builds them, in reused memory: rotated attention through a cache, and
/// then experts. The first layer's nodes are named "norm", "scaled", "query", "weights" and
/// "residual".
void add_layers(Scene& s, std::int64_t tokens);

/// The number of the first node with that name in graph 0 of a capture.
int node_named(const std::string& path, const std::string& name);

/// `command`, with subjects/faulty_ggml.cpp preloaded.
std::vector<std::string> with_fault(const std::string& fault, std::vector<std::string> command);

/// Whether ggml has this device, as "Vulkan0".
bool has_device(const std::string& name);

}  // namespace einloom::testing
