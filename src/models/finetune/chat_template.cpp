#include "models/finetune/chat_template.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <memory>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/module.h"

namespace einloom::models {
namespace {

using Json = nlohmann::json;
using Stream = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

constexpr int seconds_to_render = 2;
constexpr const char* script =
#include <render_chats.inc>
    ;

Stream checked(std::FILE* stream) {
  if (stream == nullptr) fail("cannot open a temporary file: {}", std::strerror(errno));
  return {stream, &std::fclose};
}

std::optional<std::string> read_line(std::FILE* stream) {
  std::string line;
  for (int c = 0; (c = getc_unlocked(stream)) != EOF; line += static_cast<char>(c)) {
    if (c == '\n') return line;
  }
  return std::nullopt;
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

/// The running script. It ends with this object.
class ChatRenderer::Script {
 public:
  Script() {
    // Unlike a pipe, a socket can be written to without a signal when the script has ended.
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
      fail("cannot create a socket: {}", std::strerror(errno));
    socket_ = checked(fdopen(ends[0], "r"));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, fileno(errors_.get()), STDERR_FILENO);
    const std::string program = python();
    // With -I, no module comes from the current folder.
    const char* const words[] = {program.c_str(), "-I", "-c", script, nullptr};
    const int error =
        posix_spawnp(&process_, words[0], &actions, nullptr, const_cast<char**>(words), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error != 0) fail_to_start(std::strerror(error));
  }
  Script(const Script&) = delete;
  Script& operator=(const Script&) = delete;
  ~Script() {
    if (process_ == 0) return;
    kill(process_, SIGKILL);
    waitpid(process_, nullptr, 0);
  }

  /// If the script has ended, the next line is missing.
  void send_line(const Json& value) {
    const std::string line = value.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
    for (std::string_view rest = line; !rest.empty();) {
      const ssize_t sent = send(fileno(socket_.get()), rest.data(), rest.size(), MSG_NOSIGNAL);
      if (sent < 0 && errno != EINTR) return;
      if (sent > 0) rest.remove_prefix(sent);
    }
  }

  std::optional<std::string> next_line() { return read_line(socket_.get()); }

  /// Why its output has ended early.
  std::string cause_of_end() {
    int status = 0;
    waitpid(std::exchange(process_, 0), &status, 0);
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGPROF) {
      return fmt::format("it runs for more than {} seconds on one chat", seconds_to_render);
    }
    std::string cause = "Python ended without a word";
    std::fseek(errors_.get(), 0, SEEK_SET);
    while (const std::optional<std::string> line = read_line(errors_.get())) cause = *line;
    if (cause.starts_with("ModuleNotFoundError")) fail_to_start(cause);
    return cause;
  }

 private:
  static std::string python() {
    const char* chosen = std::getenv("EINLOOM_PYTHON");
    return chosen != nullptr ? chosen : dependency_path("bin/python3", EINLOOM_PYTHON);
  }

  [[noreturn]] static void fail_to_start(std::string_view cause) {
    fail("chats need Python with Jinja2, but {}: {}. Name another Python in EINLOOM_PYTHON",
         python(), cause);
  }

  Stream errors_ = checked(std::tmpfile());
  Stream socket_{nullptr, &std::fclose};
  pid_t process_ = 0;
};

ChatRenderer::ChatRenderer(const ChatTemplate& chat_template)
    : path_(chat_template.path), script_(std::make_unique<Script>()) {
  script_->send_line({{"source", chat_template.source},
                      {"bos_token", chat_template.bos_token},
                      {"eos_token", chat_template.eos_token},
                      {"date", chat_template.date},
                      {"seconds", seconds_to_render}});
}

ChatRenderer::~ChatRenderer() = default;

RenderedTurn ChatRenderer::render(std::span<const Message> messages) {
  script_->send_line(to_json(messages));
  if (const std::optional<std::string> line = script_->next_line()) return parse_result(*line);
  fail("{}: its chat template fails: {}. Give another with --chat-template", path_,
       script_->cause_of_end());
}

}  // namespace einloom::models
