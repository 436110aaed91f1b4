#include "export/c/builders.h"

#include <algorithm>

#include "export/c/statements.h"

namespace einloom::exporting {
namespace {

/// The C++ function that a scope's first node was written in, unless that has no name.
std::string source_function(const Unit& unit, const Scope& scope) {
  const auto node =
      std::ranges::find(scope.statements, Scope::Statement::Kind::node, &Scope::Statement::kind);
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
      instance.body = body_of(*instance.unit, instance.scope(), interface_, structs_);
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
    const auto spelled = [](const std::string& words) {
      return identifier("n " + words).replace(0, 1, "build");
    };
    return names_.take(spelled(name.empty() ? "layer" : name), spelled(family[0]->scope().prefix));
  }

  void write_function(const Family& family) {
    constexpr std::size_t most_listed = 2;
    const SharedBody body = shared(family);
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
    const std::string start =
        fmt::format("static {} {}(", scope.outputs.empty() ? "void" : tensor_pointer, name);
    text_ += fmt::format("{}\n{} {{\n{}}}\n\n", ggml_ops::c_comment(groups),
                         wrapped_signature(start, parameters), body.text);
  }

  void write_root(const Unit& unit) {
    const Signature& signature = *unit.function.signature;
    const Body body = body_of(unit, unit.scopes[0], interface_, structs_);
    text_ += wrapped_signature("static void build_" + signature.function->name + "(",
                               "struct ggml_context * ctx, struct rt_graph * graph, "
                               "const struct weights * w, const int64_t * sizes");
    text_ += " {\n";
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
