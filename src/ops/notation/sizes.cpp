// Sizes that the user gives, and the shape queries that give them back.
#include <algorithm>

#include "base/error.h"
#include "ops/notation/request.h"

namespace einloom {

AxisSize axis(std::string_view name, WholeNumber size) { return {std::string(name), {}, {size}}; }

AxisSize axis(std::string_view name, std::initializer_list<std::int64_t> sizes) {
  return axis(name, Shape(sizes));
}

AxisSize axis(std::string_view name, const Shape& sizes) {
  return {std::string(name), {std::ssize(sizes)}, sizes};
}

AxisSize axis(std::string_view name, const std::vector<Shape>& rows) {
  AxisSize result{std::string(name), {std::ssize(rows), rows.empty() ? 0 : std::ssize(rows[0])}};
  for (const Shape& row : rows) {
    if (row.size() != rows[0].size()) {
      throw NotationError(NotationError::Kind::rank,
                          fmt::format("axis {} is given rows of different lengths: {} and {}", name,
                                      to_text(rows[0]), to_text(row)));
    }
    result.sizes.insert(result.sizes.end(), row.begin(), row.end());
  }
  return result;
}

Shift shift(WholeNumber distance) { return {{distance}}; }

Shift shift(std::initializer_list<std::int64_t> distances) { return {distances}; }

std::int64_t SolvedAxes::operator[](std::string_view name) const {
  const auto found = std::ranges::find(all, name, &AxisSize::name);
  if (found == all.end()) fail("the expression has no axis {}", name);
  if (!found->lengths.empty()) fail("axis {0} is under an ellipsis; use list(\"{0}\")", name);
  return found->sizes[0];
}

Shape SolvedAxes::list(std::string_view name) const {
  const auto found = std::ranges::find(all, name, &AxisSize::name);
  return found == all.end() ? Shape{} : found->sizes;
}

std::vector<Shape> detail::query_shapes(const Pattern& pattern, Arguments arguments) {
  const notation::Solution solution = lowering::Request("solve_shapes", pattern, arguments).solve();
  std::vector<Shape> shapes;
  shapes.reserve(solution.inputs.size());
  for (const notation::Layout& input : solution.inputs) shapes.push_back(solution.shape_of(input));
  return shapes;
}

SolvedAxes detail::query_axes(const Pattern& pattern, Arguments arguments) {
  SolvedAxes solved;
  for (notation::Size& size : lowering::Request("solve_axes", pattern, arguments).solve_axes()) {
    solved.all.push_back({std::move(size.name), std::move(size.lengths), std::move(size.values)});
  }
  return solved;
}

bool detail::query_matches(const Pattern& pattern, Arguments arguments) {
  try {
    lowering::Request("matches", pattern, arguments).solve();
    return true;
  } catch (const NotationError&) {
    return false;
  }
}

}  // namespace einloom
