#include "export/c/project.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/ggml_types.h"
#include "base/random.h"
#include "base/text.h"
#include "export/c/builders.h"
#include "export/c/command_text.h"
#include "export/c/runtime_text.h"
#include "export/weights_file.h"
#include "targets/ggml/emitter.h"

namespace einloom::exporting {
namespace {

constexpr std::string_view header_text = R"C(
// The model @name@, on ggml 0.12 to 1.0. Use a model from one thread at a time.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ggml_tensor;
struct @name@_model;

struct @name@_options {
  const char * device;  // as "CPU" or "Vulkan0". With null, the first GPU, or else the CPU
  int threads;          // of the CPU. With 0, one for each core, up to 4
};

// Reads @name@.gguf. `options` may be null. Returns null on an error.
struct @name@_model * @name@_load(const char * path, const struct @name@_options * options);
void @name@_free(struct @name@_model * model);

// Why this thread's latest call failed.
const char * @name@_error(void);

// The functions below return false on an error. Arrays are dense and row-major, and each _COUNT is
// the number of an array's elements. An output may be null.

@functions@// Puts all state, such as a KV cache, back to its first values.
void @name@_reset(struct @name@_model * model);
// A state's tensor, to read or write with ggml_backend_tensor_get and _set. Null past the last.
struct ggml_tensor * @name@_state(struct @name@_model * model, int index);
// The memory that the calls so far have needed for intermediate results.
size_t @name@_compute_bytes(const struct @name@_model * model);

#ifdef __cplusplus
}
#endif
)C";

constexpr std::string_view library_text = R"C(
// The weights and graphs of @name@. ggml's ne lists sizes innermost first.
#include "@name@.h"

#define RT_MAX_TENSORS @tensors@
#define RT_MAX_ITEMS @items@
#include "@name@-runtime.h"

@structs@@builders@static const struct rt_tensor rt_tensors[] = {
@table@  {NULL, RT_WEIGHT, GGML_TYPE_F32, {0}, 0},
};

struct @name@_model {
  struct rt_model rt;
  struct weights weights;
};

struct @name@_model * @name@_load(const char * path, const struct @name@_options * options) {
  if (!rt_check_given("the path", path)) return NULL;
  struct @name@_model * model = (struct @name@_model *) calloc(1, sizeof *model);
  if (!model) {
    rt_fail("out of memory");
    return NULL;
  }
  if (rt_load(&model->rt, &model->weights, rt_tensors, path, options ? options->device : NULL, options ? options->threads : 0))
    return model;
  @name@_free(model);
  return NULL;
}

void @name@_free(struct @name@_model * model) {
  if (model) rt_free(&model->rt);
  free(model);
}

const char * @name@_error(void) { return rt_error; }

@functions@void @name@_reset(struct @name@_model * model) { rt_reset(&model->rt); }

struct ggml_tensor * @name@_state(struct @name@_model * model, int index) { return rt_state(&model->rt, index); }

size_t @name@_compute_bytes(const struct @name@_model * model) { return rt_compute_bytes(&model->rt); }
)C";

constexpr std::string_view cmake_text = R"C(
# Build with: cmake -B build -DCMAKE_PREFIX_PATH=GGML_PREFIX && cmake --build build
# In your own project: add_subdirectory(THIS_FOLDER), and link the target @name@.
cmake_minimum_required(VERSION 3.14)
project(@name@ C CXX)

if(TARGET ggml)  # your project builds it
  set(ggml_target ggml)
else()
  find_package(ggml REQUIRED)
  set(ggml_target ggml::ggml)
endif()

add_library(@name@ @name@.c)
target_compile_features(@name@ PRIVATE c_std_11)
target_include_directories(@name@ PUBLIC . ${GGML_INCLUDE_DIR})
target_link_libraries(@name@ PUBLIC ${ggml_target} $<$<BOOL:${UNIX}>:m>)
# An installed libggml has no run path to its backends, and inherits only the old kind.
target_link_options(@name@ INTERFACE $<$<PLATFORM_ID:Linux>:LINKER:--disable-new-dtags>)

add_executable(@name@-run @name@-run.c)
target_compile_features(@name@-run PRIVATE c_std_11)
target_link_libraries(@name@-run PRIVATE @name@)
)C";

using Fields = std::map<std::string_view, std::string>;

/// `text` with the fields in place of their names between two @.
std::string filled(std::string_view text, const Fields& fields) {
  std::string result;
  for (std::size_t start; (start = text.find('@')) != std::string_view::npos;) {
    const std::size_t end = text.find('@', start + 1);
    result += text.substr(0, start);
    result += fields.at(text.substr(start + 1, end - start - 1));
    text.remove_prefix(end + 1);
  }
  return result.append(text);
}

std::string stamp_for(std::string_view rest) {
  return fmt::format(
      " Written by einloom's export_model ({:08x}). Once edited, no export replaces it.",
      named_key(0, rest) >> 32);
}

/// `text` starts with a line break.
std::string stamped(std::string_view comment, std::string_view text) {
  return fmt::format("{}{}{}", comment, stamp_for(text), text);
}

/// As "(int64_t) 3 * length".
std::string product_of(const std::vector<std::string>& sizes) {
  std::vector<std::string> factors;
  for (const std::string& size : sizes) {
    if (size != "1")
      factors.push_back(size.find(' ') == std::string::npos ? size : "(" + size + ")");
  }
  return factors.empty() ? "1" : fmt::format("(int64_t) {}", fmt::join(factors, " * "));
}

/// An exported function, in the header, the library and the command.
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

std::string tensor_table(const StoredTensors& tensors, std::span<const ggml_type> types,
                         const WeightStructs& structs) {
  std::string text;
  for (int i = 0; i < types.size(); ++i) {
    const StoredTensor& tensor = tensors.all()[i];
    const char* role = !tensor.is_state      ? "RT_WEIGHT"
                       : tensor.is_in_file() ? "RT_SAVED_STATE"
                                             : "RT_STATE";
    text += fmt::format("  {{{}, {}, {}, {{{}}}, offsetof(struct weights, {})}},\n",
                        c_string(name_in_file(tensor.name)), role, type_constant(types[i]),
                        fmt::join(ggml_target::extents_of(tensor.type.shape), ", "),
                        structs.path_to("", i));
  }
  return text;
}

std::string axis_macros(const Interface& interface) {
  std::string text;
  for (std::size_t i = 0; i < interface.axes.size(); ++i) {
    const ExportAxis& axis = interface.axes[i];
    text += fmt::format("// {} is from {} to {}{}.\n#define {} {}\n\n", interface.axis_names[i],
                        smallest_size(axis), largest_size(axis),
                        axis.multiple > 1 ? fmt::format(", in steps of {}", axis.multiple) : "",
                        upper_case(interface.name + "_max_" + interface.axis_names[i]),
                        largest_size(axis));
  }
  return text;
}

}  // namespace

const OutputKind source_file_kind{
    "an unedited file of an export", [](std::string_view contents) {
      const std::size_t end = std::min(contents.find('\n'), contents.size());
      return contents.substr(0, end).ends_with(stamp_for(contents.substr(end)));
    }};

std::vector<std::string> source_file_names(const std::string& model_name) {
  return {model_name + ".h", model_name + ".c", model_name + "-runtime.h", model_name + "-run.c",
          "CMakeLists.txt"};
}

std::vector<std::string> source_files(const Interface& interface,
                                      std::span<const SizedFunction> functions,
                                      const StoredTensors& tensors,
                                      std::span<const ggml_type> types) {
  const Fields named = {{"name", interface.name}};
  Fields header = named, library = named, command = named;
  header["functions"] = axis_macros(interface);
  std::vector<std::vector<Scope>> scopes;
  std::set<std::string> prefixes;
  std::size_t most_tensors = 0, most_items = 1;
  for (std::size_t i = 0; i < functions.size(); ++i) {
    const NodeList& nodes = functions[i].nodes;
    const Signature& signature = *functions[i].signature;
    for (const Scope& scope : scopes.emplace_back(scopes_of(nodes, tensors)))
      prefixes.insert(scope.prefix);
    most_tensors = std::max(most_tensors, nodes.roles.size() + signature.input_axes.size());
    most_items = std::max({most_items, signature.axes.size(), signature.input_axes.size(),
                           nodes.outputs.size(), nodes.updates.size()});
    const EntryPoint entry(interface, functions[i], interface.functions[i]);
    header["functions"] += entry.declaration();
    library["functions"] += entry.definition();
    command["usage"] += entry.usage();
    command["calls"] += entry.call_on_files();
    command["table"] += entry.table_row();
  }
  const WeightStructs structs(tensors, prefixes);
  // With room for the scheduler's copies between devices, and for edits.
  library["tensors"] = std::to_string(round_up(2 * static_cast<std::int64_t>(most_tensors), 256));
  library["items"] = std::to_string(most_items);
  library["structs"] = structs.definitions();
  library["builders"] = builder_functions(functions, scopes, interface, structs);
  library["table"] = tensor_table(tensors, types, structs);
  return {stamped("//", filled(header_text, header)), stamped("//", filled(library_text, library)),
          stamped("//", runtime_text), stamped("//", filled(command_text, command)),
          stamped("#", filled(cmake_text, named))};
}

}  // namespace einloom::exporting
