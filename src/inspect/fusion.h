// Telling the user how to test fusion, which recording turns off.
#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "capture/records.h"

namespace einloom::inspect {

/// Whether the recording kept some ops of a layer and left out others, as `record --ops` does.
bool is_recorded_by_op(const capture::GraphRecord& graph);

/// What to say of such a capture, in place of a command.
inline constexpr std::string_view by_op_advice =
    "a fusion with an op that the recording left out cannot be tested. Record again without --ops, "
    "and check that with --device; --layers keeps a layer's ops together.";

/// The commands that replay a capture's ops together, on the back ends that recorded them. `ggml`
/// is the argument of --ggml, and `choice` has further options. Either may be empty.
std::vector<std::string> fusion_commands(const std::string& path, std::set<std::string> backends,
                                         const std::string& ggml, const std::string& choice);

/// For a terminal, under `heading`. Empty if there are none.
std::string list_commands(std::string_view heading, std::span<const std::string> commands);

}  // namespace einloom::inspect
