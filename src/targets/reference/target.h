#pragma once

#include "runtime/target.h"

namespace einloom::reference {

std::shared_ptr<Target> make_target();

}  // namespace einloom::reference
