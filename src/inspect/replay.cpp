#include "inspect/replay.h"

#include <fmt/ranges.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "inspect/rebuild.h"

namespace einloom::inspect {
namespace {

struct Request {
  std::int64_t graph = 0;
  std::int64_t node = 0;
};

/// Followed by the text and the bytes. The child's first says whether it has started.
struct Reply {
  std::int64_t outcome = 0;
  std::size_t text_size = 0;
  std::size_t byte_count = 0;
  double seconds = 0;
};

bool send_all(int socket, const void* data, std::size_t size) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t count =
        send(socket, static_cast<const char*>(data) + done, size - done, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    done += std::max<ssize_t>(count, 0);
  }
  return true;
}

bool receive_all(int socket, void* data, std::size_t size) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t count = recv(socket, static_cast<char*>(data) + done, size - done, MSG_WAITALL);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    done += std::max<ssize_t>(count, 0);
  }
  return true;
}

bool send_reply(const Replayed& replayed) {
  const Reply reply{static_cast<std::int64_t>(replayed.outcome), replayed.text.size(),
                    replayed.bytes.size(), replayed.seconds};
  return send_all(STDIN_FILENO, &reply, sizeof reply) &&
         send_all(STDIN_FILENO, replayed.text.data(), reply.text_size) &&
         send_all(STDIN_FILENO, replayed.bytes.data(), reply.byte_count);
}

std::optional<Replayed> receive_reply(int socket) {
  Reply reply;
  if (!receive_all(socket, &reply, sizeof reply)) return std::nullopt;
  Replayed replayed{static_cast<Replayed::Outcome>(reply.outcome),
                    std::string(reply.text_size, '\0'), Bytes(reply.byte_count), reply.seconds};
  const bool whole = receive_all(socket, replayed.text.data(), reply.text_size) &&
                     receive_all(socket, replayed.bytes.data(), reply.byte_count);
  return whole ? std::optional(std::move(replayed)) : std::nullopt;
}

/// The last line in a file, which for an assertion of ggml's is its text.
std::string last_line(int file) {
  std::string text(400, '\0');
  const off_t start = std::max<off_t>(lseek(file, 0, SEEK_END) - std::ssize(text), 0);
  text.resize(std::max<ssize_t>(pread(file, text.data(), text.size(), start), 0));
  text.erase(text.find_last_not_of('\n') + 1);
  return text.substr(text.rfind('\n') + 1);
}

Replayed replay(const Rebuilder& rebuilder, const capture::Reader& reader,
                const capture::GraphRecord& graph, const capture::NodeRecord& node) {
  try {
    const std::string stray = find_stray_index(load_operation(reader, graph, node));
    if (!stray.empty()) throw Unfit(stray);
    Rebuilder::Computed computed = rebuilder.compute(reader, graph, node);
    return {Replayed::Outcome::computed, std::move(computed.device), std::move(computed.bytes),
            computed.seconds};
  } catch (const Unfit& unfit) {
    return {Replayed::Outcome::unfit, unfit.what(), {}};
  }
}

}  // namespace

Replayer::Replayer(std::vector<std::string> server, const std::string& capture,
                   const std::string& device)
    : command_(std::move(server)) {
  const std::vector<std::string> names = replay_device_names();
  if (std::ranges::count(names, device) == 0) {
    fail("ggml has no device {:?}; this machine has ggml:{}", device, fmt::join(names, ", ggml:"));
  }
  command_.insert(command_.end(), {capture, device});
}

Replayer::~Replayer() {
  if (child_ != 0) stop();
}

void Replayer::start() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    fail("could not connect to a replay process: {}", std::strerror(errno));
  }
  socket_ = ends[0];
  messages_ = memfd_create("replay messages", MFD_CLOEXEC);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, messages_, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, messages_, STDERR_FILENO);
  std::vector<char*> arguments(command_.size() + 1);
  std::ranges::transform(command_, arguments.begin(),
                         [](std::string& word) { return word.data(); });
  const int error =
      posix_spawn(&child_, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) {
    child_ = 0;
    stop();
    fail("could not run {}: {}", command_[0], std::strerror(error));
  }
  if (!receive_reply(socket_)) fail("could not start ggml:{}: {}", command_.back(), stop());
}

std::string Replayer::stop() {
  close(socket_);
  int status = 0;
  while (child_ != 0 && waitpid(child_, &status, 0) < 0 && errno == EINTR) {
  }
  child_ = 0;
  const std::string message = last_line(messages_);
  close(messages_);
  const std::string ending = WIFSIGNALED(status)
                                 ? strsignal(WTERMSIG(status))
                                 : fmt::format("exit status {}", WEXITSTATUS(status));
  return message.empty() ? ending : fmt::format("{} ({})", message, ending);
}

Replayed Replayer::run(std::int64_t graph, int node) {
  if (child_ == 0) start();
  const Request request{graph, node};
  if (send_all(socket_, &request, sizeof request)) {
    if (std::optional<Replayed> replayed = receive_reply(socket_)) return std::move(*replayed);
  }
  return {Replayed::Outcome::crashed, stop(), {}};
}

void serve_replays(const std::string& capture, const std::string& device) {
  setenv("GGML_NO_BACKTRACE", "1", 1);  // or an assertion attaches a debugger
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  const capture::Reader reader(capture);
  const Rebuilder rebuilder(device);
  std::optional<capture::GraphRecord> graph;
  Request request;
  for (bool open = send_reply({}); open && receive_all(STDIN_FILENO, &request, sizeof request);) {
    if (!graph || graph->number != request.graph) graph = reader.graph(request.graph);
    open = send_reply(replay(rebuilder, reader, *graph, graph->nodes.at(request.node)));
  }
}

}  // namespace einloom::inspect
