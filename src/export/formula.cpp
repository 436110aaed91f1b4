#include "export/formula.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.h"

namespace einloom::exporting {
namespace {

std::string term_text(std::int64_t coefficient, std::span<const int> factors,
                      std::span<const ExportAxis> axes, std::span<const std::string> variables) {
  std::vector<std::string> parts;
  parts.reserve(factors.size() + 1);
  for (const int axis : factors) {
    const std::int64_t multiple = axes[axis].multiple;
    const std::int64_t common = std::gcd(coefficient, multiple);
    coefficient /= common;
    parts.push_back(common == multiple
                        ? variables[axis]
                        : fmt::format("({} / {})", variables[axis], multiple / common));
  }
  if (coefficient != 1 || parts.empty()) parts.insert(parts.begin(), fmt::to_string(coefficient));
  return fmt::to_string(fmt::join(parts, " * "));
}

}  // namespace

std::vector<AxisSizes> Grid::points() const {
  std::vector<AxisSizes> all = {AxisSizes(all_axes.size())};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    std::vector<AxisSizes> grown;
    for (const std::int64_t size : sizes[i]) {
      for (const AxisSizes& point : all) grown.emplace_back(point)[axes[i]] = size;
    }
    all = std::move(grown);
  }
  return all;
}

bool nearly_equal(double a, double b) {
  return a == b || (std::isnan(a) && std::isnan(b)) ||
         (std::isfinite(b) && std::abs(a - b) <= 1e-6 * std::abs(b));
}

std::optional<Formula> Formula::through(const Grid& grid, std::vector<double> values) {
  // Newton's interpolation along one axis after the other. Its differences are whole numbers too.
  std::size_t stride = 1;
  for (std::size_t i = 0; i < grid.axes.size(); ++i, stride *= 3) {
    std::array<double, 3> x{};
    std::ranges::transform(grid.sizes[i], x.begin(), [&](std::int64_t size) {
      return static_cast<double>(size) / static_cast<double>(grid.all_axes[grid.axes[i]].multiple);
    });
    for (std::size_t first = 0; first < values.size(); ++first) {
      if (first / stride % 3 != 0) continue;
      double &y0 = values[first], &y1 = values[first + stride], &y2 = values[first + 2 * stride];
      const double slope = (y1 - y0) / (x[1] - x[0]);
      y2 = ((y2 - y1) / (x[2] - x[1]) - slope) / (x[2] - x[0]);
      y1 = slope - y2 * (x[0] + x[1]);
      y0 -= (y1 + y2 * x[0]) * x[0];
    }
  }
  Formula formula(1);
  for (std::size_t place = 0; place < values.size(); ++place) {
    if (values[place] != std::floor(values[place]) || std::abs(values[place]) > 0x1p53) return {};
    if (values[place] == 0) continue;
    std::vector<int> factors;
    for (std::size_t i = 0, digits = place; digits > 0; ++i, digits /= 3)
      factors.insert(factors.end(), digits % 3, grid.axes[i]);
    formula.terms_[factors] = values[place];
  }
  return formula.axes().empty() ? Formula(values[0]) : formula;
}

std::optional<Formula> Formula::scaled_through(const Grid& grid,
                                               std::span<const double> values) const {
  const std::vector<AxisSizes> points = grid.points();
  for (const double power : {-1.0, 1.0, -0.5, 0.5}) {
    Formula scaled = *this;
    scaled.power_ = power;
    const double factor = values[0] / scaled.at(grid.all_axes, points[0]);
    scaled.factor_ = nearly_equal(std::round(factor), factor) ? std::round(factor) : factor;
    const auto fits = [&](const AxisSizes& point, double value) {
      return nearly_equal(scaled.at(grid.all_axes, point), value);
    };
    if (std::ranges::equal(points, values, fits)) return scaled;
  }
  return {};
}

double Formula::at(std::span<const ExportAxis> axes, const AxisSizes& sizes) const {
  if (is_constant()) return factor_;
  double sum = 0;
  for (auto [factors, product] : terms_) {
    for (const int axis : factors)
      product *= static_cast<double>(sizes[axis]) / static_cast<double>(axes[axis].multiple);
    sum += product;
  }
  return factor_ * std::pow(sum, power_);
}

std::vector<int> Formula::axes() const {
  std::vector<int> all;
  for (const auto& term : terms_) all.insert(all.end(), term.first.begin(), term.first.end());
  return all;
}

std::string Formula::text(std::span<const ExportAxis> axes, std::span<const std::string> variables,
                          bool as_float) const {
  const std::string factor = c_literal(static_cast<float>(factor_));
  if (is_constant()) return as_float ? factor : fmt::to_string(static_cast<std::int64_t>(factor_));
  std::string added, subtracted;
  for (const auto& [factors, coefficient] : terms_) {
    const std::string term =
        term_text(static_cast<std::int64_t>(std::abs(coefficient)), factors, axes, variables);
    if (coefficient < 0) {
      subtracted += " - " + term;
    } else {
      added += (added.empty() ? "" : " + ") + term;
    }
  }
  std::string sum = (added.empty() ? "0" : added) + subtracted;
  if (!as_float) return sum;
  sum = fmt::format(
      fmt::runtime(sum.find(' ') == std::string::npos ? "(float) {}" : "(float) ({})"), sum);
  if (std::abs(power_) != 1) sum = fmt::format("sqrtf({})", sum);
  if (factor_ == 1 && power_ > 0) return sum;
  return fmt::format("{} {} {}", factor, power_ > 0 ? '*' : '/', sum);
}

}  // namespace einloom::exporting
