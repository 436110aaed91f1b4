// A node's record, read by the table.
#pragma once

#include <string>
#include <vector>

#include "capture/records.h"
#include "ggml_ops/table.h"

namespace einloom::ggml_ops {

/// Why nobody can say what a node that computes should give in this version of ggml: its op, a
/// parameter or a source is not in the table, or it is the program's own code. Empty if all is
/// known.
std::string why_unknown(const capture::TensorRecord& node, Version version);

struct NamedParameter {
  std::string name, value;
};

/// As {"eps", "1e-05"} and {"mode", "neox"}. A word that has no name in this version is listed, as
/// "op_params[3]", unless it is 0.
std::vector<NamedParameter> named_parameters(const capture::TensorRecord& node, Version version);

/// As "n_dims=64 mode=neox".
std::string parameters_text(const capture::TensorRecord& node, Version version);

}  // namespace einloom::ggml_ops
