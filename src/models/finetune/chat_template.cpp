#include "models/finetune/chat_template.h"

#include <sys/wait.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace einloom::models {
namespace {

using Json = nlohmann::json;

constexpr int seconds_to_render = 2;
constexpr const char* rendering_script =
#include <render_chats.inc>
    ;

std::string as_line(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string cause_of(const PythonProcess::Ending& ending) {
  if (!WIFSIGNALED(ending.status) || WTERMSIG(ending.status) != SIGPROF) return ending.last_words;
  return fmt::format("it runs for more than {} seconds on one chat", seconds_to_render);
}

Json to_json(std::span<const Message> messages) {
  Json list = Json::array();
  for (const Message& message : messages) {
    list.push_back({{"role", message.role}, {"content", message.content}});
    if (!message.reasoning.empty()) list.back()["reasoning_content"] = message.reasoning;
  }
  return list;
}

RenderedTurn parse_result(const std::string& line) {
  const Json result = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!result.is_object()) return {.refusal = "it writes text that is not Unicode"};
  if (result.contains("refusal")) return {.refusal = result["refusal"].get<std::string>()};
  return {{result.at("prompt"), result.at("reply")}};
}

}  // namespace

ChatRenderer::ChatRenderer(const ChatTemplate& chat_template)
    : path_(chat_template.path), script_(rendering_script, "chats need Python with Jinja2") {
  script_.send_line(as_line({{"source", chat_template.source},
                             {"bos_token", chat_template.bos_token},
                             {"eos_token", chat_template.eos_token},
                             {"date", chat_template.date},
                             {"seconds", seconds_to_render}}));
}

RenderedTurn ChatRenderer::render(std::span<const Message> messages) {
  script_.send_line(as_line(to_json(messages)));
  if (const std::optional<std::string> line = script_.next_line()) return parse_result(*line);
  fail("{}: its chat template fails: {}. Give another with --chat-template", path_,
       cause_of(script_.wait()));
}

}  // namespace einloom::models
