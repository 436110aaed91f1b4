// Files that are read whole, as bytes or as text.
#include "storage/plain_file.h"

#include <einloom/files.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <locale>
#include <memory>

#include "base/error.h"
#include "base/shape.h"

namespace einloom {
namespace {

std::string read_whole(const std::string& path, std::int64_t limit) {
  const auto close = [](std::FILE* open) { std::fclose(open); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"), close);
  if (!file) fail("{}: cannot be opened: {}", path, std::strerror(errno));
  const auto check_size = [&](std::int64_t size) {
    if (size >= limit) fail("{}: it is past the limit of {} GiB", path, limit >> 30);
  };
  if (struct stat status{}; fstat(fileno(file.get()), &status) == 0) check_size(status.st_size);
  // To the end, since a pipe has no size.
  std::string bytes, piece(1 << 16, 0);
  while (const std::size_t got = std::fread(piece.data(), 1, piece.size(), file.get())) {
    check_size(bytes.size() + got);
    bytes.append(piece, 0, got);
  }
  if (std::ferror(file.get()) != 0) fail("{}: cannot be read: {}", path, std::strerror(errno));
  return bytes;
}

Array array_of(std::string_view bytes) {
  Array array(DType::u8, {std::ssize(bytes)});
  std::ranges::copy(std::as_bytes(std::span(bytes)), array.bytes().begin());
  return array;
}

/// How many leading bytes are UTF-8. Text has no zero byte, but UTF-16 is full of them.
std::size_t valid_length(std::u8string_view text) {
  text = text.substr(0, text.find(u8'\0'));
  std::mbstate_t state{};
  const auto& utf8 =
      std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  return utf8.length(state, text.data(), text.data() + text.size(), text.size());
}

}  // namespace

Array load_bytes(const std::string& path) { return array_of(read_whole(path, max_elements)); }

Array load_text(const std::string& path) {
  return array_of(normalized_text(read_whole(path, max_text_bytes), path));
}

std::string normalized_text(std::string_view bytes, const std::string& path) {
  const std::u8string file(bytes.begin(), bytes.end());
  std::u8string_view text = file;
  if (text.starts_with(u8"\uFEFF")) text.remove_prefix(3);
  if (const std::size_t valid = valid_length(text); valid < text.size()) {
    fail(
        "{}: it is not UTF-8 text: line {} has the byte 0x{:02X}. If it was saved as UTF-16 or in "
        "a Windows code page, save it as UTF-8",
        path, std::ranges::count(text.substr(0, valid), u8'\n') + 1, static_cast<int>(text[valid]));
  }

  std::string lines;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (!text.substr(i).starts_with(u8"\r\n"))
      lines += text[i] == u8'\r' ? '\n' : static_cast<char>(text[i]);
  }
  return lines;
}

}  // namespace einloom
