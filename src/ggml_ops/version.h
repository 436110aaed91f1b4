// ggml's versions.
#pragma once

#include <compare>
#include <string_view>

namespace einloom::ggml_ops {

/// The first two parts of a version. The third never changes an op.
struct Version {
  int major = 0, minor = 0;

  auto operator<=>(const Version&) const = default;
};

/// The newest release whose ops the table describes.
inline constexpr Version newest_known = {1, 0};

/// Of a text such as "0.12.0". A ggml that does not say is older than any that does.
Version parse_version(std::string_view text);

}  // namespace einloom::ggml_ops
