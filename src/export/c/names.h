// Users' names as C. Whatever they hold, they stay a name or a string.
#pragma once

#include <set>
#include <string>

namespace einloom::exporting {

/// In lower case, with `_` for what is no letter or digit. It is no keyword or macro of C or C++,
/// and none of the names that the generated code has of its own.
std::string identifier(std::string_view text);
/// Whether it has only letters, digits and `_`, and at least one.
bool is_word(std::string_view text);
/// Without a number at its end: "layer" for "layer.3" and "layer1".
std::string without_number(std::string text);
std::string c_string(std::string_view text);

/// `start`, which ends with "(", and then `parameters`, on as many lines as they need.
std::string wrapped_signature(const std::string& start, std::string_view parameters);

/// The names in one scope.
class Names {
 public:
  /// `name`, with a number if it is taken.
  std::string take(const std::string& name);
  /// `name`, or `other` if it is taken.
  std::string take(const std::string& name, const std::string& other) {
    return take(taken_.contains(name) ? other : name);
  }

 private:
  std::set<std::string> taken_;
};

}  // namespace einloom::exporting
