// The ggml that einloom is built with. This file and the table hold all that depends on its
// version.
#pragma once

#include <ggml.h>

#include "ggml_ops/version.h"

namespace einloom::ggml_ops {

Version linked_version();

/// Throws unless the loaded library numbers its ops as the headers of this build do. The loader
/// does not see to that, since all versions before 1.0 have one file name.
void require_matching_ggml();

/// The word of `op_params` in which a product or attention asks for the precision of its sums. It
/// is the same in all versions, unlike the function that sets it.
int precision_word(const ggml_tensor& node);

inline void add_in_f32(ggml_tensor& node) { node.op_params[precision_word(node)] = GGML_PREC_F32; }

}  // namespace einloom::ggml_ops
