// Reading a large value a few rows at a time, since its decoded form may not fit in memory.
#pragma once

#include "inspect/referee/view.h"

namespace einloom::inspect {

/// Calls `visit` with consecutive pieces of `view`, each of whole rows.
template <class Visit>
void for_each_band(const View& view, Visit visit) {
  if (view.elements() == 0) return;
  const std::int64_t rows = 1 + (1 << 14) / view.size(0);
  for (std::int64_t i3 = 0; i3 < view.size(3); ++i3)
    for (std::int64_t i2 = 0; i2 < view.size(2); ++i2)
      for (std::int64_t row = 0; row < view.size(1); row += rows)
        visit(view.slice(3, i3).slice(2, i2).slice(1, row, rows));
}

}  // namespace einloom::inspect
