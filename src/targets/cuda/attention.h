// Attention: by cuDNN in bf16 where it can, and else by kernels/attention.cuh. The two agree on the
// logsumexp, so either may do the gradient of the other's result.
#pragma once

#include "targets/cuda/launches.h"

namespace einloom::cuda {

/// The operands of a call in either direction.
struct AttentionTensors {
  explicit AttentionTensors(const plan::Call& call)
      : is_gradient(call.op == ir::Op::attention_gradient),
        options(std::get<ir::Attention>(call.attributes)),
        inputs(std::span(call.inputs).subspan(is_gradient ? 3 : 0)),
        slots(options.slots(inputs.size())),
        q(inputs[0]),
        k(inputs[1]),
        v(inputs[2]),
        offset(inputs[3]),
        out(is_gradient ? call.inputs[0] : call.results[0]),
        logsumexp(is_gradient ? call.inputs[1] : call.results[1]) {}

  bool has_bias() const { return slots.bias != 0; }

  bool is_gradient;
  const ir::Attention& options;
  std::span<const plan::View> inputs;
  ir::Attention::Slots slots;
  const plan::View &q, &k, &v, &offset, &out, &logsumexp;
};

/// How much of a call cuDNN does.
struct DnnShare {
  bool is_all = false;
  /// With first keys: a bool that tells whether it has done the work, since only their values show
  /// if they describe packed sequences.
  std::optional<plan::View> is_done;
  /// It was asked, and has no kernel within the memory that it may take.
  bool has_declined = false;
};

DnnShare add_dnn_attention(Launches& launches, const plan::Call& call);

}  // namespace einloom::cuda
