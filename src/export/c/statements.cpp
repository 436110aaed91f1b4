#include "export/c/statements.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "ggml_ops/table.h"

namespace einloom::exporting {
namespace {

using ggml_ops::c_comment;
using StatementKind = Scope::Statement::Kind;

/// Writes the statements of one scope.
class BodyWriter {
 public:
  BodyWriter(const Unit& unit, const Scope& scope, const Interface& interface,
             const WeightStructs& structs)
      : unit_(unit),
        nodes_(unit.function.nodes),
        scope_(scope),
        interface_(interface),
        structs_(structs),
        variables_(nodes_.roles.size()) {
    // Far apart, and small enough for exact products.
    constexpr std::int64_t first = 1009, distance = 614;
    for (const ExportAxis& axis : interface.axes)
      large_sizes_.push_back((first + distance * std::ssize(large_sizes_)) * axis.multiple);
    for (int tensor = 0; tensor < variables_.size(); ++tensor) {
      const TensorRef reference = reference_to(nodes_, tensor);
      if (reference.is_stored) stored_[reference.index] = tensor;
    }
  }

  Body write() {
    scope_.parent < 0 ? declare_arguments() : describe_inputs();
    for (std::size_t i = 0; i < scope_.statements.size();) {
      const auto [kind, index] = scope_.statements[i];
      if (kind == StatementKind::node) write_node(index);
      if (kind == StatementKind::update) write_update(nodes_.updates[index]);
      i += kind == StatementKind::call ? write_calls(i) : 1;
    }
    scope_.parent < 0 ? write_results() : write_return();
    return in_order();
  }

 private:
  /// Text that stands for the gap, wherever the printer puts it.
  std::string gap(Body::Gap content) {
    gaps_.push_back(std::move(content));
    return fmt::format("{0}{1}{0}", Body::mark, gaps_.size() - 1);
  }

  Body in_order() const {
    Body body = {.passed_axes = passed_axes_};
    for (std::size_t i = 0; i < text_.size(); ++i) {
      body.text += text_[i];
      if (text_[i] != Body::mark) continue;
      const std::size_t end = text_.find(Body::mark, i + 1);
      body.gaps.push_back(gaps_[std::stoul(text_.substr(i + 1, end - i - 1))]);
      i = end;
    }
    return body;
  }

  Number number_of(int tensor, int slot) const {
    const capture::TensorRecord& record = nodes_.graph.tensors[tensor];
    const Formula& formula = unit_.function.numbers[tensor][slot];
    const std::vector<int> axes = formula.axes();
    const bool is_float = is_float_slot(record, slot);
    std::string name = slot < ggml_ops::slot::nb       ? std::string(size_name)
                       : slot < ggml_ops::slot::offset ? "nb"
                                                       : "offset";
    const auto& parameters = ggml_ops::find_op(op_description(record))->parameters;
    if (const int word = slot - ggml_ops::slot::op_params; word >= 0)
      name = identifier(word < parameters.size() ? parameters[word].name : "");
    return {formula.text(interface_.axes, interface_.axis_names, is_float),
            formula.at(interface_.axes, large_sizes_),
            {axes.begin(), axes.end()},
            is_float,
            name};
  }

  /// As "f32 ne=[384, length]".
  std::string description_of(int tensor) const {
    std::vector<std::string> sizes(GGML_MAX_DIMS);
    for (int i = 0; i < GGML_MAX_DIMS; ++i) sizes[i] = number_of(tensor, i).text;
    while (sizes.size() > 1 && sizes.back() == "1") sizes.pop_back();
    return fmt::format("{} ne=[{}]", nodes_.graph.tensors[tensor].type, fmt::join(sizes, ", "));
  }

  std::string known(int tensor, const std::string& variable) {
    KnownTensor own = {variable};
    for (int i = 0; i < GGML_MAX_DIMS; ++i) own.ne[i] = number_of(tensor, i).value;
    return gap(own);
  }

  std::string expression_for(TensorRef tensor) const {
    const auto input = std::ranges::find(scope_.inputs, tensor);
    if (input != scope_.inputs.end()) return fmt::format("x{}", input - scope_.inputs.begin());
    return tensor.is_stored ? "w->" + structs_.path_to(scope_.prefix, tensor.index)
                            : variables_[tensor.index];
  }

  const std::string& new_variable(int tensor) {
    return variables_[tensor] = fmt::format("t{}", variable_count_++);
  }

  void declare_arguments() {
    const Signature& signature = *unit_.function.signature;
    for (int i = 0; i < signature.input_axes.size(); ++i) {
      std::vector<std::string> sizes = input_sizes(signature, i, interface_.axis_names);
      std::ranges::reverse(sizes);
      for (; sizes.size() > GGML_MAX_DIMS; sizes.pop_back())
        sizes.end()[-2] += " * " + sizes.back();
      sizes.resize(GGML_MAX_DIMS, "1");
      const auto role =
          std::ranges::find(nodes_.roles, NodeList::Role{NodeList::Role::Kind::argument, i});
      text_ += "  ";
      if (role != nodes_.roles.end()) {
        variables_[role - nodes_.roles.begin()] = unit_.names.inputs[i];
        text_ += fmt::format("{} {} = ", tensor_pointer, unit_.names.inputs[i]);
      }
      text_ += fmt::format("rt_input(graph, {}, {});\n",
                           host_type(signature.function->inputs[i].example.dtype()).constant,
                           fmt::join(sizes, ", "));
    }
  }

  void describe_inputs() {
    for (const TensorRef input : scope_.inputs) {
      if (input.is_stored && !stored_.contains(input.index)) continue;
      const int tensor = input.is_stored ? stored_.at(input.index) : input.index;
      const std::string variable = expression_for(input);
      text_ += gap(Remark{fmt::format("  // {}: {}\n", variable, description_of(tensor))});
      text_ += known(tensor, variable);
    }
  }

  void write_node(int tensor) {
    const capture::TensorRecord& record = nodes_.graph.tensors[tensor];
    std::string site;
    if (const OriginPtr& origin = nodes_.origins[tensor]; origin && origin->site.line > 0)
      site = "  " + c_comment(to_text(Origin{origin->site}) + ": " + origin->call) + "\n";
    text_ += gap(Remark{site == site_ ? "" : site});
    site_ = site;
    for (const int source : record.sources) {
      if (source == capture::none || source == tensor) continue;
      variables_[source] = expression_for(reference_to(nodes_, source));
      if (variables_[source].starts_with("w->")) text_ += known(source, variables_[source]);
    }
    new_variable(tensor);
    const auto spelling = [&](int slot) {
      Number number = number_of(tensor, slot);
      // Other axes make it another computation.
      const bool is_axis =
          slot >= ggml_ops::slot::op_params && (record.op == "PERMUTE" || record.op == "CONCAT");
      return is_axis ? number.text : gap(std::move(number));
    };
    std::string definition =
        ggml_ops::c_definition(nodes_.graph, tensor, variables_, true, spelling);
    definition.insert(definition.find('\n'), gap(Remark{"  // " + description_of(tensor)}));
    text_ += definition + known(tensor, variables_[tensor]);
  }

  void write_update(const NodeList::Update& update) {
    text_ += fmt::format("  rt_update(graph, {}, {});\n", expression_for({true, update.state}),
                         expression_for(reference_to(nodes_, update.tensor)));
  }

  std::string weights_of(const Scope& inner) const {
    return inner.has_own_weights ? "&w->" + structs_.path_to(scope_.prefix, inner.prefix) : "";
  }

  /// Whether the next statement calls the same function on the next element of an array of weights,
  /// with this call's result in place of the input `chained`.
  bool is_repeated(std::size_t statement, std::size_t round,
                   std::optional<std::size_t>& chained) const {
    if (statement + 1 == scope_.statements.size()) return false;
    const auto [kind, second] = scope_.statements[statement + 1];
    if (kind != StatementKind::call) return false;
    const int first = scope_.statements[statement].index;
    const Scope &a = unit_.scopes[first], &b = unit_.scopes[second];
    const Callee &f = unit_.callees[first], &g = unit_.callees[second];
    const std::string own = weights_of(a), array = own.substr(0, own.rfind('['));
    if (f.name != g.name || a.outputs.size() > 1 || own != fmt::format("{}[{}]", array, round) ||
        weights_of(b) != fmt::format("{}[{}]", array, round + 1) ||
        !std::ranges::equal(f.numbers, g.numbers, {}, &Number::text, &Number::text))
      return false;
    if (a.outputs.empty()) return a.inputs == b.inputs;
    const std::size_t place = std::ranges::find(b.inputs, a.outputs[0]) - b.inputs.begin();
    if (place == b.inputs.size() || place != chained.value_or(place) ||
        readers_of(a.outputs[0]) != 1)
      return false;
    std::vector<TensorRef> expected = a.inputs;
    expected[place] = a.outputs[0];
    if (expected != b.inputs) return false;
    chained = place;
    return true;
  }

  std::int64_t readers_of(TensorRef tensor) const {
    std::int64_t count = std::ranges::count(scope_.outputs, tensor) +
                         std::ranges::count(nodes_.outputs, tensor.index);
    for (const Scope::Statement statement : scope_.statements) {
      const bool calls = statement.kind == StatementKind::call;
      count += std::ranges::count(
          calls ? unit_.scopes[statement.index].inputs : operands_of(nodes_, statement), tensor);
    }
    return count;
  }

  /// A call, or a loop of several. Returns their number.
  std::size_t write_calls(std::size_t statement) {
    std::size_t count = 1;
    std::optional<std::size_t> chained;
    while (is_repeated(statement + count - 1, count - 1, chained)) ++count;
    const int index = scope_.statements[statement].index;
    const Scope &inner = unit_.scopes[index],
                &last = unit_.scopes[scope_.statements[statement + count - 1].index];
    const Callee& callee = unit_.callees[index];

    std::vector<std::string> arguments = {"ctx"};
    if (inner.has_updates) arguments.emplace_back("graph");
    if (inner.has_own_weights) arguments.push_back(weights_of(inner));
    if (count > 1) arguments.back().replace(arguments.back().size() - 2, 1, "i");
    const std::size_t first_input = arguments.size();
    for (const TensorRef input : inner.inputs) arguments.push_back(expression_for(input));
    for (const int axis : callee.axes) arguments.push_back(interface_.axis_names[axis]);
    passed_axes_.insert(callee.axes.begin(), callee.axes.end());
    for (const Number& number : callee.numbers) arguments.push_back(gap(number));
    std::string assignment;
    for (const TensorRef& output : last.outputs) {
      const std::string variable = new_variable(output.index);
      if (chained) {
        text_ += fmt::format("  {} {} = {};\n", tensor_pointer, variable,
                             std::exchange(arguments[first_input + *chained], variable));
        assignment = variable + " = ";
      } else if (&output == &last.outputs.back()) {
        assignment = fmt::format("{} {} = ", tensor_pointer, variable);
      } else {
        text_ += fmt::format("  {} {};\n", tensor_pointer, variable);
        arguments.push_back("&" + variable);
      }
    }
    const std::string loop = count > 1 ? fmt::format("for (int i = 0; i < {}; ++i) ", count) : "";
    text_ +=
        fmt::format("  {}{}{}({});\n", loop, assignment, callee.name, fmt::join(arguments, ", "));
    for (const TensorRef output : last.outputs)
      text_ += known(output.index, variables_[output.index]);
    site_.clear();
    return count;
  }

  void write_return() {
    for (std::size_t i = 0; i < scope_.outputs.size(); ++i) {
      const std::string value = expression_for(scope_.outputs[i]);
      text_ += i + 1 < scope_.outputs.size() ? fmt::format("  *y{} = {};\n", i, value)
                                             : fmt::format("  return {};\n", value);
    }
  }

  void write_results() {
    const std::size_t results = nodes_.result_types.size();
    for (std::size_t i = 0; i < nodes_.outputs.size(); ++i) {
      const std::string value = expression_for(reference_to(nodes_, nodes_.outputs[i]));
      text_ += i < results ? fmt::format("  rt_output(graph, {}, {});\n",
                                         host_type(nodes_.result_types[i].dtype).constant, value)
                           : fmt::format("  rt_require_zero(graph, {}, {});\n", value,
                                         c_string(located(nodes_.checks.counted_sites[i - results],
                                                          "an index is out of range")));
    }
  }

  const Unit& unit_;
  const NodeList& nodes_;
  const Scope& scope_;
  const Interface& interface_;
  const WeightStructs& structs_;
  AxisSizes large_sizes_;
  std::map<int, int> stored_;  // each one's tensor in `nodes_`
  std::vector<std::string> variables_;
  int variable_count_ = 0;
  std::vector<Body::Gap> gaps_;
  std::set<int> passed_axes_;
  std::string text_, site_;
};

}  // namespace

Body body_of(const Unit& unit, const Scope& scope, const Interface& interface,
             const WeightStructs& structs) {
  return BodyWriter(unit, scope, interface, structs).write();
}

}  // namespace einloom::exporting
