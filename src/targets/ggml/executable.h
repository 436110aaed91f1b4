// Running a graph on a ggml device.
#pragma once

#include <einloom/device.h>

#include "runtime/target.h"
#include "targets/ggml/backend.h"

namespace einloom::ggml_target {

/// With `options.strict`, throws if any part of the graph would run on the host.
std::unique_ptr<Executable> make_executable(const ir::Graph& graph, const Bindings& bindings,
                                            std::shared_ptr<Backends> backends,
                                            const DeviceOptions& options);

}  // namespace einloom::ggml_target
