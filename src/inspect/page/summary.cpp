#include "inspect/page/summary.h"

#include <algorithm>
#include <cmath>

#include "inspect/referee/bands.h"

namespace einloom::inspect::page {
namespace {

/// Fills in the range, the mean and the counts. Returns the number of finite elements.
std::int64_t survey(const View& view, Summary& summary) {
  double lowest = INFINITY, highest = -INFINITY, sum = 0;
  for_each_band(view, [&](const View& band) {
    for (const double x : band.decode()) {
      if (std::isfinite(x)) {
        lowest = std::min(lowest, x);
        highest = std::max(highest, x);
        sum += x;
        summary.zeros += x == 0;
        summary.is_whole = summary.is_whole && x == std::trunc(x);
      } else {
        ++(std::isnan(x) ? summary.nans : summary.infinities);
      }
    }
  });
  const std::int64_t finite = view.elements() - summary.nans - summary.infinities;
  if (finite == 0) return 0;
  summary.lowest = lowest;
  summary.highest = highest;
  summary.mean = sum / finite;
  return finite;
}

char cell_of(double x, double largest) {
  if (std::isnan(x)) return Summary::nan_cell;
  if (std::isinf(x)) return x > 0 ? Summary::above_cell : Summary::below_cell;
  if (x == 0) return Summary::zero_cell;
  // Rounded up, so that only zero looks like zero.
  const double level = std::ceil(Summary::levels * std::sqrt(std::abs(x) / largest));
  return static_cast<char>(Summary::zero_cell + std::copysign(level, x));
}

}  // namespace

Summary summarize(const View& view, std::int64_t side) {
  Summary summary;
  const std::int64_t finite = survey(view, summary);
  const std::int64_t columns = view.size(0), rows = view.elements() / columns;
  const std::int64_t height = std::min(rows, side);
  summary.width = std::min({columns, side * side / height, 4 * side});
  std::vector<std::int32_t> cell_at(columns);
  for (std::int64_t i = 0; i < columns; ++i) cell_at[i] = i * summary.width / columns;

  // Halved, since the range of f64 elements may itself overflow.
  const double half_range = summary.highest / 2 - summary.lowest / 2;
  Values cells(summary.width * height);
  double squares = 0;
  std::int64_t row = 0;
  for_each_band(view, [&](const View& band) {
    const Values values = band.decode();
    for (std::size_t start = 0; start < values.size(); start += columns, ++row) {
      double* line = &cells[row * height / rows * summary.width];
      for (std::int64_t i = 0; i < columns; ++i) {
        const double x = values[start + i];
        if (std::isnan(x) || std::abs(x) > std::abs(line[cell_at[i]])) line[cell_at[i]] = x;
        if (!std::isfinite(x)) continue;
        squares += (x - summary.mean) * (x - summary.mean);
        const double share = half_range > 0 ? (x / 2 - summary.lowest / 2) / half_range : 0.5;
        ++summary.histogram[std::min(static_cast<int>(share * Summary::bins), Summary::bins - 1)];
      }
    }
  });
  if (finite > 0) summary.deviation = std::sqrt(squares / finite);
  for (const double x : cells)
    summary.heat_map += cell_of(x, std::max(-summary.lowest, summary.highest));
  return summary;
}

}  // namespace einloom::inspect::page
