#include "models/finetune/hub.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "models/finetune/python_process.h"
#include "storage/mapped_file.h"

namespace einloom::models {
namespace {

constexpr const char* download_script =
#include <download_model.inc>
    ;

std::string download_from_hub(const std::string& name, const std::string& request) {
  PythonProcess script(download_script,
                       "a model on Hugging Face needs Python with huggingface_hub");
  script.send_line(
      nlohmann::json(request).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  const bool on_terminal = isatty(STDERR_FILENO) != 0;
  const char* const erase_line = on_terminal ? "\r\033[K" : "";
  while (const std::optional<std::string> line = script.next_line()) {
    const auto news = nlohmann::json::parse(*line, nullptr, /*allow_exceptions=*/false);
    if (!news.is_object()) continue;
    const std::string kind = news.value("kind", ""), text = news.value("text", "");
    std::fputs(erase_line, stderr);
    if (kind == "path") return news.at("text");
    if (kind == "note") std::fprintf(stderr, "%s\n", text.c_str());
    if (kind == "progress" && on_terminal) std::fputs(text.c_str(), stderr);
  }
  std::fputs(erase_line, stderr);
  fail("{}: {}", name, script.wait().last_words);
}

}  // namespace

std::string resolve_model(const std::string& name) {
  if (may_exist(name)) return name;
  for (const std::string_view prefix : {"hf://", "hf:", "hf.co/"}) {
    if (name.starts_with(prefix)) return download_from_hub(name, name.substr(prefix.size()));
  }
  if (std::ranges::count(name, '/') == 1 && !name.ends_with(".gguf") && !name.starts_with('/') &&
      !name.starts_with('.')) {
    fail("{0}: cannot be opened: No such file or directory. If it is on Hugging Face, write hf:{0}",
         name);
  }
  return name;  // whose reader says that it is missing
}

}  // namespace einloom::models
