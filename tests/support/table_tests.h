// Making a test of each row of a table, so that `--gtest_filter='OpCase.softmax*/cpu'` finds it.
#pragma once

#include <functional>
#include <string>

namespace einloom::testing {

/// Adds the test `suite.name`, with underscores for spaces. Call it before `main` runs.
void add_test(const char* suite, std::string name, const std::function<void()>& check);

/// Adds `suite.name/device` for each device, and passes `check` the device's name.
void add_device_tests(const char* suite, const std::string& name,
                      const std::function<void(const std::string&)>& check);

}  // namespace einloom::testing
