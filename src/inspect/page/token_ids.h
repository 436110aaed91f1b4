// Keeping the prompt off a page, which goes into public bug reports.
#pragma once

#include "inspect/page/content.h"

namespace einloom::inspect::page {

/// Removes the values that may be token ids, and the figures of verdicts that would give them away.
void withhold_token_ids(Content& content);

}  // namespace einloom::inspect::page
