#include "base/ggml_types.h"

#include "base/error.h"
#include "base/text.h"

namespace einloom {

std::optional<ggml_type> find_ggml_type(std::string_view name) {
  for (int number = 0; number < GGML_TYPE_COUNT; ++number) {
    const auto type = static_cast<ggml_type>(number);
    if (ggml_blck_size(type) > 0 && name == ggml_type_name(type)) return type;
  }
  return std::nullopt;
}

ggml_type ggml_type_named(std::string_view name) {
  const std::optional<ggml_type> type = find_ggml_type(name);
  if (!type) fail("ggml {} has no type {:?}", ggml_version(), name);
  return *type;
}

bool is_decodable(ggml_type type) {
  return ggml_is_quantized(type) && ggml_get_type_traits(type)->to_float != nullptr;
}

std::string type_constant(ggml_type type) {
  return "GGML_TYPE_" + upper_case(ggml_type_name(type));
}

}  // namespace einloom
