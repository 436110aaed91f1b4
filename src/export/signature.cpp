#include "export/signature.h"

#include <algorithm>
#include <climits>
#include <set>
#include <sstream>

#include "base/error.h"

namespace einloom::exporting {
namespace {

/// Their sizes are fitted on a grid of 3^n traces.
constexpr std::size_t most_axes = 4;

void check_axis(const ExportAxis& axis) {
  if (axis.min < 1 || axis.multiple < 1)
    fail("export_model: the min and the multiple of the axis {:?} must be at least 1", axis.name);
  if (axis.max > INT_MAX || std::max(axis.min, axis.multiple) > largest_size(axis)) {
    fail("export_model: the axis {:?} has the max {}, but needs one from {} to 2^31 - 1", axis.name,
         axis.max, std::max(axis.min, axis.multiple));
  }
}

}  // namespace

Signature::Signature(const ExportFunction& function, std::span<const ExportAxis> all_axes)
    : function(&function), all_axes(all_axes), example_sizes(all_axes.size()) {
  for (const ExportInput& input : function.inputs) {
    const Shape& shape = input.example.shape();
    const std::string what =
        fmt::format("export_model: the input {:?} of {}", input.name, function.name);
    if (input.example.size() == 0) fail("{} has an example with no elements", what);
    std::vector<int>& own = input_axes.emplace_back(shape.size(), fixed);
    std::istringstream words(input.axes);
    std::size_t place = 0;
    for (std::string word; words >> word; ++place) {
      if (place == shape.size())
        fail("{} has the axes {:?}, but its example is {}", what, input.axes, to_text(shape));
      if (word == "_") continue;
      const auto axis = std::ranges::find(all_axes, word, &ExportAxis::name);
      if (axis == all_axes.end())
        fail("{} has the axis {:?}, which ExportOptions::axes lacks", what, word);
      own[place] = static_cast<int>(axis - all_axes.begin());
      std::int64_t& size = example_sizes[own[place]];
      if (size != 0 && size != shape[place])
        fail("{} has {} = {}, but it was {} before", what, word, shape[place], size);
      size = shape[place];
      if (size < axis->min || size > axis->max || size % axis->multiple != 0) {
        fail("{} has {} = {}, but that axis has min {}, max {} and multiple {}", what, word, size,
             axis->min, axis->max, axis->multiple);
      }
    }
  }
  for (int axis = 0; axis < all_axes.size(); ++axis) {
    if (example_sizes[axis] != 0) axes.push_back(axis);
  }
  if (axes.size() > most_axes)
    fail("export_model: {} has more than {} run-time axes", function.name, most_axes);
}

Shape Signature::shape_of(std::size_t input, const AxisSizes& sizes) const {
  Shape shape = function->inputs[input].example.shape();
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (input_axes[input][i] != fixed) shape[i] = sizes[input_axes[input][i]];
  }
  return shape;
}

std::string Signature::describe(const AxisSizes& sizes) const {
  std::string text = function->name;
  for (const int axis : axes) {
    text += fmt::format("{} {} = {}", axis == axes.front() ? " at" : ",", all_axes[axis].name,
                        sizes[axis]);
  }
  return text;
}

std::vector<Signature> signatures_of(std::span<const ExportFunction> functions,
                                     std::span<const ExportAxis> axes) {
  if (functions.empty()) fail("export_model: there is no function to export");
  std::set<std::string_view> unused;
  for (const ExportAxis& axis : axes) {
    check_axis(axis);
    if (!unused.insert(axis.name).second) fail("export_model: two axes are called {:?}", axis.name);
  }
  std::vector<Signature> signatures;
  signatures.reserve(functions.size());
  for (const ExportFunction& function : functions) {
    for (const int axis : signatures.emplace_back(function, axes).axes)
      unused.erase(axes[axis].name);
  }
  if (!unused.empty())
    fail("export_model: no input names the axis {:?} in its `axes`", *unused.begin());
  return signatures;
}

}  // namespace einloom::exporting
