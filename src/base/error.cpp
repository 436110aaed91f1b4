#include "base/error.h"

namespace einloom {

void fail_internally(std::string_view what, std::source_location where) {
  throw InternalError(
      fmt::format("internal error in einloom ({}:{}): {}", where.file_name(), where.line(), what));
}

}  // namespace einloom
