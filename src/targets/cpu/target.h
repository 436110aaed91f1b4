#pragma once

#include <einloom/device.h>

#include "runtime/target.h"

namespace einloom::cpu {

/// With 0 threads, as many as OpenMP would use.
std::shared_ptr<Target> make_target(const DeviceOptions& options);

}  // namespace einloom::cpu
