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
/// The first result of `attention`, with `dropout` on its weights.
Tensor attention_with_dropout(Tensors inputs, const ir::Attention& attention, double rate);
std::vector<Tensor> attention_gradient_body(Tensors inputs, const ir::Attention& attention);
/// From the inputs of `attention_gradient`: the gradients by the optional inputs of `attention`,
/// which may still have to be summed over the axes that those lack. No tensor for the first keys.
std::vector<Tensor> attention_option_gradients(Tensors inputs, const ir::Attention& attention);
/// f32 `[t s]`: minus how far each key is from each query, of which the first is at `offset`.
Tensor negated_distances(const Tensor& offset, std::int64_t queries, std::int64_t keys);

Tensor expert_matmul_body(Tensors inputs, const ir::Experts& experts);
Tensor expert_weight_gradient_body(Tensors inputs, const ir::Experts& experts);

std::vector<Tensor> recurrence_body(Tensors inputs, const ir::Recurrence& recurrence);
std::vector<Tensor> recurrence_gradient_body(Tensors inputs, const ir::Recurrence& recurrence);
/// `x[b h t d]` as `[b h 1 d]` for each t.
std::vector<Tensor> steps_of(Tensor x);

Tensor short_convolution_body(Tensors inputs);
/// The gradients by its x and its kernel.
std::vector<Tensor> short_convolution_gradients(Tensors inputs, Tensor dy);

/// The body of a convolution or pooling op.
Tensor window_body(ir::Op op, Tensors inputs, const ir::Window& window);

}  // namespace einloom
