#include "models/finetune/chat_template.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <memory>
#include <nlohmann/json.hpp>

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

Json to_json(const std::vector<Message>& messages) {
  Json list = Json::array();
  for (const Message& message : messages) {
    list.push_back(
        {{"role", message.role}, {"content", message.content}, {"learned", message.learned}});
    if (!message.reasoning.empty()) list.back()["reasoning_content"] = message.reasoning;
  }
  return list;
}

Stream write_input(const ChatTemplate& chat_template, std::span<const Record* const> chats) {
  Stream input = checked(std::tmpfile());
  const auto write = [&](const Json& value) {
    const std::string line = value.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
    std::fwrite(line.data(), 1, line.size(), input.get());
  };
  write({{"source", chat_template.source},
         {"bos_token", chat_template.bos_token},
         {"eos_token", chat_template.eos_token},
         {"date", chat_template.date},
         {"seconds", seconds_to_render}});
  for (const Record* chat : chats) write(to_json(chat->messages));
  if (std::fflush(input.get()) != 0 || std::ferror(input.get()) != 0 ||
      std::fseek(input.get(), 0, SEEK_SET) != 0) {
    fail("cannot write the chats to a temporary file: {}", std::strerror(errno));
  }
  return input;
}

/// The running script. It ends with this object.
class Renderer {
 public:
  explicit Renderer(std::FILE* input) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) fail("cannot open a pipe: {}", std::strerror(errno));
    output_ = checked(fdopen(ends[0], "r"));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fileno(input), STDIN_FILENO);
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
  Renderer(const Renderer&) = delete;
  Renderer& operator=(const Renderer&) = delete;
  ~Renderer() {
    if (process_ == 0) return;
    kill(process_, SIGKILL);
    waitpid(process_, nullptr, 0);
  }

  std::optional<std::string> next_line() { return read_line(output_.get()); }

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
  Stream output_{nullptr, &std::fclose};
  pid_t process_ = 0;
};

RenderedChat parse_result(const std::string& line) {
  const Json result = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!result.is_object()) return {.refusal = "it writes text that is not Unicode"};
  if (result.contains("refusal")) return {.refusal = result["refusal"]};
  RenderedChat chat;
  for (const Json& turn : result.at("turns")) chat.turns.push_back({turn["prompt"], turn["reply"]});
  return chat;
}

}  // namespace

void render_chats(const ChatTemplate& chat_template, std::span<const Record* const> chats,
                  const std::function<void(const Record&, const RenderedChat&)>& receive) {
  Renderer renderer(write_input(chat_template, chats).get());
  for (const Record* chat : chats) {
    const std::optional<std::string> line = renderer.next_line();
    if (!line) {
      fail("{}: its chat template fails: {}. Give another with --chat-template", chat_template.path,
           renderer.cause_of_end());
    }
    receive(*chat, parse_result(*line));
  }
}

}  // namespace einloom::models
