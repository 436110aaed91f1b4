// Running `einloom diff` as a user does.
#pragma once

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "support/command.h"

namespace einloom::testing {

inline Finished run_diff(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), {built_program("einloom"), "diff"});
  return run_command(arguments);
}

/// The JSON report of a run that must end with `status`.
inline nlohmann::json diff_report(std::vector<std::string> arguments, int status) {
  arguments.emplace_back("--json");
  const Finished finished = run_diff(arguments);
  EXPECT_EQ(finished.status, status) << finished.out << finished.err;
  return nlohmann::json::parse(finished.out);
}

inline ::testing::AssertionResult mentions(const std::string& text, std::string_view part) {
  if (text.find(part) != std::string::npos) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << '"' << part << "\" is not in:\n" << text;
}

}  // namespace einloom::testing
