// ggml's types by name, since their numbers differ between its versions.
#pragma once

#include <ggml.h>

#include <optional>
#include <string>
#include <string_view>

namespace einloom {

/// The type that ggml calls `name`, as "q4_K", unless it has none or has removed it.
std::optional<ggml_type> find_ggml_type(std::string_view name);

/// The same, but throws if there is none.
ggml_type ggml_type_named(std::string_view name);

/// Whether `type` is quantized, and ggml has a decoder for it.
bool is_decodable(ggml_type type);

/// As C spells it: "GGML_TYPE_Q4_K".
std::string type_constant(ggml_type type);

}  // namespace einloom
