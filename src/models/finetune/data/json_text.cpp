#include "models/finetune/data/json_text.h"

#include <vector>

#include "base/error.h"
#include "base/json_depth.h"

namespace einloom::models {
namespace {

/// Parsed JSON may take tens of times the memory of its text.
constexpr std::size_t max_value_bytes = 16 << 20;
/// An object that keeps its order takes time for the square of its keys.
constexpr int max_keys = 1024;

/// Calls `visit` with the position of each character outside strings, until it returns false.
template <class Visit>
void outside_strings(std::string_view text, const Visit& visit) {
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (text[i] == '\\') ++i;
    } else if (!visit(i)) {
      return;
    }
  }
}

void check_key_counts(std::string_view text) {
  std::vector<int> keys = {0};
  outside_strings(text, [&](std::size_t i) {
    if (text[i] == '{') keys.push_back(0);
    if (text[i] == '}' && keys.size() > 1) keys.pop_back();
    if (text[i] == ':' && keys.size() > 1 && ++keys.back() > max_keys)
      fail("an object in it is past the limit of {} keys", max_keys);
    return true;
  });
}

}  // namespace

std::optional<std::size_t> json_value_length(std::string_view text) {
  std::optional<std::size_t> length;
  std::int64_t depth = 0;
  outside_strings(text, [&](std::size_t i) {
    const bool closes = text[i] == ']' || text[i] == '}';
    if (depth == 0 && (closes || text[i] == ',')) length = i;
    if (text[i] == '[' || text[i] == '{') ++depth;
    if (closes && --depth == 0) length = i + 1;
    return !length;
  });
  return length;
}

OrderedJson parse_json(std::string_view text) {
  if (text.size() > max_value_bytes) fail("it is past the limit of {} MiB", max_value_bytes >> 20);
  check_json_depth(text);
  check_key_counts(text);
  try {
    return OrderedJson::parse(text);
  } catch (const OrderedJson::exception& error) {
    // The library's text starts with its own code and place, and quotes all that it has read.
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    const std::size_t column = cause.find("column ");
    cause.remove_prefix(column != std::string_view::npos ? column : cause.find(' ') + 1);
    fail("it is not JSON: {:.200}", cause);
  }
}

}  // namespace einloom::models
