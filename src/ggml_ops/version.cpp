#include "ggml_ops/version.h"

#include <charconv>

namespace einloom::ggml_ops {

Version parse_version(std::string_view text) {
  Version version;
  const char* end = text.end();
  const char* dot = std::from_chars(text.begin(), end, version.major).ptr;
  if (dot == end || *dot != '.') return {};
  std::from_chars(dot + 1, end, version.minor);
  return version;
}

}  // namespace einloom::ggml_ops
