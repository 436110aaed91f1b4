// `get_at` and the updates, as one gather or scatter of rows.
#include <einloom/error.h>

#include <algorithm>
#include <limits>

#include "base/dtype.h"
#include "ops/notation/lower.h"
#include "ops/primitives.h"

namespace einloom::lowering {
namespace {

[[noreturn]] void reject(const Tensor& operand, const std::string& message) {
  throw Error(Builder::of(operand).located(message));
}

// One tensor for each coordinate, without the bracketed axis along which they came.
std::vector<Labelled> separate(const Arranger& arranger, std::span<const Labelled> operands) {
  std::vector<Labelled> coordinates;
  const auto is_looped = [&](AxisId id) { return !arranger.is_bracketed(id); };
  for (const Labelled& x : operands) {
    if (x.tensor.dtype() != DType::i32) {
      reject(x.tensor, fmt::format("coordinates must be integers, not {}; convert them with "
                                   ".as(DType::i32)",
                                   to_text(x.tensor)));
    }
    const auto bracketed = std::ranges::find_if_not(x.axes, is_looped);
    if (bracketed == x.axes.end()) {
      coordinates.push_back(x);
      continue;
    }
    const Groups groups = cut(arranger.groups_of(x), is_looped);
    const auto place = std::ranges::find(groups, AxisIds{*bracketed}) - groups.begin();
    const Shape ones(arranger.size_of(*bracketed), 1);
    for (const Tensor& one : split(arranger.align(x, groups), ones, static_cast<int>(place))) {
      coordinates.push_back({one, those_of(x.axes, is_looped)});
    }
  }
  return coordinates;
}

/// The axes of a target and its coordinates, sorted into those of `x[batch indexed row]` and
/// `indices[batch points]`.
class Addressing {
 public:
  // The points are in the order of `model`, and include the axes that only it has.
  Addressing(const Arranger& arranger, const Labelled& target, std::span<const Labelled> operands,
             const AxisIds& model, IndexOptions options)
      : arranger_(arranger), target_(target), coordinates_(separate(arranger, operands)) {
    const notation::Solution& solution = arranger.solution();
    sizes_ = solution.sizes_of(solution.bracketed_in(solution.inputs[0]));
    for (std::size_t i = 0; i < coordinates_.size(); ++i)
      coordinates_[i].tensor = checked_indices(coordinates_[i].tensor, sizes_.at(i), options);
    AxisIds addressed;
    for (const Labelled& x : coordinates_) addressed = merged(addressed, x.axes);
    indexed_ = those_of(target.axes, [&](AxisId id) { return arranger.is_bracketed(id); });
    // Repeating the indices along a leading axis costs less than permuting the target.
    bool leading = !indexed_.empty();
    for (const AxisId id : target.axes) {
      leading = leading && id != indexed_[0];
      if (!contains(indexed_, id))
        (leading || contains(addressed, id) ? batch_ : row_).push_back(id);
    }
    points_ =
        those_of(merged(model, addressed), [&](AxisId id) { return !contains(target.axes, id); });
  }

  Groups target_groups() const { return {batch_, indexed_, row_}; }
  Groups picked_groups() const { return {batch_, points_, row_}; }
  Tensor target_rows() const { return arranger_.align(target_, target_groups()); }

  Tensor indices() const {
    const Groups groups{batch_, points_};
    return arranger_.broadcast(coordinates_.size() == 1 ? coordinates_[0] : offsets(groups),
                               groups);
  }

 private:
  // Each coordinate is checked by itself, so that none reaches into a neighbouring row.
  Labelled offsets(const Groups& whole) const {
    if (element_count(sizes_) > std::numeric_limits<std::int32_t>::max()) {
      reject(target_.tensor, fmt::format("the bracketed axes {} have more places than i32 can "
                                         "count; index them in separate calls",
                                         to_text(sizes_)));
    }
    const Groups groups = cut_by_presence(whole, coordinates_);
    Tensor offset;
    Tensor inside;
    for (std::size_t i = 0; i < sizes_.size(); ++i) {
      const Tensor coordinate = arranger_.align(coordinates_[i], groups);
      const Tensor fits = coordinate >= 0 && coordinate < sizes_[i];
      inside = i == 0 ? fits : inside && fits;
      offset = i == 0 ? coordinate : offset * sizes_[i] + coordinate;
    }
    return {where(inside, offset, -1), present_in(groups, coordinates_)};
  }

  const Arranger& arranger_;
  const Labelled& target_;
  std::vector<Labelled> coordinates_;
  Shape sizes_;  // of the axis that each coordinate addresses
  AxisIds batch_;
  AxisIds indexed_;
  AxisIds row_;
  AxisIds points_;
};

}  // namespace

Labelled look_up(const Arranger& arranger, const std::vector<Labelled>& inputs,
                 IndexOptions options) {
  const Groups output = arranger.groups_of(arranger.solution().outputs[0]);
  const Addressing addressing(arranger, inputs[0], std::span(inputs).subspan(1),
                              present_in(output, inputs), options);
  const Tensor rows = addressing.target_rows();
  return {gather_rows(rows, addressing.indices()), flattened(addressing.picked_groups())};
}

Labelled update(const Arranger& arranger, Operation operation, const std::vector<Labelled>& inputs,
                IndexOptions options) {
  const DType dtype = inputs[0].tensor.dtype();
  if (operation == Operation::subtract_at && dtype == DType::boolean) {
    reject(inputs[0].tensor, "bool has no negative; convert the target to i32");
  }
  const bool replaces = operation == Operation::set_at;
  const DType computed = replaces ? dtype : compute_type(dtype);
  Labelled values = inputs.back();
  values.tensor = values.tensor.as(is_float(dtype) ? computed : dtype).as(computed);
  if (operation == Operation::subtract_at) values.tensor = -values.tensor;

  const Addressing addressing(arranger, inputs[0], std::span(inputs).subspan(1, inputs.size() - 2),
                              values.axes, options);
  if (arranger.size_of(flattened(addressing.picked_groups())) == 0) return inputs[0];
  const Tensor rows = addressing.target_rows().as(computed);
  const Tensor indices = addressing.indices();
  const Tensor result =
      scatter_rows(rows, indices, arranger.broadcast(values, addressing.picked_groups()),
                   replaces ? ir::Combine::replace : ir::Combine::sum);
  return {result.as(dtype), flattened(addressing.target_groups())};
}

}  // namespace einloom::lowering
