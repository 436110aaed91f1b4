#include "base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>

namespace einloom {
namespace {

template <class Float>
std::string float_literal(Float number, std::string_view suffix) {
  if (std::isnan(number)) return "NAN";
  if (std::isinf(number)) return number < 0 ? "-INFINITY" : "INFINITY";
  const std::string digits = fmt::to_string(number);
  const bool looks_whole = digits.find_first_of(".e") == std::string::npos;
  return fmt::format("{}{}{}", digits, looks_whole ? ".0" : "", suffix);
}

}  // namespace

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

std::string upper_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::toupper(c); });
  return text;
}

bool is_among(std::span<const std::string_view> words, std::string_view word) {
  return std::ranges::find(words, word) != words.end();
}

std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("+,-./:=@_").find(c) != std::string::npos;
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return word + "'";
}

std::string c_literal(int number) { return fmt::to_string(number); }
std::string c_literal(float number) { return float_literal(number, "f"); }
std::string c_literal(double number) { return float_literal(number, ""); }

}  // namespace einloom
