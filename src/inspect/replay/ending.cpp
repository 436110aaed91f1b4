#include "inspect/replay/ending.h"

#include <algorithm>
#include <charconv>
#include <csignal>

namespace einloom::inspect {
namespace {

/// 0 unless `words` start with `prefix` and a number.
int number_after(std::string_view prefix, std::string_view words) {
  int number = 0;
  if (words.starts_with(prefix))
    std::from_chars(words.data() + prefix.size(), words.data() + words.size(), number);
  return number;
}

}  // namespace

Ending ending_by_signal(int signal) {
  constexpr int faults[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
  return std::ranges::count(faults, signal) > 0 ? Ending::crash : Ending::interruption;
}

Ending ending_of(std::string_view words) {
  if (words == reduced_crash || words == reduced_hang) return Ending::crash;
  if (const int signal = number_after("was killed by signal ", words); signal > 0)
    return ending_by_signal(signal);
  // A shell reports its child's signal as 128 plus its number, and llama.cpp does so for Ctrl-C.
  const int status = number_after("exited with status ", words);
  return status > 128 && status <= 128 + SIGSYS ? ending_by_signal(status - 128) : Ending::unknown;
}

}  // namespace einloom::inspect
