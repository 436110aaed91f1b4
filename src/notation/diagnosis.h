// Errors that point into the expression.
#pragma once

#include <einloom/error.h>

#include "notation/call.h"
#include "notation/solution.h"

namespace einloom::notation {

using Fault = NotationError::Kind;

/// `message`, the expression with carets under `spans`, and the shapes and sizes of the call.
std::string diagnose(const Call& call, const std::string& message,
                     const std::vector<Span>& spans = {});

/// Throws a `NotationError` with the text of `diagnose`.
[[noreturn]] void fail(const Call& call, Fault fault, const std::string& message,
                       const std::vector<Span>& spans = {});

/// The rank error for an ellipsis whose length is needed and not known.
[[noreturn]] void fail_for_unknown_length(const Call& call, const std::vector<Span>& spans);

/// Where the axes `ids` are written in `solution`.
std::vector<Span> spans_of(const Solution& solution, const AxisIds& ids);

/// As "axis a" or "axes a, b and c".
std::string name_axes(const Solution& solution, const AxisIds& ids);

/// "first" for 0, and so on.
std::string ordinal(std::size_t index);

/// As "1 input" or "2 inputs".
std::string counted(std::size_t count, std::string_view one, std::string_view many);

std::string_view text_at(const Call& call, Span span);

/// Whether `byte` continues a UTF-8 character.
constexpr bool is_continuation(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U;
}

}  // namespace einloom::notation
