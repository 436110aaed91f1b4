#include "export/c/entry_point.h"

#include <fmt/ranges.h>

#include "base/text.h"

namespace einloom::exporting {
namespace {

/// As "(int64_t) 3 * length".
std::string product_of(const std::vector<std::string>& sizes) {
  std::vector<std::string> factors;
  for (const std::string& size : sizes) {
    if (size != "1")
      factors.push_back(size.find(' ') == std::string::npos ? size : "(" + size + ")");
  }
  return factors.empty() ? "1" : fmt::format("(int64_t) {}", fmt::join(factors, " * "));
}

class EntryPoint {
 public:
  EntryPoint(const Interface& interface, const SizedFunction& function,
             const Interface::Function& names)
      : interface_(interface),
        function_(function),
        signature_(*function.signature),
        names_(names),
        own_name_(signature_.function->name),
        name_(interface.name + "_" + own_name_) {
    for (const int axis : signature_.axes) axes_.push_back(interface.axis_names[axis]);
    for (std::size_t i = 0; i < names.inputs.size(); ++i) {
      arrays_.push_back({names.inputs[i], host_type(signature_.function->inputs[i].example.dtype()),
                         input_sizes(signature_, i, interface.axis_names), true});
    }
    for (std::size_t i = 0; i < names.outputs.size(); ++i) {
      arrays_.push_back({names.outputs[i], host_type(function.nodes.result_types[i].dtype),
                         result_sizes(function, i, interface.axis_names), false});
    }
  }

  std::string declaration() const {
    std::vector<std::string> wrapped;
    wrapped.reserve(interface_.axis_names.size());
    for (const std::string& axis : interface_.axis_names) wrapped.push_back("(" + axis + ")");
    const std::string parameters = axes_.empty() ? "" : fmt::format("({})", fmt::join(axes_, ", "));
    std::string comment, macros;
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      const HostArray& array = arrays_[i];
      comment += fmt::format("// {:<4}{} [{}]\n", array.is_input ? "in" : "out", array.name,
                             fmt::join(array.sizes, ", "));
      if (array.is_value()) continue;
      const auto sizes = array.is_input
                             ? input_sizes(signature_, i, wrapped)
                             : result_sizes(function_, i - names_.inputs.size(), wrapped);
      macros += fmt::format("#define {}_COUNT{} ({})\n", upper_case(name_ + "_" + array.name),
                            sizes == array.sizes ? "" : parameters, product_of(sizes));
    }
    return fmt::format("{}{};\n{}\n", comment, prototype(), macros);
  }

  std::string definition() const {
    std::vector<std::string> checks = {"rt_check_given(\"the model\", model)"};
    for (const int index : signature_.axes) {
      const ExportAxis& axis = interface_.axes[index];
      checks.push_back(fmt::format("rt_check_size(\"{0}\", {0}, {1}, {2}, {3})",
                                   interface_.axis_names[index], smallest_size(axis),
                                   largest_size(axis), axis.multiple));
    }
    std::vector<std::string> inputs, outputs;
    for (const HostArray& array : arrays_) {
      (array.is_input ? inputs : outputs).push_back(array.address());
      if (array.is_input && !array.is_value())
        checks.push_back(fmt::format("rt_check_given(\"{0}\", {0})", array.name));
    }
    add_range_checks(checks);
    std::string text = prototype() + " {\n";
    for (const std::string& check : checks)
      text += fmt::format("  if (!{}) return false;\n", check);
    const auto list = [&](const char* type, const char* name,
                          const std::vector<std::string>& items) {
      if (items.empty()) return "NULL";
      text += fmt::format("  {} {}[] = {{{}}};\n", type, name, fmt::join(items, ", "));
      return name;
    };
    const std::array lists = {list("const int64_t", "sizes", axes_),
                              list("const void *", "inputs", inputs),
                              list("void *", "outputs", outputs)};
    return text + fmt::format(
                      "  return rt_prepare(&model->rt, build_{}, &model->weights, {}, {}) && "
                      "rt_run(&model->rt, {}, {});\n}}\n\n",
                      own_name_, lists[0], axes_.size(), lists[1], lists[2]);
  }

  std::string usage() const {
    std::string line = "  " + own_name_;
    for (const HostArray& array : arrays_)
      line += fmt::format(" {}[{}]", upper_case(array.name), fmt::join(array.sizes, ", "));
    return fmt::format("    \"{}\\n\"\n", line);
  }

  std::string table_row() const {
    return fmt::format("  {{\"{0}\", {1}, rt_call_{0}}},\n", own_name_, arrays_.size());
  }

  /// The function that reads its files, calls it, and writes the results.
  std::string call_on_files() const {
    std::string text =
        fmt::format("static void rt_call_{}(struct {}_model * model, char ** files) {{\n",
                    own_name_, interface_.name);
    if (arrays_.empty()) text += "  (void) files;\n";
    std::string after, arguments = "model";
    for (const std::string& axis : axes_) arguments += ", " + axis;
    std::set<std::string> known_axes;
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      const HostArray& array = arrays_[i];
      const std::size_t rank = array.sizes.size();
      const std::string shape =
          rank == 0 ? "NULL" : fmt::format("(const int64_t[]){{{}}}", fmt::join(array.sizes, ", "));
      arguments += fmt::format(", {}({} *) {}.data", array.is_value() ? "*" : "", array.type.c_type,
                               array.name);
      if (array.is_input) {
        text += fmt::format("  struct rt_array {} = rt_read_npy(files[{}], {}, {});\n", array.name,
                            i, array.type.constant, rank);
        for (std::size_t axis = 0; axis < rank; ++axis) {
          if (signature_.input_axes[i][axis] != Signature::fixed &&
              known_axes.insert(array.sizes[axis]).second)
            text += fmt::format("  const int64_t {} = {}.shape[{}];\n", array.sizes[axis],
                                array.name, axis);
        }
        text += fmt::format("  rt_require_shape(files[{}], &{}, {});\n", i, array.name, shape);
      } else {
        text += fmt::format(
            "  rt_require_replaceable(files[{}]);\n  struct rt_array {} = rt_new_array({}, {}, "
            "{});\n",
            i, array.name, array.type.constant, rank, shape);
        after += fmt::format("  rt_write_npy(files[{}], &{});\n", i, array.name);
      }
      after += fmt::format("  rt_free_array(&{});\n", array.name);
    }
    return fmt::format("{}  RT_CALL({}({}))\n{}}}\n\n", text, name_, arguments, after);
  }

 private:
  struct HostArray {
    std::string name;
    HostType type;
    std::vector<std::string> sizes;
    bool is_input;

    bool is_value() const { return is_input && sizes.empty(); }
    std::string address() const { return is_value() ? "&" + name : name; }
  };

  std::string prototype() const {
    std::string text = fmt::format("bool {}(struct {}_model * model", name_, interface_.name);
    for (const std::string& axis : axes_) text += ", int64_t " + axis;
    for (const HostArray& array : arrays_) {
      text += fmt::format(", {}{} {}{}", array.is_input && !array.is_value() ? "const " : "",
                          array.type.c_type, array.is_value() ? "" : "* ", array.name);
    }
    return text + ")";
  }

  void add_range_checks(std::vector<std::string>& checks) const {
    std::set<std::string> seen;
    for (std::size_t i = 0; i < function_.ranges.size(); ++i) {
      const ArgumentRange& range = function_.nodes.checks.ranges[i];
      const HostArray& array = arrays_[range.argument];
      const auto end = [&](int which) {
        return function_.ranges[i][which].text(interface_.axes, interface_.axis_names,
                                               /*as_float=*/false);
      };
      const std::string test = fmt::format("\"{}\", {}, {}, {}, {}", array.name, array.address(),
                                           product_of(array.sizes), end(0), end(1));
      const std::string reason = range.origin ? range.origin->call + " at " + to_text(*range.origin)
                                              : "exact arithmetic in f32";
      if (seen.insert(test).second)
        checks.push_back(fmt::format("rt_check_range({}, {})", test, c_string(reason)));
    }
  }

  const Interface& interface_;
  const SizedFunction& function_;
  const Signature& signature_;
  const Interface::Function& names_;
  std::string own_name_, name_;
  std::vector<std::string> axes_;
  std::vector<HostArray> arrays_;
};

}  // namespace

EntryPointTexts entry_point_texts(const Interface& interface, const SizedFunction& function,
                                  const Interface::Function& names) {
  const EntryPoint entry(interface, function, names);
  return {entry.declaration(), entry.definition(), entry.usage(), entry.call_on_files(),
          entry.table_row()};
}

}  // namespace einloom::exporting
