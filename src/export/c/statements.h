// The body of one scope's C function: ggml calls, and calls of the scopes within it.
#pragma once

#include "export/c/interface.h"
#include "export/c/scopes.h"
#include "export/c/sharing.h"
#include "export/c/structs.h"

namespace einloom::exporting {

inline constexpr std::string_view tensor_pointer = "struct ggml_tensor *";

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

/// The scopes within it must have their callees.
Body body_of(const Unit& unit, const Scope& scope, const Interface& interface,
             const WeightStructs& structs);

}  // namespace einloom::exporting
