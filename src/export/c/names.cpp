#include "export/c/names.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace einloom::exporting {
namespace {

constexpr std::string_view reserved_words =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await "
    "co_return co_yield compl concept const const_cast consteval constexpr constinit continue "
    "decltype default delete do double dynamic_cast else enum explicit export extern false float "
    "for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr operator "
    "or or_eq private protected public register reinterpret_cast requires restrict return short "
    "signed sizeof static static_assert static_cast struct switch template this thread_local throw "
    "true try typedef typeid typename typeof typeof_unqual union unsigned using virtual void "
    "volatile while xor xor_eq "
    "errno i386 linux math_errhandling memcpy sqrtf stderr stdin stdout unix "
    "ctx graph i w ggml gguf ";

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_word_letter(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/// As the variables of tensors are: x0, t12 and y1.
bool is_numbered_variable(std::string_view name) {
  return name.size() > 1 && std::string_view("txy").find(name[0]) != std::string_view::npos &&
         std::ranges::all_of(name.substr(1), is_digit);
}

}  // namespace

bool is_word(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, is_word_letter);
}

std::string identifier(std::string_view text) {
  std::string name;
  for (const char c : text) {
    if (is_word_letter(c) && c != '_') {
      name += c;
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  if (name.ends_with('_')) name.pop_back();
  if (name.empty()) return "unnamed";
  name = lower_case(name);
  const auto starts_it = [&](const char* prefix) { return name.starts_with(prefix); };
  if (is_digit(name[0]) ||
      std::ranges::any_of(std::array{"ggml_", "gguf_", "rt_", "build_"}, starts_it))
    return "n_" + name;
  const bool is_taken = reserved_words.find(" " + name + " ") != std::string_view::npos ||
                        name.ends_with("_t") || is_numbered_variable(name);
  return is_taken ? name + "_" : name;
}

std::string without_number(std::string text) {
  text.erase(text.find_last_not_of("0123456789._") + 1);
  return text;
}

std::string c_string(std::string_view text) {
  std::string literal = "\"";
  for (const unsigned char c : text) {
    const bool is_plain = c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '?';
    literal += is_plain ? std::string(1, static_cast<char>(c)) : fmt::format("\\{:03o}", c);
  }
  return literal + '"';
}

std::string wrapped_signature(const std::string& start, std::string_view parameters) {
  constexpr std::size_t columns = 120;
  std::string text = start;
  while (!parameters.empty()) {
    const std::string_view next =
        parameters.substr(0, std::min(parameters.find(','), parameters.size() - 1) + 1);
    parameters.remove_prefix(next.size());
    if (next[0] == ' ' && text.size() - (text.rfind('\n') + 1) + next.size() > columns)
      text += "\n   ";
    text += next;
  }
  return text + ")";
}

std::string Names::take(const std::string& name) {
  std::string unique = name;
  for (int n = 2; !taken_.insert(unique).second; ++n) unique = fmt::format("{}_{}", name, n);
  return unique;
}

}  // namespace einloom::exporting
