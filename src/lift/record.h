// What a ggml tensor contributes to the structure of its graph.
#pragma once

#include <ggml.h>

#include <array>
#include <optional>
#include <span>

#include "base/shape.h"

namespace einloom::lift {

/// Other tensors are positions among the graph's records. There is no padding and no address, so
/// the bytes of a record serve as its key.
struct Record {
  static constexpr int none = -1;

  ggml_op op = GGML_OP_NONE;
  ggml_type type = GGML_TYPE_F32;
  std::int32_t is_parameter = 0;
  /// The tensor whose memory this one lies in, which is itself unless it is a view.
  std::int32_t owner = 0;
  /// Into the owner, in bytes.
  std::int64_t offset = 0;
  std::array<std::int64_t, 4> ne{}, nb{};
  std::array<std::int32_t, 16> parameters{};
  std::array<std::int32_t, GGML_MAX_SRC> sources{};

  Shape shape() const { return {ne.rbegin(), ne.rend()}; }
  /// False for leaves and views.
  bool computes() const {
    return op != GGML_OP_NONE && op != GGML_OP_VIEW && op != GGML_OP_RESHAPE &&
           op != GGML_OP_PERMUTE && op != GGML_OP_TRANSPOSE;
  }
};

/// The sources that an op overwrites besides its result.
std::span<const int> overwritten_sources(ggml_op op);

/// The type of the values of a ggml type, if einloom can read it: f32 for quantized ones.
std::optional<DType> value_type(ggml_type type);

}  // namespace einloom::lift
