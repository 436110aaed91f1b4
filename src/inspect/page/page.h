// A capture as one HTML page that needs nothing else.
#pragma once

#include "inspect/check.h"
#include "storage/output.h"

namespace einloom::inspect::page {

/// The most nodes, over all graphs, that one page takes.
inline constexpr std::size_t most_page_nodes = 100'000;

struct Page {
  std::string html;
  Report report;
};

/// Checks the capture as `check` does. The nodes are timed on `options.device`, or else on ggml's
/// CPU back end. Throws as `check` does, past the limit of nodes, and without Graphviz. Values that
/// may be token ids are withheld unless `shows_token_ids`.
Page make_page(const std::string& path, CheckOptions options, bool shows_token_ids = false);

extern const OutputKind page_output;

}  // namespace einloom::inspect::page
