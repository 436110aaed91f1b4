// Text and data as C++ expressions.
#pragma once

#include "inspect/referee/view.h"

namespace einloom::inspect {

/// Any byte that could end the literal, or form a trigraph, becomes an escape.
std::string string_literal(std::string_view text);

/// The value of `tensor` as the `Bytes` of a reproducer: a list of numbers if it is short, and else
/// hexadecimal digits.
std::string bytes_literal(const capture::TensorRecord& tensor, const Bytes& bytes);
std::string bytes_literal(const Values& values);

}  // namespace einloom::inspect
