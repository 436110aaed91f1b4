// The text of a bug report.
#pragma once

#include "inspect/reduce/reduce.h"

namespace einloom::inspect {

/// In Markdown, for a reduction with a finding in `graph`. Text from the capture stands only in
/// code blocks.
std::string to_summary(const Reduction& reduction, const capture::GraphRecord& graph);

/// Whether a text of `to_summary` is of a case that did not fail when it was replayed.
bool is_unconfirmed(std::string_view summary);

}  // namespace einloom::inspect
