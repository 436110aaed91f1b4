#include "export/c/builders.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "export/c/sharing.h"
#include "ggml_ops/table.h"

namespace einloom::exporting {
namespace {

using ggml_ops::c_comment;
using StatementKind = Scope::Statement::Kind;

constexpr std::string_view tensor_pointer = "struct ggml_tensor *";

/// How a scope's parent calls it.
struct Callee {
  std::string name;
  std::set<int> axes;
  std::vector<Number> numbers;
};

/// One exported function, while its scopes become C.
struct Unit {
  const SizedFunction& function;
  const std::vector<Scope>& scopes;
  const Interface::Function& names;
  std::vector<Callee> callees;
};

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

  /// The axes that its calls pass on.
  const std::set<int>& passed_axes() const { return passed_axes_; }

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
    Body body;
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

/// The C++ function that a scope's first node was written in, unless that has no name.
std::string source_function(const Unit& unit, const Scope& scope) {
  const auto node =
      std::ranges::find(scope.statements, StatementKind::node, &Scope::Statement::kind);
  const OriginPtr origin =
      node == scope.statements.end() ? nullptr : unit.function.nodes.origins[node->index];
  if (!origin) return "";
  std::string name = origin->site.function;
  if (name.find("lambda") != std::string::npos) return "";
  name.resize(std::min(name.size(), name.rfind('(')));
  name.erase(0, name.find_last_of(": ") + 1);
  return is_word(name) ? name : "";
}

class BuilderWriter {
 public:
  BuilderWriter(std::vector<Unit> units, const Interface& interface, const WeightStructs& structs)
      : units_(std::move(units)), interface_(interface), structs_(structs) {
    for (const Unit& unit : units_) names_.take("build_" + unit.function.signature->function->name);
  }

  std::string run() && {
    // A function's text names those that it calls, so the innermost are written first.
    std::map<int, std::vector<Instance>> by_height;
    for (Unit& unit : units_) {
      std::vector<int> heights(unit.scopes.size());
      for (auto i = std::ssize(heights) - 1; i > 0; --i) {
        int& above = heights[unit.scopes[i].parent];
        above = std::max(above, heights[i] + 1);
      }
      for (int i = 1; i < heights.size(); ++i) by_height[heights[i]].push_back({&unit, i});
    }
    for (auto& [height, instances] : by_height) write_level(instances);
    for (const Unit& unit : units_) write_root(unit);
    return std::move(text_);
  }

 private:
  struct Instance {
    Unit* unit;
    int index;
    Body body;
    std::set<int> passed_axes;

    const Scope& scope() const { return unit->scopes[index]; }
  };
  using Family = std::vector<const Instance*>;

  /// In the order of their first members.
  template <class Key>
  static std::vector<Family> grouped(const Family& all, Key key) {
    std::map<std::string, std::size_t> places;
    std::vector<Family> families;
    for (const Instance* instance : all) {
      const auto [place, is_new] = places.try_emplace(key(*instance), families.size());
      if (is_new) families.emplace_back();
      families[place->second].push_back(instance);
    }
    return families;
  }

  void write_level(std::vector<Instance>& instances) {
    constexpr std::size_t most_numbers = 4;
    Family all;
    all.reserve(instances.size());
    for (Instance& instance : instances) {
      BodyWriter writer(*instance.unit, instance.scope(), interface_, structs_);
      instance.body = writer.write();
      instance.passed_axes = writer.passed_axes();
      all.push_back(&instance);
    }
    const auto outline = [&](const Instance& one) {
      return tensor_parameters(one.scope()) + one.body.text;
    };
    const auto numbers = [](const Instance& one) {
      std::string text;
      for (const Body::Gap& gap : one.body.gaps) {
        if (const auto* number = std::get_if<Number>(&gap)) text += number->text + ",";
      }
      return text;
    };
    for (const Family& alike : grouped(all, outline)) {
      const bool is_plain = shared(alike).parameters.size() <= most_numbers;
      for (const Family& family : is_plain ? std::vector<Family>{alike} : grouped(alike, numbers))
        write_function(family);
    }
  }

  SharedBody shared(const Family& family) const {
    std::vector<const Body*> bodies(family.size());
    std::ranges::transform(family, bodies.begin(), [](const Instance* one) { return &one->body; });
    return share(bodies, interface_.taken);
  }

  std::string tensor_parameters(const Scope& scope) const {
    std::string text = "struct ggml_context * ctx";
    if (scope.has_updates) text += ", struct rt_graph * graph";
    if (scope.has_own_weights)
      text += fmt::format(", const struct {} * w", structs_.type_of(scope.prefix));
    for (std::size_t i = 0; i < scope.inputs.size(); ++i)
      text += fmt::format(", {} x{}", tensor_pointer, i);
    return text;
  }

  std::string name_for(const Family& family) {
    const auto all_have = [&](const auto& name_of) {
      const std::string name = name_of(*family[0]);
      const auto has_it = [&](const Instance* one) { return name_of(*one) == name; };
      return std::ranges::all_of(family, has_it) ? name : "";
    };
    std::string name =
        all_have([](const Instance& one) { return without_number(one.scope().group); });
    if (name.empty())
      name = all_have([](const Instance& one) { return source_function(*one.unit, one.scope()); });
    if (name.empty()) name = without_number(family[0]->scope().group);
    return names_.take(identifier("n " + (name.empty() ? "layer" : name)).replace(0, 1, "build"));
  }

  void write_function(const Family& family) {
    constexpr std::size_t most_listed = 3;
    SharedBody body = shared(family);
    body.axes.insert(family[0]->passed_axes.begin(), family[0]->passed_axes.end());
    const Scope& scope = family[0]->scope();
    const std::string name = name_for(family);
    std::string parameters = tensor_parameters(scope), groups;
    for (const int axis : body.axes) parameters += ", int64_t " + interface_.axis_names[axis];
    for (const std::string& number : body.parameters) parameters += ", " + number;
    for (std::size_t i = 0; i + 1 < scope.outputs.size(); ++i)
      parameters += fmt::format(", {}* y{}", tensor_pointer, i);
    for (std::size_t i = 0; i < family.size(); ++i) {
      family[i]->unit->callees[family[i]->index] = {name, body.axes, body.arguments[i]};
      const std::string& prefix = family[i]->scope().prefix;
      if (i < most_listed) groups += (i > 0 ? ", " : "") + prefix.substr(0, prefix.size() - 1);
    }
    if (family.size() > most_listed)
      groups += fmt::format(" and {} more", family.size() - most_listed);
    text_ +=
        fmt::format("{}\nstatic {} {}({}) {{\n{}}}\n\n", c_comment(groups),
                    scope.outputs.empty() ? "void" : tensor_pointer, name, parameters, body.text);
  }

  void write_root(const Unit& unit) {
    const Signature& signature = *unit.function.signature;
    const Body body = BodyWriter(unit, unit.scopes[0], interface_, structs_).write();
    text_ += fmt::format(
        "static void build_{}(struct ggml_context * ctx, struct rt_graph * graph, const struct "
        "weights * w, "
        "const int64_t * sizes) {{\n",
        signature.function->name);
    if (!unit.scopes[0].has_own_weights) text_ += "  (void) w;\n";
    if (signature.axes.empty()) text_ += "  (void) sizes;\n";
    for (std::size_t i = 0; i < signature.axes.size(); ++i)
      text_ += fmt::format("  const int64_t {} = sizes[{}];\n",
                           interface_.axis_names[signature.axes[i]], i);
    text_ += share(std::array{&body}, {}).text + "}\n\n";
  }

  std::vector<Unit> units_;
  const Interface& interface_;
  const WeightStructs& structs_;
  Names names_;
  std::string text_;
};

}  // namespace

std::string builder_functions(std::span<const SizedFunction> functions,
                              std::span<const std::vector<Scope>> scopes,
                              const Interface& interface, const WeightStructs& structs) {
  std::vector<Unit> units;
  units.reserve(functions.size());
  for (std::size_t i = 0; i < functions.size(); ++i)
    units.push_back(
        {functions[i], scopes[i], interface.functions[i], std::vector<Callee>(scopes[i].size())});
  return BuilderWriter(std::move(units), interface, structs).run();
}

}  // namespace einloom::exporting
