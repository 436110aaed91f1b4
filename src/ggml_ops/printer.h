// A tensor's record as the statements that make it, which are both C and C++.
#pragma once

#include <functional>

#include "capture/records.h"

namespace einloom::ggml_ops {

/// Where each of a record's numbers is, in a list of them all.
namespace slot {
inline constexpr int ne = 0, nb = 4, op_params = 9, count = 25;
/// Of a VIEW from its source, and of anything else from the owner of its memory.
inline constexpr int offset = 8;
}  // namespace slot

/// The C expression for a number that the record has only one case of.
using Spelling = std::function<std::string(int slot)>;

/// Declares `names[tensor]` in the context `ctx`. It calls ggml's constructor for the common ops,
/// whose spelling is the same from 0.12 to 1.0, and assigns the fields that are left. Unless the
/// record `is_constructed`, its layout may be one that a constructor refuses, as after a reduction.
/// Ops and types become code, so they must be ggml's. With a `spelling`, the text is only C, and
/// has no comment on the sizes.
std::string c_definition(const capture::GraphRecord& graph, int tensor,
                         std::span<const std::string> names, bool is_constructed,
                         const Spelling& spelling = {});

/// A comment to the end of the line, whatever `text` holds.
std::string c_comment(std::string text);

/// The first line of a definition, for a `call` that the record cannot give.
std::string c_declaration(const capture::TensorRecord& tensor, std::string_view name,
                          std::string_view call);

}  // namespace einloom::ggml_ops
