// The names in the header of an export.
#pragma once

#include "export/c/names.h"
#include "export/sizes.h"

namespace einloom::exporting {

/// `given`, or else a name after the folder. Throws if it cannot start the names in C.
std::string model_name(const std::string& given, const std::string& folder);
/// Throws unless each function's name can end one.
void check_function_names(std::span<const ExportFunction> functions);

struct Interface {
  struct Function {
    std::vector<std::string> inputs, outputs;
  };

  /// Throws if a function names another number of results than it has.
  Interface(std::string name, std::span<const SizedFunction> functions);

  std::string name;
  std::span<const ExportAxis> axes;
  std::vector<std::string> axis_names;
  /// What a function's own variables must not be called.
  Names taken;
  std::vector<Function> functions;
};

/// How the elements of an argument or a result lie in the caller's memory.
struct HostType {
  std::string_view c_type;
  /// The runtime's name for it.
  std::string_view constant;
};
HostType host_type(DType dtype);

/// The sizes of an input in C, the outermost first.
std::vector<std::string> input_sizes(const Signature& signature, std::size_t input,
                                     std::span<const std::string> axis_names);
std::vector<std::string> result_sizes(const SizedFunction& function, std::size_t result,
                                      std::span<const std::string> axis_names);

}  // namespace einloom::exporting
