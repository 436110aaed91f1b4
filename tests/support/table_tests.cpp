#include "support/table_tests.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cctype>

#include "support/devices.h"

namespace einloom::testing {
namespace {

class RowTest : public ::testing::Test {
 public:
  explicit RowTest(std::function<void()> check) : check_(std::move(check)) {}
  void TestBody() override { check_(); }

 private:
  std::function<void()> check_;
};

}  // namespace

void add_test(const char* suite, std::string name, const std::function<void()>& check) {
  std::ranges::replace_if(name, [](char c) { return std::isalnum(c) == 0 && c != '/'; }, '_');
  ::testing::RegisterTest(suite, name.c_str(), nullptr, nullptr, __FILE__, __LINE__,
                          [check] { return new RowTest(check); });
}

void add_device_tests(const char* suite, const std::string& name,
                      const std::function<void(const std::string&)>& check) {
  const std::string prefix = name + "/";
  for (const std::string& device : tested_devices()) {
    add_test(suite, prefix + device, [check, device] {
      skip_unless_present(device);
      if (!::testing::Test::IsSkipped()) check(device);
    });
  }
}

}  // namespace einloom::testing
