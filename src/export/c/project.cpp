#include "export/c/project.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/ggml_types.h"
#include "base/random.h"
#include "base/text.h"
#include "export/c/builders.h"
#include "export/c/command_text.h"
#include "export/c/entry_point.h"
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
@include_header@

#define RT_MAX_TENSORS @tensors@
#define RT_MAX_ITEMS @items@
@include_runtime@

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
  set(libraries ggml)
else()
  find_package(ggml REQUIRED)
  set(libraries ggml::ggml)
endif()
if(UNIX)
  list(APPEND libraries m)
endif()

add_library(@name@ @name@.c)
target_compile_features(@name@ PRIVATE c_std_11)
target_include_directories(@name@ PUBLIC . ${GGML_INCLUDE_DIR})
target_link_libraries(@name@ PRIVATE ${libraries})
# An installed libggml has no run path to its backends, and inherits only the old kind.
target_link_options(@name@ INTERFACE $<$<PLATFORM_ID:Linux>:LINKER:--disable-new-dtags>)

add_executable(@name@-run @name@-run.c)
target_compile_features(@name@-run PRIVATE c_std_11)
target_link_libraries(@name@-run PRIVATE @name@ ${libraries})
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
  const Fields named = {
      {"name", interface.name},
      {"include_header", fmt::format("#include \"{}.h\"", interface.name)},
      {"include_runtime", fmt::format("#include \"{}-runtime.h\"", interface.name)}};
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
    const EntryPointTexts entry =
        entry_point_texts(interface, functions[i], interface.functions[i]);
    header["functions"] += entry.declaration;
    library["functions"] += entry.definition;
    command["usage"] += entry.usage;
    command["calls"] += entry.call_on_files;
    command["table"] += entry.table_row;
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
