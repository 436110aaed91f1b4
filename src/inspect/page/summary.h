// What the page shows of a value.
#pragma once

#include "inspect/referee/view.h"

namespace einloom::inspect::page {

struct Summary {
  static constexpr int bins = 40;
  /// A cell of the heat map is `zero_cell` plus a level, or one of the three marks.
  static constexpr char zero_cell = '_', nan_cell = '!', above_cell = '+', below_cell = '-';
  static constexpr int levels = 31;

  /// Of the finite elements, and 0 if there is none.
  double lowest = 0, highest = 0, mean = 0, deviation = 0;
  std::int64_t zeros = 0, nans = 0, infinities = 0;
  /// Equal bins from `lowest` to `highest`.
  std::array<std::int64_t, bins> histogram{};
  /// `width` cells a row. Across is dimension 0, and down are the others. A cell shows its element
  /// of the largest magnitude, as the root of its share in the largest of all.
  std::string heat_map;
  std::int64_t width = 0;
  /// Whether no finite element has a fraction.
  bool is_whole = true;
  /// The page must not show the value, and the other fields say nothing.
  bool is_withheld = false;
};

/// `view` has elements. The heat map gets at most `side` squared cells.
Summary summarize(const View& view, std::int64_t side);

}  // namespace einloom::inspect::page
