#include "base/quantized.h"

#include <ggml.h>

#include "base/error.h"

namespace einloom {

QuantizedFormat quantized_format(std::string_view name) {
  for (int type = 0; type < GGML_TYPE_COUNT; ++type) {
    const ggml_type_traits& traits = *ggml_get_type_traits(static_cast<ggml_type>(type));
    if (traits.is_quantized && traits.to_float != nullptr && name == traits.type_name) {
      return {traits.blck_size, traits.type_size, traits.to_float};
    }
  }
  fail("ggml {} cannot decode the format {:?}", ggml_version(), name);
}

}  // namespace einloom
