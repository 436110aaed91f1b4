// Where the program called one of our hooks.
#pragma once

#include "capture/recorder/origins.h"

namespace einloom::capture {

/// The stack from `caller`, the return address of a hook, outwards.
TensorOriginPtr origin_from(const void* caller);

}  // namespace einloom::capture
