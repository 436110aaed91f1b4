// The parsers as functions of bytes, for libFuzzer and for the tests. Each is a file in targets/.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace einloom::fuzz {

using Seeds = std::vector<std::string>;

struct Target {
  const char* name;
  /// Throws an `Error` to refuse the input. Any other exception is a fault.
  void (*read)(std::string_view input);
  /// Inputs that `read` accepts.
  Seeds (*seeds)();
};

extern const Target capture_target, chat_target, gguf_target, idx_target, moshi_target,
    notation_target, safetensors_target;

inline constexpr const Target* targets[] = {
#ifdef EINLOOM_HAS_FINETUNE
    &chat_target,
#endif
    &capture_target, &gguf_target,     &idx_target,
    &moshi_target,   &notation_target, &safetensors_target,
};

/// Whether the target accepts the input.
bool accepts(const Target& target, std::string_view input);

/// A path in a folder that lasts as long as the process.
std::string scratch_path(const std::string& name);

/// The path of a file in tests/data.
std::string data_path(const std::string& name);

inline std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

}  // namespace einloom::fuzz
