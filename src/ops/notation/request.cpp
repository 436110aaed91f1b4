#include "ops/notation/request.h"

#include <algorithm>

#include "base/dtype.h"
#include "notation/diagnosis.h"
#include "notation/solve.h"

namespace einloom::lowering {
namespace {

using detail::Argument;
using notation::Family;

const Tensor* tensor_in(const Argument& argument) {
  const auto* operand = std::get_if<Operand>(&argument);
  return operand != nullptr && !operand->number ? &operand->tensor : nullptr;
}

template <class Value>
void append(std::string& key, const Value& value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <class Sequence>
void append_all(std::string& key, const Sequence& values) {
  append(key, values.size());
  key.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof values[0]);
}

// What is wrong with passing `argument` to the operation, if anything.
std::string_view objection(const Argument& argument, const notation::OperationInfo& info) {
  const Family family = info.signature.family;
  const bool is_norm =
      info.operation == Operation::layer_norm || info.operation == Operation::rms_norm;
  if (holds_alternative<Shift>(argument) && info.operation != Operation::roll) {
    return "only roll takes a shift";
  }
  if (holds_alternative<ReduceOptions>(argument) && family != Family::reduction) {
    return "only reductions take ReduceOptions";
  }
  if (holds_alternative<NormOptions>(argument) && !is_norm) {
    return "only layer_norm and rms_norm take NormOptions";
  }
  if (holds_alternative<IndexOptions>(argument) && family != Family::update &&
      info.operation != Operation::get_at) {
    return "only get_at, set_at, add_at and subtract_at take IndexOptions";
  }
  if ((holds_alternative<Shape>(argument) || holds_alternative<std::nullopt_t>(argument)) &&
      !is_query(family)) {
    return "only shape queries take a shape in the place of a tensor";
  }
  if (holds_alternative<TensorFactory>(argument) && info.operation == Operation::einsum) {
    return "subscripts do not tell the shape of a factory; use dot";
  }
  return {};
}

}  // namespace

// What `action` returns. Its `NotationError` gets the user's file, line and group.
template <class Action>
auto Request::locating(const Action& action) const {
  try {
    return action();
  } catch (const NotationError& error) {
    throw NotationError(error.kind(), located(error.what()));
  }
}

bool Request::has_plain_lowering() const {
  const Family family = operation().signature.family;
  return family != Family::mapping && !is_query(family);
}

void Request::identify(std::string& key) const {
  append_all(key, operation_);
  append_all(key, pattern_.text);
  for (const Argument& argument : arguments_) {
    append(key, static_cast<char>(argument.index()));
    if (const Tensor* tensor = tensor_in(argument)) {
      const Type& type = checked_type(*tensor);
      append(key, type.dtype);
      append_all(key, type.shape);
    } else if (const auto* operand = std::get_if<Operand>(&argument)) {
      append(key, '#');  // no DType
      append(key, operand->number_type);
      append(key, *operand->number);
    } else if (const auto* size = std::get_if<AxisSize>(&argument)) {
      append_all(key, size->name);
      append_all(key, size->lengths);
      append_all(key, size->sizes);
    } else if (const auto* shift = std::get_if<Shift>(&argument)) {
      append_all(key, shift->distances);
    } else if (const auto* reduce = std::get_if<ReduceOptions>(&argument)) {
      append(key, reduce->keepdims);
    } else if (const auto* norm = std::get_if<NormOptions>(&argument)) {
      append(key, norm->epsilon);
    } else if (const auto* index = std::get_if<IndexOptions>(&argument)) {
      append(key, index->ignore_out_of_range);
    }
  }
}

notation::Call Request::to_call() const {
  notation::Call call{operation().signature, pattern_.text};
  call.shapes.reserve(arguments_.size());
  call.element_types.reserve(arguments_.size());
  const auto add_input = [&](std::optional<Shape> shape, std::string_view element_type) {
    call.shapes.push_back(std::move(shape));
    call.element_types.push_back(element_type);
  };
  for (const Argument& argument : arguments_) {
    if (const Tensor* tensor = tensor_in(argument)) {
      const Type& type = checked_type(*tensor);
      add_input(type.shape, name_of(type.dtype));
    } else if (const auto* operand = std::get_if<Operand>(&argument)) {
      add_input(Shape{}, name_of(operand->number_type));
    } else if (const auto* shape = std::get_if<Shape>(&argument)) {
      add_input(*shape, "");
    } else if (const auto* size = std::get_if<AxisSize>(&argument)) {
      call.sizes.push_back({size->name, size->lengths, size->sizes});
    } else if (const auto* reduce = std::get_if<ReduceOptions>(&argument)) {
      call.keepdims = reduce->keepdims;
    } else if (holds_alternative<TensorFactory>(argument) ||
               holds_alternative<std::nullopt_t>(argument)) {
      add_input(std::nullopt, "");
    }
  }
  return call;
}

void Request::check_arguments() const {
  const notation::OperationInfo& info = operation();
  for (const Argument& argument : arguments_) {
    const std::string_view message = objection(argument, info);
    if (!message.empty()) reject(std::string(message));
  }
}

notation::Solution Request::solve() const {
  check_arguments();
  const auto solver = operation_ == "einsum" ? notation::solve_subscripts : notation::solve;
  return locating([&] { return solver(to_call()); });
}

std::vector<notation::Size> Request::solve_axes() const {
  check_arguments();
  return locating([&] { return notation::solve_axes(to_call()); });
}

Settings Request::settings(const notation::Solution& solution) const {
  Settings settings;
  const Shift* shift = nullptr;
  for (const Argument& argument : arguments_) {
    if (holds_alternative<Shift>(argument)) shift = &std::get<Shift>(argument);
    if (holds_alternative<NormOptions>(argument)) settings.norm = std::get<NormOptions>(argument);
    if (holds_alternative<IndexOptions>(argument))
      settings.index = std::get<IndexOptions>(argument);
  }
  if (operation_ != "roll") return settings;
  if (shift == nullptr) reject("the distance is missing; pass one, as in shift(1)");
  const std::size_t axes = solution.bracketed_in(solution.inputs[0]).size();
  const Shape& distances = shift->distances;
  if (distances.size() != 1 && distances.size() != axes) {
    reject(fmt::format("there are {} shifts for {} in brackets; give one, or one for each",
                       distances.size(), notation::counted(axes, "axis", "axes")));
  }
  settings.shifts = distances.size() == 1 ? Shape(axes, distances[0]) : distances;
  return settings;
}

void Request::expect_outputs(const notation::Solution& solution, std::size_t count) const {
  const std::size_t found = solution.outputs.size();
  if (found == count) return;
  reject(fmt::format("the expression has {}, but the call returns {}; write {}<{}>(...)",
                     notation::counted(found, "output", "outputs"), count, operation_, found));
}

std::vector<Operand> Request::operands(const notation::Solution& solution) const {
  std::vector<Operand> operands;
  operands.reserve(solution.inputs.size());
  for (const Argument& argument : arguments_) {
    if (const auto* operand = std::get_if<Operand>(&argument)) operands.push_back(*operand);
    const auto* factory = std::get_if<TensorFactory>(&argument);
    if (factory == nullptr) continue;
    const Shape shape = solution.shape_of(solution.inputs[operands.size()]);
    const Tensor made = *factory ? (*factory)(shape) : Tensor();
    if (!made.defined() || made.shape() != shape) {
      throw NotationError(
          NotationError::Kind::size,
          located(fmt::format("the factory of the {} input was asked for {}, but returned {}",
                              notation::ordinal(operands.size()), to_text(shape),
                              made.defined() ? to_text(made) : "no tensor")));
    }
    operands.emplace_back(made);
  }
  if (std::ranges::all_of(operands, [](const Operand& x) { return x.number.has_value(); })) {
    reject("at least one operand must be a Tensor; Trace::full makes one from a number");
  }
  return operands;
}

Call Request::open(const std::vector<Operand>& operands, const Fingerprint& more) const {
  Fingerprint options(pattern_.text);
  for (const Argument& argument : arguments_) {
    if (const auto* size = std::get_if<AxisSize>(&argument)) {
      options.add(Fingerprint(size->name, size->sizes));
    } else if (const auto* shift = std::get_if<Shift>(&argument)) {
      options.add(shift->distances);
    } else if (const auto* reduce = std::get_if<ReduceOptions>(&argument)) {
      options.add(reduce->keepdims);
    } else if (const auto* norm = std::get_if<NormOptions>(&argument)) {
      options.add(norm->epsilon);
    }
  }
  const auto first = std::ranges::find_if(operands, [](const Operand& x) { return !x.number; });
  return {first->tensor, operation_, pattern_.here, operands, options, more};
}

void Request::reject(const std::string& message) const {
  throw NotationError(NotationError::Kind::semantic,
                      located(notation::diagnose(to_call(), message)));
}

const Type& Request::checked_type(const Tensor& operand) const {
  if (operand.defined()) return type_of(operand);
  throw Error(located("an operand is a Tensor that was never given a value"));
}

std::string Request::located(std::string_view message) const {
  for (const Argument& argument : arguments_) {
    const Tensor* tensor = tensor_in(argument);
    if (tensor == nullptr || !tensor->defined()) continue;
    return Call(*tensor, operation_, pattern_.here).builder().located(message);
  }
  return einloom::located(pattern_.here, operation_, message);
}

}  // namespace einloom::lowering
