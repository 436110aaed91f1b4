// A number of a ggml node, as it follows from the run-time sizes.
#pragma once

#include <array>
#include <map>

#include "export/signature.h"

namespace einloom::exporting {

/// Three sizes for each axis of a function. Its points are all their combinations.
struct Grid {
  std::span<const ExportAxis> all_axes;
  std::vector<int> axes;
  std::vector<std::array<std::int64_t, 3>> sizes;

  /// The first axis changes fastest.
  std::vector<AxisSizes> points() const;
};

/// `factor * polynomial ^ power`. The polynomial has whole coefficients, and its variables are the
/// sizes divided by their multiples. Only a float has another factor or power than 1.
class Formula {
 public:
  explicit Formula(double constant = 0) : factor_(constant) {}

  /// The polynomial, at most quadratic in each axis, that has `values` at the grid's points.
  static std::optional<Formula> through(const Grid& grid, std::vector<double> values);
  /// A multiple of this one, its root, or the inverse of either, that has those values as floats.
  std::optional<Formula> scaled_through(const Grid& grid, std::span<const double> values) const;

  bool is_constant() const { return terms_.empty(); }
  double at(std::span<const ExportAxis> axes, const AxisSizes& sizes) const;
  /// The axes that it depends on.
  std::vector<int> axes() const;
  /// In C, with a variable for each axis.
  std::string text(std::span<const ExportAxis> axes, std::span<const std::string> variables,
                   bool as_float) const;

 private:
  /// The coefficient of each product of axes.
  std::map<std::vector<int>, double, std::greater<>> terms_;
  double factor_ = 1, power_ = 1;
};

/// Whether two floats are the same but for rounding.
bool nearly_equal(double a, double b);

}  // namespace einloom::exporting
