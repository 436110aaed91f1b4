#include "inspect/diff/model_steps.h"

#include <algorithm>
#include <cmath>

#include "base/shape.h"
#include "inspect/diff/counterparts.h"
#include "inspect/diff/noise.h"

namespace einloom::inspect {

// Sorted by `before`, such points lie on a curve. Others jump about.
bool is_elementwise(const SafetensorsEntry& before, const SafetensorsEntry& after) {
  if (before.shape != after.shape) return false;
  std::vector<std::pair<double, double>> points;
  for (const std::int64_t position : sample_positions(element_count(after.shape))) {
    const double x = before.element(position), y = after.element(position);
    if (std::isfinite(x) && std::isfinite(y)) points.emplace_back(x, y);
  }
  if (points.size() < 16) return false;
  std::ranges::sort(points);
  double path = 0, low = points[0].second, high = low;
  for (std::size_t i = 1; i < points.size(); ++i) {
    path += std::abs(points[i].second - points[i - 1].second);
    low = std::min(low, points[i].second);
    high = std::max(high, points[i].second);
  }
  // SiLU and GELU dip before they rise.
  return path < 1.5 * (high - low);
}

bool is_sum(const SafetensorsEntry& sum, const SafetensorsEntry& a, const SafetensorsEntry& b) {
  if (a.shape != sum.shape || b.shape != sum.shape) return false;
  Distance distance;
  for (const std::int64_t position : sample_positions(element_count(sum.shape))) {
    distance.add(sum.element(position), a.element(position) + b.element(position));
  }
  return distance.error() <= allowed_error(rounding_error(sum.type->name));
}

}  // namespace einloom::inspect
