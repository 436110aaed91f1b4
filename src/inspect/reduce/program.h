// A case as a C++ program that needs only ggml.
#pragma once

#include "inspect/runs/examiner.h"

namespace einloom::inspect {

/// A program that runs `known` on `device`, or on the one that its argument names, and exits with 1
/// unless the failing node's result is as `expected`. It holds its data, and of the capture's text
/// only escaped literals. A hang ends it after `time_limit` seconds.
std::string to_program(const Case& known, const Expectation& expected, const std::string& device,
                       double time_limit);

}  // namespace einloom::inspect
