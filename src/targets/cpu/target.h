#pragma once

#include "runtime/target.h"

namespace einloom::cpu {

/// With 0 threads, as many as OpenMP would use.
std::shared_ptr<Target> make_target(int threads);

}  // namespace einloom::cpu
