// A tensor's record as the statements that make it, which are both C and C++.
#pragma once

#include "capture/records.h"

namespace einloom::ggml_ops {

/// Declares `names[tensor]` in the context `ctx`. It calls ggml's constructor for the common ops,
/// whose spelling is the same from 0.12 to 1.0, and assigns the fields that are left. Unless the
/// record `is_constructed`, its layout may be one that a constructor refuses, as after a reduction.
/// Ops and types become code, so they must be ggml's.
std::string c_definition(const capture::GraphRecord& graph, int tensor,
                         std::span<const std::string> names, bool is_constructed);

/// The first line of a definition, for a `call` that the record cannot give.
std::string c_declaration(const capture::TensorRecord& tensor, std::string_view name,
                          std::string_view call);

}  // namespace einloom::ggml_ops
