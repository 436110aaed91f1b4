#include "base/quantized.h"

#include "base/error.h"
#include "base/ggml_types.h"

namespace einloom {

QuantizedFormat quantized_format(std::string_view name) {
  const std::optional<ggml_type> type = find_ggml_type(name);
  if (!type || !is_decodable(*type))
    fail("ggml {} cannot decode the format {:?}", ggml_version(), name);
  const ggml_type_traits& traits = *ggml_get_type_traits(*type);
  return {traits.blck_size, traits.type_size, traits.to_float};
}

}  // namespace einloom
