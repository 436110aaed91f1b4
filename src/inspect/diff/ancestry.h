// What a tensor was computed from.
#pragma once

#include "capture/records.h"

namespace einloom::inspect {

/// Whether the program marked the tensor's memory as holding weights.
bool is_weight(const capture::GraphRecord& graph, const capture::TensorRecord& tensor);

/// Whether an op only changes the layout or the type of its first source.
bool only_rearranges(const capture::TensorRecord& tensor);

/// The tensor that a scheduler copied this one from, or itself.
int original_of(const capture::GraphRecord& graph, int tensor);

/// For each tensor, the one whose elements it shows: views and copies are seen through.
std::vector<int> find_roots(const capture::GraphRecord& graph);

/// For each tensor, whether it is marked or a marked one was computed from it. The search neither
/// marks nor passes the `barriers`, if there are any.
std::vector<bool> with_ancestors(const capture::GraphRecord& graph, std::vector<bool> marked,
                                 const std::vector<bool>& barriers = {});

}  // namespace einloom::inspect
