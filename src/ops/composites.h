// The bodies of the composite ops. A body is the op's specification: the reference runs it, and
// so does any target without a kernel of its own.
#pragma once

#include <span>

#include "ops/primitives.h"

namespace einloom {

using Tensors = std::span<const Tensor>;

/// The results of the composite `node` on `inputs`. They may contain other composites.
std::vector<Tensor> composite_body(const ir::Node& node, Tensors inputs);

// Parts that the gradients share with the bodies, so that simplification computes them once.

Tensor mean_of_rows(Tensor x);
/// The factor by which `rms_norm` scales each row.
Tensor inverse_rms(Tensor x, double epsilon);
/// Whether each element of `logits[... n]` is the one that `labels[... 1]` names.
Tensor is_label(Tensor logits, Tensor labels);

std::vector<Tensor> attention_body(Tensors inputs, const ir::Attention& attention);
std::vector<Tensor> attention_gradient_body(Tensors inputs, const ir::Attention& attention);
/// The gradient of the scores, `[b h t s]`, from the inputs of `attention_gradient`.
Tensor attention_score_gradient(Tensors inputs, const ir::Attention& attention);

/// The body of a convolution or pooling op.
Tensor window_body(ir::Op op, Tensors inputs, const ir::Window& window);

}  // namespace einloom
