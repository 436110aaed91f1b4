#include "models/finetune/chat/chat_template.h"

#include <sys/wait.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"

namespace einloom::models {
namespace {

using Json = nlohmann::json;

constexpr int seconds_to_render = 2;

/// Runs the modules that the first line holds, the last of them as the program.
constexpr const char* module_loader = R"(
import json, sys, types
for name, source in json.loads(sys.stdin.buffer.readline()):
    sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, "exec"), vars(sys.modules[name]))
)";

/// Each after those that it imports.
constexpr const char* rendering_modules[][2] = {
    {
        "server_jinja",
#include <server_jinja.inc>
    },
    {
        "server_rules",
#include <server_rules.inc>
    },
    {
        "server_template",
#include <server_template.inc>
    },
    {
        "server_calls",
#include <server_calls.inc>
    },
    {
        "server_parser",
#include <server_parser.inc>
    },
    {
        "chat_replies",
#include <chat_replies.inc>
    },
    {
        "__main__",
#include <render_chats.inc>
    },
};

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
    Json calls = Json::array();
    for (const ToolCall& call : message.tool_calls) {
      calls.push_back(Json::array({call.id, call.name, call.arguments}));
    }
    list.push_back(Json::array({message.role, message.content, message.reasoning, std::move(calls),
                                message.tool_call_id, message.name}));
  }
  return list;
}

RenderedRun parse_result(const std::string& line) {
  const Json result = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!result.is_object()) return {.refusal = "the chat template writes text that is not Unicode"};
  if (result.contains("refusal")) return {.refusal = result["refusal"].get<std::string>()};
  RenderedRun run;
  for (const Json& turn : result.at("turns")) run.turns.push_back({turn.at(0), turn.at(1)});
  return run;
}

}  // namespace

ChatRenderer::ChatRenderer(const ChatTemplate& chat_template)
    : path_(chat_template.path), script_(module_loader, "chats need Python with Jinja2") {
  Json modules = Json::array();
  for (const auto& [name, source] : rendering_modules)
    modules.push_back(Json::array({name, source}));
  script_.send_line(as_line(modules));
  script_.send_line(as_line({{"source", chat_template.source},
                             {"tool_source", chat_template.tool_source},
                             {"stops", chat_template.stops},
                             {"controls", chat_template.controls},
                             {"bos_token", chat_template.bos_token},
                             {"eos_token", chat_template.eos_token},
                             {"date", chat_template.date},
                             {"seconds", seconds_to_render}}));
}

RenderedTurn ChatRenderer::render(std::span<const Message> messages) {
  const std::size_t last[] = {messages.size() - 1};
  RenderedRun run = render_run(messages, "", last);
  if (run.refusal) return {.refusal = std::move(run.refusal)};
  return {std::move(run.turns.front())};
}

RenderedRun ChatRenderer::render_run(std::span<const Message> messages, const std::string& tools,
                                     std::span<const std::size_t> wanted) {
  script_.send_line(as_line({{"messages", to_json(messages)},
                             {"tools", tools},
                             {"learned", std::vector(wanted.begin(), wanted.end())}}));
  if (const std::optional<std::string> line = script_.next_line()) return parse_result(*line);
  fail("{}: its chat template fails: {}. Give another with --chat-template", path_,
       cause_of(script_.wait()));
}

}  // namespace einloom::models
