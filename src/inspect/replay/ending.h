// Why a program ended while an op ran, which decides whether the op is to blame.
#pragma once

#include <string_view>

namespace einloom::inspect {

enum class Ending {
  /// A signal that the program's own code raises, as SIGSEGV or SIGABRT.
  crash,
  /// A signal from outside, as from Ctrl-C, `kill` or a lack of memory.
  interruption,
  /// An exit, which a kernel and a signal's handler may both call, or an ending that was not seen.
  unknown,
};

/// The words of `RunRecord::ending` in a capture that `reduce` has written.
inline constexpr std::string_view reduced_crash = "crashed", reduced_hang = "hung";

Ending ending_by_signal(int signal);

/// From the words of `RunRecord::ending`.
Ending ending_of(std::string_view words);

}  // namespace einloom::inspect
