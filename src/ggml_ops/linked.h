// The ggml that einloom is built with. This file and the table hold all that depends on its
// version.
#pragma once

#include <ggml.h>

#include <string>

#include "ggml_ops/version.h"

namespace einloom::ggml_ops {

Version linked_version();

/// Throws unless the loaded library numbers its ops as the headers of this build do. The loader
/// does not see to that, since all versions before 1.0 have one file name.
void require_matching_ggml();

/// Where its library lies.
std::string linked_folder();

/// Loads ggml's backends, if they are plug-ins in this build and none is loaded yet. Those beside
/// its library come first, since ggml's own search would also load any from the current folder.
void load_backends();

/// The word of `op_params` in which a product or attention asks for the precision of its sums. It
/// is the same in all versions, unlike the function that sets it.
int precision_word(const ggml_tensor& node);

inline void add_in_f32(ggml_tensor& node) { node.op_params[precision_word(node)] = GGML_PREC_F32; }

}  // namespace einloom::ggml_ops
