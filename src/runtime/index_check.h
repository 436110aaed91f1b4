// Finding indices that are out of range. Kernels read zeros for them and write nothing, on every
// device, so the graph itself looks for them, and the host throws after the run.
#pragma once

#include "runtime/compiled.h"

namespace einloom {

class IndexCheck {
 public:
  /// Checks the marked indices that `outputs` and the trace's updates depend on, and appends to
  /// `outputs` what `report` reads. Gives whether all are in range, or no tensor if there are none.
  Tensor trace(Builder& builder, std::vector<Tensor>& outputs);

  /// How many outputs it has appended.
  std::size_t output_count() const { return sites_.empty() ? 0 : 2; }

  /// After a run: throws, with the site and the index, if one was out of range.
  void report(const Compiled& compiled) const;

 private:
  struct Site {
    OriginPtr origin;
    std::int64_t size = 0;
  };

  std::vector<Site> sites_;
  std::size_t first_output_ = 0;
};

/// The trace's updates, made to keep the old value unless `in_range`. Writes by index are left as
/// they are, since a choice between two whole caches would copy them in every run.
std::vector<ir::Update> updates_if(Builder& builder, const Tensor& in_range);

}  // namespace einloom
