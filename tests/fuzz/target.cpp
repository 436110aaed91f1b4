#include "fuzz/target.h"

#include <einloom/error.h>

#include "support/files.h"

namespace einloom::fuzz {

bool accepts(const Target& target, std::string_view input) {
  try {
    target.read(input);
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::string scratch_path(const std::string& name) {
  static const testing::TemporaryFolder folder;
  return folder / name;
}

std::string data_path(const std::string& name) { return EINLOOM_SOURCE_DIR "/tests/data/" + name; }

}  // namespace einloom::fuzz
