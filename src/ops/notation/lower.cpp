#include "ops/notation/lower.h"

#include <einloom/error.h>

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "ops/primitives.h"

namespace einloom::lowering {
namespace {

using notation::Family;
using Binary = Tensor (*)(Operand, Operand);
using Reducer = Tensor (*)(Tensor, const Axes&, ReduceOptions, Here);

Tensor count_nonzero(Tensor x, const Axes& axes, ReduceOptions options, Here here) {
  return sum(x.as(DType::boolean), axes, options, here);
}

class Lowering {
 public:
  Lowering(const notation::Solution& solution, const Settings& settings)
      : arranger_(solution), solution_(solution), settings_(settings) {}

  std::vector<Tensor> run(const notation::OperationInfo& info, const std::vector<Operand>& given) {
    const Family family = info.signature.family;
    if (family == Family::rearrangement) return rearrange(arranger_, as_tensors(family, given));
    // Elementwise ops take numbers as they are, and give them a type themselves.
    operands_ = given;
    if (family != Family::elementwise) {
      const std::vector<Tensor> tensors = as_tensors(family, given);
      operands_.assign(tensors.begin(), tensors.end());
    }
    inputs_.reserve(operands_.size());
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      inputs_.push_back(arranger_.open(operands_[i].tensor, solution_.inputs[i]));
    }
    return {arranger_.close(compute(info.operation), solution_.outputs[0])};
  }

 private:
  Labelled compute(Operation operation) {
    if (operation == Operation::max || operation == Operation::min ||
        operation == Operation::argmax || operation == Operation::argmin) {
      require_an_extreme();
    }
    switch (operation) {
      case Operation::add: return fold(operator+);
      case Operation::subtract: return fold(operator-);
      case Operation::multiply: return fold(operator*);
      case Operation::divide:
      case Operation::true_divide: return fold(operator/);
      case Operation::floor_divide: return fold(floor_divide);
      case Operation::maximum: return fold(maximum);
      case Operation::minimum: return fold(minimum);
      case Operation::logaddexp: return fold(logaddexp);
      case Operation::logical_and: return fold(operator&&);
      case Operation::logical_or: return fold(operator||);
      case Operation::less: return fold(operator<);
      case Operation::less_equal: return fold(operator<=);
      case Operation::greater: return fold(operator>);
      case Operation::greater_equal: return fold(operator>=);
      case Operation::equal: return fold(operator==);
      case Operation::not_equal: return fold(operator!=);
      case Operation::where: return select();

      case Operation::sum: return reduce_with(sum);
      case Operation::mean: return reduce_with(mean);
      case Operation::var: return reduce_with(var);
      case Operation::stddev: return reduce_with(stddev);
      case Operation::prod: return reduce_with(prod);
      case Operation::count_nonzero: return reduce_with(count_nonzero);
      case Operation::any: return reduce_with(any);
      case Operation::all: return reduce_with(all);
      case Operation::max: return reduce_with(max);
      case Operation::min: return reduce_with(min);
      case Operation::logsumexp: return one_per_row(logsumexp(rows(), -1, {.keepdims = true}));
      case Operation::argmax: return coordinates_of(argmax(rows(), -1, {.keepdims = true}));
      case Operation::argmin: return coordinates_of(argmin(rows(), -1, {.keepdims = true}));

      case Operation::flip: return flipped();
      case Operation::roll: return rolled();
      case Operation::softmax: return as_rows(softmax(rows()));
      case Operation::log_softmax: return as_rows(log_softmax(rows()));
      case Operation::layer_norm: return as_rows(layer_norm(rows(), {}, {}, settings_.norm));
      case Operation::rms_norm: return as_rows(rms_norm(rows(), {}, settings_.norm));
      case Operation::sort: return as_rows(sort(rows()).values);
      case Operation::argsort: return as_rows(sort(rows()).indices);
      case Operation::cross_entropy: return losses();

      case Operation::dot:
      case Operation::einsum: return contract(arranger_, std::move(inputs_));
      case Operation::get_at: return look_up(arranger_, inputs_, settings_.index);
      case Operation::set_at:
      case Operation::add_at:
      case Operation::subtract_at: return update(arranger_, operation, inputs_, settings_.index);

      case Operation::id:
      case Operation::vmap:
      case Operation::solve_shapes:
      case Operation::solve_axes:
      case Operation::matches: break;
    }
    fail_internally("this operation has no lowering of one output");
  }

  void require_an_extreme() const {
    if (arranger_.size_of(bracketed()) > 0) return;
    const Tensor& x = inputs_[0].tensor;
    throw NotationError(
        NotationError::Kind::size,
        Builder::of(x).located(fmt::format("an empty axis of {} has no extreme", to_text(x))));
  }

  // Elementwise.

  // Brings the operands into the order of the output, and gives the axes that they have.
  AxisIds align_operands() {
    const Groups groups = cut_by_presence(arranger_.groups_of(solution_.outputs[0]), inputs_);
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (!operands_[i].number) operands_[i].tensor = arranger_.align(inputs_[i], groups);
    }
    return present_in(groups, inputs_);
  }

  // A lone operand comes back as it is, as in einx.
  Labelled fold(Binary function) {
    AxisIds axes = align_operands();
    // Two numbers cannot meet without a tensor. Only commutative ops take over two operands.
    if (operands_.size() > 2) {
      std::ranges::stable_partition(operands_, [](const Operand& x) { return !x.number; });
    }
    Operand result = operands_[0];
    for (std::size_t i = 1; i < operands_.size(); ++i) result = function(result, operands_[i]);
    return {result.tensor, std::move(axes)};
  }

  Labelled select() {
    AxisIds axes = align_operands();
    return {where(operands_[0], operands_[1], operands_[2]), std::move(axes)};
  }

  // Along the bracketed axes, where they are.

  Groups cut_at_brackets() const {
    return cut(arranger_.groups_of(inputs_[0]), [&](AxisId id) { return is_bracketed(id); });
  }

  std::vector<int> bracketed_places(const Groups& groups) const {
    std::vector<int> places;
    for (int i = 0; i < groups.size(); ++i) {
      if (!groups[i].empty() && is_bracketed(groups[i][0])) places.push_back(i);
    }
    return places;
  }

  Labelled reduce_with(Reducer reducer) const {
    const Groups groups = cut_at_brackets();
    const Tensor x = arranger_.align(inputs_[0], groups);
    return one_per_row(reducer(x, bracketed_places(groups), {.keepdims = true}, Here::current()));
  }

  Labelled flipped() const {
    const Groups groups = cut_at_brackets();
    return {flip(arranger_.align(inputs_[0], groups), bracketed_places(groups)), inputs_[0].axes};
  }

  Labelled rolled() const {
    const Groups groups =
        cut(arranger_.groups_of(inputs_[0]), [&](AxisId id) { return is_bracketed(id) ? id : -1; });
    const AxisIds bracketed = solution_.bracketed_in(solution_.inputs[0]);
    Tensor x = arranger_.align(inputs_[0], groups);
    for (const int place : bracketed_places(groups)) {
      const auto index = std::ranges::find(bracketed, groups[place][0]) - bracketed.begin();
      x = roll(x, settings_.shifts[index], place);
    }
    return {x, inputs_[0].axes};
  }

  // Along the bracketed axes, merged into the last dimension.

  Groups looped_groups() const {
    Groups groups = cut_at_brackets();
    // A bracketed axis of size 1 has no label, but at the end it already is the row.
    if (bracketed().empty() && !groups.empty() && groups.back().empty()) groups.pop_back();
    std::erase_if(groups,
                  [&](const AxisIds& axes) { return !axes.empty() && is_bracketed(axes[0]); });
    return groups;
  }

  Tensor rows() const {
    Groups groups = looped_groups();
    groups.push_back(bracketed());
    return arranger_.align(inputs_[0], groups);
  }

  Labelled as_rows(Tensor x) const { return {std::move(x), merged(looped(), bracketed())}; }
  Labelled one_per_row(Tensor x) const { return {std::move(x), looped()}; }

  // Turns offsets into rows into a coordinate for each bracketed axis.
  Labelled coordinates_of(Tensor offsets) const {
    const Shape sizes = solution_.sizes_of(solution_.bracketed_in(solution_.inputs[0]));
    if (sizes.size() == 1) return one_per_row(offsets);
    std::vector<Tensor> coordinates(sizes.size());
    for (std::size_t i = sizes.size() - 1; i > 0; --i) {
      const Tensor outer = floor_divide(offsets, sizes[i]);
      coordinates[i] = offsets - outer * sizes[i];
      offsets = outer;
    }
    coordinates[0] = offsets;
    return {cat(coordinates, -1), merged(looped(), solution_.bracketed_in(solution_.outputs[0]))};
  }

  Labelled losses() const {
    Groups groups = looped_groups();
    for (const AxisId id : present_in(arranger_.groups_of(solution_.outputs[0]), inputs_)) {
      if (!contains(inputs_[0].axes, id)) groups.push_back({id});
    }
    const Tensor labels = arranger_.broadcast(inputs_[1], groups);
    const Tensor mask = inputs_.size() > 2 ? arranger_.broadcast(inputs_[2], groups) : Tensor();
    AxisIds axes = flattened(groups);
    groups.push_back(bracketed());
    return {cross_entropy(arranger_.broadcast(inputs_[0], groups), labels, mask), std::move(axes)};
  }

  bool is_bracketed(AxisId id) const { return arranger_.is_bracketed(id); }

  AxisIds bracketed() const {
    return those_of(inputs_[0].axes, [&](AxisId id) { return is_bracketed(id); });
  }

  AxisIds looped() const {
    return those_of(inputs_[0].axes, [&](AxisId id) { return !is_bracketed(id); });
  }

  Arranger arranger_;
  const notation::Solution& solution_;
  const Settings& settings_;
  std::vector<Operand> operands_;
  std::vector<Labelled> inputs_;  // a number has no tensor here
};

}  // namespace

std::vector<Tensor> as_tensors(Family family, const std::vector<Operand>& operands) {
  const Tensor& beside =
      std::ranges::find_if(operands, [](const Operand& x) { return !x.number; })->tensor;
  std::vector<Tensor> tensors;
  tensors.reserve(operands.size());
  for (const Operand& operand : operands) {
    if (!operand.number) {
      tensors.push_back(operand.tensor);
      continue;
    }
    const bool is_update = family == Family::update && &operand == &operands.back();
    const bool adapts =
        is_update || family == Family::rearrangement || family == Family::contraction;
    const DType dtype = adapts && is_float(beside.dtype()) ? beside.dtype() : operand.number_type;
    if (dtype == DType::i32 && convert(*operand.number, dtype) != *operand.number) {
      throw Error(Builder::of(beside).located(fmt::format("{} does not fit i32", *operand.number)));
    }
    tensors.push_back(literal(beside, *operand.number, {dtype, {}}));
  }
  return tensors;
}

std::vector<Tensor> lower(const notation::OperationInfo& operation,
                          const notation::Solution& solution, const std::vector<Operand>& operands,
                          const Settings& settings) {
  return Lowering(solution, settings).run(operation, operands);
}

}  // namespace einloom::lowering
