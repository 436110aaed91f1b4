// The tensors of other people's ggml code.
#pragma once

#include "targets/ggml/value.h"

namespace einloom::ggml_target {

/// The dimension along which a quantized tensor's blocks lie. Its strides may not tell.
int block_dimension(const ggml_tensor& tensor);

/// Throws an `Error` without a site if einloom cannot read `tensor` as having `rank` axes.
/// A quantized tensor is f32.
Type type_of_foreign(const ggml_tensor& tensor, int rank);
/// `type` is what `type_of_foreign` gave.
Value value_of_foreign(Emitter& emitter, ggml_tensor* tensor, const Type& type);

/// What an expression says of the rank of one of its inputs.
struct RankHint {
  int fixed_axes = 0;
  /// Whether an ellipsis follows an axis, so that a leading size of 1 would change its meaning.
  bool has_inner_ellipsis = false;
};

/// One for each input. Empty if the expression is malformed, which solving it will report.
std::vector<RankHint> rank_hints(std::string_view operation, std::string_view expression);
/// Throws an `Error` without a site if the hint leaves it open.
int rank_of(const ggml_tensor& tensor, RankHint hint);

}  // namespace einloom::ggml_target
