// Finding and summarizing the value of every tensor of a capture.
#pragma once

#include <map>

#include "capture/reader.h"
#include "inspect/page/summary.h"

namespace einloom::inspect::page {

/// Summarizes a value once, however many tensors and graphs have it.
class Summaries {
 public:
  /// For each tensor, the place of its summary among those of `compute`, or `capture::none`.
  std::vector<int> add(const capture::GraphRecord& graph);
  /// The more values there are, the coarser their heat maps get.
  std::vector<Summary> compute(const capture::Reader& reader) const;

 private:
  /// The elements of `tensor`, which start `offset` bytes into the value of `holder`.
  struct Located {
    capture::TensorRecord tensor, holder;
    capture::ValueId value = capture::no_value;
    std::int64_t offset = 0;
  };

  int place_of(Located located);

  std::vector<Located> values_;
  std::map<std::string, int> places_;
};

}  // namespace einloom::inspect::page
