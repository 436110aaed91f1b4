#include "capture/ranges.h"

#include <charconv>

#include "base/error.h"

namespace einloom::capture {
namespace {

bool parse_number(std::string_view text, std::int64_t& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end();
}

}  // namespace

Range parse_range(std::string_view option, std::string_view text) {
  const std::size_t dash = text.find('-');
  const std::string_view last = dash == std::string_view::npos ? text : text.substr(dash + 1);
  Range range;
  if (!parse_number(text.substr(0, dash), range.first) ||
      (!last.empty() && !parse_number(last, range.last)) || range.last < range.first) {
    fail("{}: {:?} is not a number or a rising range. Write 3, 3-5 or 3-", option, text);
  }
  return range;
}

}  // namespace einloom::capture
