#include "inspect/reduce/literals.h"

#include <fmt/ranges.h>

#include <cstring>
#include "base/text.h"

namespace einloom::inspect {
namespace {

constexpr std::size_t line_width = 96;
constexpr std::string_view new_line = "\n      ";
/// Longer lists compile slowly, and nobody reads them.
constexpr std::size_t most_listed_numbers = 2048;

std::string hex_text(std::span<const std::byte> bytes) {
  constexpr std::size_t per_line = 45;
  std::string text = bytes.empty() ? "hex(\"\"" : "hex(";
  for (std::size_t start = 0; start < bytes.size(); start += per_line) {
    const std::span digits(reinterpret_cast<const std::uint8_t*>(&bytes[start]),
                           std::min(per_line, bytes.size() - start));
    text += fmt::format("{}\"{:02x}\"", new_line, fmt::join(digits, ""));
  }
  return text + ")";
}

template <class Number>
std::string numbers_text(std::string_view type, std::span<const std::byte> bytes) {
  if (bytes.size() / sizeof(Number) > most_listed_numbers) return hex_text(bytes);
  std::string list;
  std::size_t column = line_width;
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(Number)) {
    Number number;
    std::memcpy(&number, &bytes[at], sizeof number);
    const std::string word = c_literal(number);
    const bool fits = column + word.size() < line_width;
    list += fmt::format("{}{}{}", at == 0 ? "" : ",", fits ? " " : new_line, word);
    column = (fits ? column + 2 : new_line.size()) + word.size();
  }
  return fmt::format("numbers<{}>({{{}}})", type, list);
}

}  // namespace

std::string string_literal(std::string_view text) {
  std::string quoted = "\"";
  for (const unsigned char byte : text) {
    const bool is_plain = byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\' && byte != '?';
    quoted += is_plain ? std::string(1, static_cast<char>(byte)) : fmt::format("\\{:03o}", byte);
  }
  return quoted + "\"";
}

std::string bytes_literal(const capture::TensorRecord& tensor, const Bytes& bytes) {
  if (tensor.nb != dense_strides(tensor)) return hex_text(bytes);
  if (tensor.type == "f32") return numbers_text<float>("float", bytes);
  return tensor.type == "i32" ? numbers_text<std::int32_t>("int32_t", bytes) : hex_text(bytes);
}

std::string bytes_literal(const Values& values) {
  return numbers_text<double>("double", std::as_bytes(std::span(values)));
}

}  // namespace einloom::inspect
