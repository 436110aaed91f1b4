// What `load_text` does, for bytes that come from elsewhere.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace einloom {

inline constexpr std::int64_t max_text_bytes = std::int64_t{2} << 30;

/// Without a byte-order mark, and with "\n" for every kind of line end. Throws, in the name of
/// `path`, unless the bytes are UTF-8.
std::string normalized_text(std::string_view bytes, const std::string& path);

}  // namespace einloom
