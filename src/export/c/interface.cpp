#include "export/c/interface.h"

#include <fmt/ranges.h>

#include <filesystem>

#include "base/error.h"
#include "base/text.h"

namespace einloom::exporting {
namespace {

/// CMake's own targets, the prefixes of the generated code, and headers that NAME.h would hide.
constexpr std::string_view unfit_model_names[] = {
    "all",   "assert", "build",  "clean",   "features", "help",    "install", "limits",
    "m",     "math",   "memory", "rt",      "stdarg",   "stdbool", "stddef",  "stdint",
    "stdio", "stdlib", "string", "strings", "test",     "time",    "unistd"};

constexpr std::string_view own_functions[] = {"load",  "free",  "reset",
                                              "error", "state", "compute_bytes"};

}  // namespace

std::string model_name(const std::string& given, const std::string& folder) {
  std::filesystem::path path = std::filesystem::absolute(folder).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  std::string name = identifier(given.empty() ? path.filename().string() : given);
  if (is_among(unfit_model_names, name)) name += '_';
  if (name.ends_with('_')) name += "model";
  if (!given.empty() && given != name)
    fail("export_model: the name {:?} does not suit C and CMake. Try {:?}", given, name);
  return name;
}

void check_function_names(std::span<const ExportFunction> functions) {
  std::set<std::string> seen;
  for (const ExportFunction& function : functions) {
    if (!is_word(function.name) || is_among(own_functions, function.name)) {
      fail(
          "export_model: a function is called {:?}. It needs a name of letters, digits and _, "
          "other than {}",
          function.name, fmt::join(own_functions, ", "));
    }
    if (!seen.insert(lower_case(function.name)).second)
      fail("export_model: two functions are called {:?}", function.name);
  }
}

Interface::Interface(std::string name, std::span<const SizedFunction> sized)
    : name(std::move(name)), axes(sized.front().signature->all_axes) {
  for (const char* own : {"model", "weights", "sizes", "inputs", "outputs", "files"})
    taken.take(own);
  for (const SizedFunction& one : sized)
    taken.take(this->name + "_" + one.signature->function->name);
  for (const ExportAxis& axis : axes) axis_names.push_back(taken.take(identifier(axis.name)));
  for (const SizedFunction& one : sized) {
    const ExportFunction& source = *one.signature->function;
    const std::size_t results = one.result_shapes.size();
    if (!source.outputs.empty() && source.outputs.size() != results) {
      fail("export_model: {} names {} outputs, but returns {} tensors", source.name,
           source.outputs.size(), results);
    }
    Names names = taken;
    Function& function = functions.emplace_back();
    for (const ExportInput& input : source.inputs)
      function.inputs.push_back(names.take(identifier(input.name)));
    for (std::size_t i = 0; i < results; ++i) {
      const std::string numbered = results == 1 ? "output" : fmt::format("output{}", i);
      function.outputs.push_back(
          names.take(source.outputs.empty() ? numbered : identifier(source.outputs[i])));
    }
  }
}

HostType host_type(DType dtype) {
  switch (dtype) {
    case DType::i32:
    case DType::i64: return {"int32_t", "RT_I32"};
    case DType::boolean: return {"bool", "RT_BOOL"};
    case DType::u8: return {"uint8_t", "RT_U8"};
    case DType::f32:
    case DType::f16:
    case DType::bf16: break;
  }
  return {"float", "RT_F32"};
}

std::vector<std::string> input_sizes(const Signature& signature, std::size_t input,
                                     std::span<const std::string> axis_names) {
  const Shape& shape = signature.function->inputs[input].example.shape();
  std::vector<std::string> sizes(shape.size());
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const int axis = signature.input_axes[input][i];
    sizes[i] = axis == Signature::fixed ? std::to_string(shape[i]) : axis_names[axis];
  }
  return sizes;
}

std::vector<std::string> result_sizes(const SizedFunction& function, std::size_t result,
                                      std::span<const std::string> axis_names) {
  std::vector<std::string> sizes;
  sizes.reserve(function.result_shapes[result].size());
  for (const Formula& size : function.result_shapes[result])
    sizes.push_back(size.text(function.signature->all_axes, axis_names, /*as_float=*/false));
  return sizes;
}

}  // namespace einloom::exporting
