#include "ggml_ops/nodes.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace einloom::ggml_ops {
namespace {

/// Null if the word means nothing in this version.
const Parameter* parameter_at(const Op* op, std::size_t word, Version version) {
  if (op == nullptr || word >= op->parameters.size()) return nullptr;
  const Parameter& parameter = op->parameters[word];
  const bool exists = parameter.form != Parameter::Form::unused && parameter.since <= version;
  return exists ? &parameter : nullptr;
}

const Parameter::Choice* find_choice(const Parameter& parameter, std::int32_t value) {
  const auto found = std::ranges::find(parameter.choices, value, &Parameter::Choice::value);
  return found == parameter.choices.end() ? nullptr : &*found;
}

std::string value_text(const Parameter& parameter, std::int32_t value) {
  if (parameter.form == Parameter::Form::real) return fmt::to_string(std::bit_cast<float>(value));
  const Parameter::Choice* choice = find_choice(parameter, value);
  return choice != nullptr ? std::string(choice->name) : fmt::to_string(value);
}

}  // namespace

std::string why_unknown(const capture::TensorRecord& node, Version version) {
  if (is_custom(node)) return "a custom op is the program's own code, which is never run";
  const Op* op = find_op(op_description(node));
  if (op == nullptr || op->kind == Kind::retired) return "einloom has no rule for this op";
  if (op->family() != node.op || (op->name == node.op) != node.function.empty())
    return "its op and function do not match";
  for (std::size_t word = 0; word < node.op_params.size(); ++word) {
    const std::int32_t value = node.op_params[word];
    const Parameter* parameter = parameter_at(op, word, version);
    if (parameter == nullptr && value != 0)
      return fmt::format("it sets op_params[{}], which einloom does not know in this ggml", word);
    if (parameter != nullptr && !parameter->choices.empty() && !find_choice(*parameter, value))
      return fmt::format("einloom does not know its {} {}", parameter->name, value);
  }
  for (std::size_t i = 0; i < node.sources.size(); ++i) {
    const bool exists = i < op->sources.size() && op->sources[i].since <= version;
    if (node.sources[i] != capture::none && !exists)
      return fmt::format("it has a source {}, which einloom does not know in this ggml", i);
  }
  return "";
}

std::vector<NamedParameter> named_parameters(const capture::TensorRecord& node, Version version) {
  const Op* op = find_op(op_description(node));
  std::vector<NamedParameter> named;
  // The first word of a UNARY or GLU node is its function.
  for (std::size_t word = node.function.empty() ? 0 : 1; word < node.op_params.size(); ++word) {
    const std::int32_t value = node.op_params[word];
    if (const Parameter* parameter = parameter_at(op, word, version)) {
      named.push_back({std::string(parameter->name), value_text(*parameter, value)});
    } else if (value != 0) {
      named.push_back({fmt::format("op_params[{}]", word), fmt::to_string(value)});
    }
  }
  return named;
}

std::string parameters_text(const capture::TensorRecord& node, Version version) {
  std::string text;
  for (const auto& [name, value] : named_parameters(node, version))
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", name, value);
  return text;
}

}  // namespace einloom::ggml_ops
