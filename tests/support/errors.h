// Checking the text of errors.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <string_view>

namespace einloom::testing {

/// Succeeds if `action` throws an `einloom::Error` whose message contains every one of `parts`.
::testing::AssertionResult fails_with(const std::function<void()>& action,
                                      std::initializer_list<std::string_view> parts);

}  // namespace einloom::testing
