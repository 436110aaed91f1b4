// FUZZ_TARGET=NAME fuzzer [OPTIONS] FOLDER adds the seeds of a target to a folder, and fuzzes it.
// With a file in place of the folder, it runs that one input.
#include <cstdint>
#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "fuzz/target.h"
#include "support/files.h"

namespace einloom::fuzz {
namespace {

const Target& find_target() {
  const char* name = std::getenv("FUZZ_TARGET");
  for (const Target* target : targets) {
    if (name != nullptr && std::string_view(name) == target->name) return *target;
  }
  fmt::println(stderr, "Set FUZZ_TARGET to the name of a file in tests/fuzz/targets, as idx.");
  std::exit(2);
}

const Target* chosen = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  chosen = &find_target();
  const char* folder = (*arguments)[*count - 1];
  if (!std::filesystem::is_directory(folder)) return 0;
  const Seeds seeds = chosen->seeds();
  for (std::size_t i = 0; i < seeds.size(); ++i)
    testing::write_file(fmt::format("{}/seed-{}", folder, i), seeds[i]);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  accepts(*chosen, {reinterpret_cast<const char*>(data), size});
  return 0;
}

// NOLINTEND(readability-identifier-naming)

}  // namespace einloom::fuzz
