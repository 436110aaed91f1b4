#include "capture/privacy.h"

#include <algorithm>

namespace einloom::capture {
namespace {

constexpr std::string_view withheld = "...";

bool consists_of(std::string_view text, std::string_view characters) {
  return text.find_first_not_of(characters) == std::string_view::npos;
}

std::string last_part(std::string_view path) {
  return std::string(path.substr(path.find_last_of("/\\") + 1));
}

/// As "-1", "0.8", "1e-5" or "131072". A longer one may be an account or a telephone.
bool is_short_number(std::string_view word) {
  constexpr std::size_t most_characters = 6;
  if (word.starts_with('-')) word.remove_prefix(1);
  return !word.empty() && word.size() <= most_characters && consists_of(word, "0123456789.e-") &&
         consists_of(word.substr(word.size() - 1), "0123456789");
}

/// As "--ctx-size", "-ngl" or "-no-cnv". A longer word after one dash may have its value attached.
bool is_option_name(std::string_view word) {
  constexpr std::size_t longest = 40, longest_short = 4;
  if (word.starts_with("--"))
    return word.size() <= longest && consists_of(word, "abcdefghijklmnopqrstuvwxyz0123456789-_");
  if (!word.starts_with('-')) return false;
  word.remove_prefix(word.starts_with("-no-") ? 4 : 1);
  return word.size() <= longest_short &&
         consists_of(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ");
}

/// Whether the option's value is private even if it looks like a number or an option.
bool takes_secret(std::string_view option) {
  constexpr std::string_view names[] = {"-p", "-sys", "-hft", "-r", "--tokens", "--pin"};
  constexpr std::string_view endings[] = {"token",  "key",    "password", "secret",
                                          "prompt", "prefix", "suffix"};
  return std::ranges::count(names, option) > 0 ||
         std::ranges::any_of(endings, [&](std::string_view end) { return option.ends_with(end); });
}

bool starts_path(std::string_view text, std::size_t at) {
  if (at > 0 && !consists_of(text.substr(at - 1, 1), " \"'([<=:,")) return false;
  const std::size_t slash = text.find_first_not_of(".~", at);
  return slash < text.size() - 1 && text[slash] == '/' && text[slash + 1] != ' ';
}

}  // namespace

std::vector<std::string> public_command(const std::vector<std::string>& command) {
  if (command.empty()) return {};
  std::vector<std::string> words = {last_part(command.front())};
  bool is_secret = false;  // from such an option up to the next one
  bool awaits_secret = false;
  for (const std::string_view word : std::span(command).subspan(1)) {
    const std::string_view name = word.substr(0, word.find('='));
    const bool is_option = !awaits_secret && is_option_name(name);
    if (is_option) is_secret = takes_secret(name);
    awaits_secret = is_option && is_secret && name == word;
    if (is_option && name == word) {
      words.emplace_back(word);
      continue;
    }
    const std::size_t start = is_option ? name.size() + 1 : 0;
    const std::string_view value = word.substr(start);
    words.emplace_back(word.substr(0, start)) +=
        !is_secret && is_short_number(value) ? value : withheld;
  }
  return words;
}

std::string without_folders(std::string_view text) {
  std::string kept;
  for (std::size_t at = 0; at < text.size(); ++at) {
    // A folder's name may have spaces, so a path runs to a colon or a quote.
    if (starts_path(text, at)) at = text.rfind('/', text.find_first_of(":\"", at)) + 1;
    if (at < text.size()) kept += text[at];
  }
  return kept;
}

void remove_folders(GraphRecord& graph) {
  for (Library& library : graph.libraries) library.name = last_part(library.name);
  for (std::vector<Frame>& stack : graph.stacks) {
    for (Frame& frame : stack) {
      // moshi.cpp may cut a caller inside its path, and clang names a lambda after its file.
      frame.function =
          frame.function == frame.file ? last_part(frame.file) : without_folders(frame.function);
      frame.file = last_part(frame.file);
      frame.module = last_part(frame.module);
    }
  }
}

}  // namespace einloom::capture
