// Throwing with a formatted message.
#pragma once

#include <einloom/error.h>
#include <einloom/types.h>
#include <fmt/format.h>

#include <source_location>
#include <string_view>

namespace einloom {

inline std::int64_t format_as(WholeNumber number) { return number; }

/// Reports a user's mistake.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::vformat(format.get(), fmt::make_format_args(args...)));
}

/// Reports a broken invariant of einloom's own.
[[noreturn]] void fail_internally(std::string_view what,
                                  std::source_location where = std::source_location::current());

inline void ensure(bool invariant, std::string_view what,
                   std::source_location where = std::source_location::current()) {
  if (!invariant) fail_internally(what, where);
}

}  // namespace einloom
