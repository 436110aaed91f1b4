// Words and numbers as text.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace einloom {

std::string lower_case(std::string text);
std::string upper_case(std::string text);

bool is_among(std::span<const std::string_view> words, std::string_view word);

/// Quoted for a shell, unless it needs no quotes.
std::string shell_word(const std::string& text);

/// A C expression of the same type and value.
std::string c_literal(int number);
std::string c_literal(float number);
std::string c_literal(double number);

}  // namespace einloom
