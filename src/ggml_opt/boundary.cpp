#include "ggml_opt/boundary.h"

#include <ggml.h>

namespace einloom::ggml_opt {
namespace {

void log(ggml_log_level level, std::string_view text) {
  ggml_log_callback callback = nullptr;
  void* data = nullptr;
  ggml_log_get(&callback, &data);
  callback(level, fmt::format("einloom: {}\n", text).c_str(), data);
}

/// "ggml_opt_eval" from the compiler's spelling of its signature.
std::string_view bare_name(std::string_view signature) {
  signature = signature.substr(0, signature.find('('));
  return signature.substr(signature.find_last_of(" *") + 1);
}

}  // namespace

void inform(std::string_view text) { log(GGML_LOG_LEVEL_INFO, text); }

void warn(std::string_view text) { log(GGML_LOG_LEVEL_WARN, text); }

std::string current_failure() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return "out of memory";
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "a callback threw an exception";
  }
}

void abort_in(const char* function, const std::string& message) {
  constexpr std::size_t longest_uncut = 1900;  // ggml_abort formats into 2,048 bytes
  std::string text = fmt::format("{}: {}", bare_name(function), message);
  if (text.size() > longest_uncut) {
    fmt::println(stderr, "einloom: {}", text);
    text = fmt::format("{} failed, as standard error says", bare_name(function));
  }
  GGML_ABORT("einloom: %s", text.c_str());
}

}  // namespace einloom::ggml_opt
