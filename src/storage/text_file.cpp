#include <einloom/files.h>

#include <algorithm>
#include <locale>

#include "base/error.h"

namespace einloom {
namespace {

/// How many leading bytes are UTF-8. Text has no zero byte, but UTF-16 is full of them.
std::size_t valid_length(std::u8string_view text) {
  text = text.substr(0, text.find(u8'\0'));
  std::mbstate_t state{};
  const auto& utf8 =
      std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  return utf8.length(state, text.data(), text.data() + text.size(), text.size());
}

}  // namespace

Array load_text(const std::string& path) {
  const Array file = load_bytes(path);
  if (file.size() > INT32_MAX) fail("{}: it is past the limit of 2 GiB for a text", path);
  std::u8string_view text(reinterpret_cast<const char8_t*>(file.bytes().data()), file.size());
  if (text.starts_with(u8"\uFEFF")) text.remove_prefix(3);
  if (const std::size_t valid = valid_length(text); valid < text.size()) {
    fail(
        "{}: it is not UTF-8 text: line {} has the byte 0x{:02X}. If it was saved as UTF-16 or in "
        "a "
        "Windows code page, save it as UTF-8",
        path, std::ranges::count(text.substr(0, valid), u8'\n') + 1, static_cast<int>(text[valid]));
  }

  std::u8string lines;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (!text.substr(i).starts_with(u8"\r\n")) lines += text[i] == u8'\r' ? u8'\n' : text[i];
  }
  Array array(DType::u8, {std::ssize(lines)});
  std::ranges::copy(std::as_bytes(std::span(lines)), array.bytes().begin());
  return array;
}

}  // namespace einloom
