#include "notation/operations.h"

#include <algorithm>

#include "base/error.h"

namespace einloom::notation {
namespace {

constexpr OperationInfo operations[] = {
    {Operation::id, "id", {Family::rearrangement, 1, max_operands}},
    {Operation::add, "add", {Family::elementwise, 1, max_operands}},
    {Operation::multiply, "multiply", {Family::elementwise, 1, max_operands}},
    {Operation::maximum, "maximum", {Family::elementwise, 1, max_operands}},
    {Operation::minimum, "minimum", {Family::elementwise, 1, max_operands}},
    {Operation::logaddexp, "logaddexp", {Family::elementwise, 1, max_operands}},
    {Operation::logical_and, "logical_and", {Family::elementwise, 1, max_operands}},
    {Operation::logical_or, "logical_or", {Family::elementwise, 1, max_operands}},
    {Operation::subtract, "subtract", {Family::elementwise, 2, 2}},
    {Operation::divide, "divide", {Family::elementwise, 2, 2}},
    {Operation::true_divide, "true_divide", {Family::elementwise, 2, 2}},
    {Operation::floor_divide, "floor_divide", {Family::elementwise, 2, 2}},
    {Operation::less, "less", {Family::elementwise, 2, 2}},
    {Operation::less_equal, "less_equal", {Family::elementwise, 2, 2}},
    {Operation::greater, "greater", {Family::elementwise, 2, 2}},
    {Operation::greater_equal, "greater_equal", {Family::elementwise, 2, 2}},
    {Operation::equal, "equal", {Family::elementwise, 2, 2}},
    {Operation::not_equal, "not_equal", {Family::elementwise, 2, 2}},
    {Operation::where, "where", {Family::elementwise, 3, 3}},
    {Operation::sum, "sum", {Family::reduction}},
    {Operation::mean, "mean", {Family::reduction}},
    {Operation::var, "var", {Family::reduction}},
    {Operation::stddev, "stddev", {Family::reduction}},
    {Operation::stddev, "std", {Family::reduction}},  // as einx calls it
    {Operation::prod, "prod", {Family::reduction}},
    {Operation::count_nonzero, "count_nonzero", {Family::reduction}},
    {Operation::any, "any", {Family::reduction}},
    {Operation::all, "all", {Family::reduction}},
    {Operation::max, "max", {Family::reduction}},
    {Operation::min, "min", {Family::reduction}},
    {Operation::logsumexp, "logsumexp", {Family::reduction}},
    {Operation::dot, "dot", {Family::contraction, 2, max_operands}},
    {Operation::einsum, "einsum", {Family::contraction, 1, max_operands}},
    {Operation::get_at, "get_at", {Family::lookup, 2, max_operands}},
    {Operation::set_at, "set_at", {Family::update, 3, max_operands}},
    {Operation::add_at, "add_at", {Family::update, 3, max_operands}},
    {Operation::subtract_at, "subtract_at", {Family::update, 3, max_operands}},
    {Operation::flip, "flip", {Family::same_shape}},
    {Operation::roll, "roll", {Family::same_shape}},
    {Operation::softmax, "softmax", {Family::same_shape}},
    {Operation::log_softmax, "log_softmax", {Family::same_shape}},
    {Operation::layer_norm, "layer_norm", {Family::same_shape}},
    {Operation::rms_norm, "rms_norm", {Family::same_shape}},
    {Operation::sort, "sort", {Family::ordering}},
    {Operation::argsort, "argsort", {Family::ordering}},
    {Operation::argmax, "argmax", {Family::position}},
    {Operation::argmin, "argmin", {Family::position}},
    {Operation::cross_entropy, "cross_entropy", {Family::classification, 2, 3}},
    {Operation::vmap, "vmap", {Family::mapping, 1, max_operands}},
    {Operation::solve_shapes, "solve_shapes", {Family::shape_query, 1, max_operands}},
    {Operation::matches, "matches", {Family::shape_query, 1, max_operands}},
    {Operation::solve_axes, "solve_axes", {Family::axis_query, 1, max_operands}},
};

}  // namespace

const OperationInfo& operation_named(std::string_view name) {
  const auto* found = std::ranges::find(operations, name, &OperationInfo::name);
  if (found != std::end(operations)) return *found;
  std::string known;
  for (const OperationInfo& info : operations) known += fmt::format(" {}", info.name);
  einloom::fail("there is no operation called \"{}\"; the operations are:{}", name, known);
}

}  // namespace einloom::notation
