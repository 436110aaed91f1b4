#include "inspect/replay/replay.h"

#include <fmt/ranges.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstring>
#include <ranges>

#include "base/error.h"
#include "capture/codec.h"
#include "capture/privacy.h"
#include "inspect/replay/ending.h"
#include "inspect/replay/rebuild.h"
#include "targets/ggml/backend.h"

namespace einloom::inspect {

/// In the order of their use, each with its argument, its bytes and those of its answer.
enum class Replayer::Verb : std::uint8_t {
  build,    // whether memory is reused; the graph; a line with each node's back end
  write,    // a tensor; its value; none
  compute,  // whether to fuse; none; the seconds
  read,     // a tensor; none; its value
};

namespace {

/// Opening a GPU may take long, whatever the limit for a replay.
constexpr double least_starting_seconds = 120;

enum class Answer : std::uint8_t { done, unfit, unsupported };

/// A request or its answer. The child's first says that it has started.
struct Message {
  /// A `Verb` or an `Answer`.
  std::int64_t kind = 0;
  std::int64_t argument = 0;
  Bytes bytes;
};

/// Calls `transfer(start, count)` until all bytes have gone. After a failure, `errno` is EAGAIN
/// only if time ran out.
template <class Byte, class Transfer>
bool transfer_all(std::span<Byte> bytes, Transfer transfer) {
  while (!bytes.empty()) {
    errno = 0;
    const ssize_t count = transfer(bytes.data(), bytes.size());
    if (count <= 0 && errno != EINTR) return false;
    bytes = bytes.subspan(std::max<ssize_t>(count, 0));
  }
  return true;
}

template <class Kind>
bool send_message(int socket, Kind kind, std::int64_t argument, std::span<const std::byte> bytes) {
  const auto put = [&](const void* data, std::size_t size) {
    return send(socket, data, size, MSG_NOSIGNAL);
  };
  const std::int64_t header[] = {static_cast<std::int64_t>(kind), argument, std::ssize(bytes)};
  return transfer_all(std::as_bytes(std::span<const std::int64_t>(header)), put) &&
         transfer_all(bytes, put);
}

std::optional<Message> receive_message(int socket) {
  const auto get = [&](void* data, std::size_t size) {
    return recv(socket, data, size, MSG_WAITALL);
  };
  std::int64_t header[3];
  if (!transfer_all(std::as_writable_bytes(std::span<std::int64_t>(header)), get))
    return std::nullopt;
  Message message{header[0], header[1], Bytes(header[2])};
  if (!transfer_all(std::span(message.bytes), get)) return std::nullopt;
  return message;
}

Bytes to_bytes(std::string_view text) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

std::string to_string(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// The last line in a file, which for an assertion of ggml's is its text.
std::string last_line(int file) {
  std::string text(400, '\0');
  const off_t start = std::max<off_t>(lseek(file, 0, SEEK_END) - std::ssize(text), 0);
  text.resize(std::max<ssize_t>(pread(file, text.data(), text.size(), start), 0));
  text.erase(text.find_last_not_of('\n') + 1);
  return text.substr(text.rfind('\n') + 1);
}

/// For a child that has closed its socket, which comes just before its end. It is not reaped.
bool was_interrupted(pid_t child) {
  siginfo_t how{};
  for (int tries = 0; tries < 1000; ++tries) {
    if (waitid(P_PID, child, &how, WEXITED | WNOWAIT | WNOHANG) != 0 || how.si_pid != 0) break;
    usleep(1000);
  }
  return how.si_code == CLD_KILLED && ending_by_signal(how.si_status) == Ending::interruption;
}

}  // namespace

Replayer::Replayer(std::vector<std::string> server, const std::string& device, double time_limit)
    : command_(std::move(server)), time_limit_(time_limit) {
  const std::vector<std::string> names = replay_device_names();
  if (std::ranges::count(names, device) == 0) {
    fail("ggml has no device {:?}; this machine has ggml:{}", device, fmt::join(names, ", ggml:"));
  }
  if (!(time_limit > 0)) fail("the time limit must be more than 0 seconds, not {}", time_limit);
  command_.push_back(device);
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
  limit_waiting(std::max(time_limit_, least_starting_seconds));
  if (!receive_message(socket_)) fail("could not start ggml:{}: {}", device(), stop());
  limit_waiting(time_limit_);
}

// A child that has closed its socket by ending keeps the status of that ending.
std::string Replayer::stop() {
  if (child_ != 0) kill(child_, SIGKILL);
  close(socket_);
  int status = 0;
  while (child_ != 0 && waitpid(child_, &status, 0) < 0 && errno == EINTR) {
  }
  child_ = 0;
  const std::string message = capture::without_folders(last_line(messages_));
  close(messages_);
  const std::string ending = WIFSIGNALED(status)
                                 ? strsignal(WTERMSIG(status))
                                 : fmt::format("exit status {}", WEXITSTATUS(status));
  return message.empty() ? ending : fmt::format("{} ({})", message, ending);
}

void Replayer::limit_waiting(double seconds) const {
  const auto microseconds = static_cast<std::int64_t>(std::ceil(std::min(seconds, 1e9) * 1e6));
  const timeval limit{microseconds / 1'000'000, microseconds % 1'000'000};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(socket_, SOL_SOCKET, option, &limit, sizeof limit);
}

Bytes Replayer::ask(Verb verb, std::int64_t argument, std::span<const std::byte> bytes) {
  std::optional<Message> reply;
  if (send_message(socket_, verb, argument, bytes)) reply = receive_message(socket_);
  if (!reply && errno == EAGAIN) {
    stop();
    throw Fault(Symptom::hang, fmt::format("it hung: it had not ended after {} s", time_limit_));
  }
  if (!reply) {
    const bool was_killed = was_interrupted(child_);
    const std::string ending = stop();
    if (was_killed)
      throw Unfit("its replay was stopped from outside, as for lack of memory: " + ending);
    throw Fault(Symptom::crash, "it crashed: " + ending);
  }
  const auto answer = static_cast<Answer>(reply->kind);
  if (answer == Answer::unfit) throw Unfit(to_string(reply->bytes));
  if (answer == Answer::unsupported) throw Unsupported(to_string(reply->bytes));
  return std::move(reply->bytes);
}

Replayed Replayer::run(const Excerpt& excerpt, Conditions conditions) {
  if (find_unsafe_node(excerpt) != capture::none)
    throw Unfit("an index may lie outside its tensor");
  if (child_ == 0) start();
  Replayed replayed;
  const std::string lines =
      to_string(ask(Verb::build, conditions.reuses_memory ? 1 : 0, encode(excerpt.graph)));
  for (const auto line : std::views::split(lines, '\n'))
    replayed.devices.emplace_back(line.begin(), line.end());
  for (int tensor = 0; tensor < std::ssize(excerpt.inputs); ++tensor) {
    if (excerpt.inputs[tensor]) ask(Verb::write, tensor, excerpt.inputs[tensor]());
  }
  replayed.seconds = std::stod(to_string(ask(Verb::compute, conditions.fused ? 1 : 0)));
  return replayed;
}

Bytes Replayer::read(int tensor) { return ask(Verb::read, tensor); }

void serve_replays(const std::string& device) {
  setenv("GGML_NO_BACKTRACE", "1", 1);  // or an assertion attaches a debugger
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // a kernel that hangs never sees the socket close
  const std::vector<ggml_backend_ptr> backends = open_backends(device);
  const ggml_target::QuietLog quiet;
  std::optional<Rebuilt> rebuilt;
  const auto serve = [&](const Message& request) -> Bytes {
    const auto tensor = static_cast<int>(request.argument);
    switch (static_cast<Replayer::Verb>(request.kind)) {
      case Replayer::Verb::build: {
        Excerpt excerpt;
        decode(request.bytes, excerpt.graph);
        const Layout layout = request.argument != 0 ? recorded_layout(excerpt, device) : Layout();
        rebuilt.emplace(backends, std::move(excerpt.graph), layout);
        return to_bytes(fmt::to_string(fmt::join(rebuilt->devices(), "\n")));
      }
      case Replayer::Verb::write: rebuilt->write(tensor, request.bytes); return {};
      case Replayer::Verb::compute:
        return to_bytes(fmt::to_string(rebuilt->compute(request.argument != 0)));
      case Replayer::Verb::read: return rebuilt->read(tensor);
    }
    return {};
  };
  send_message(STDIN_FILENO, Answer::done, 0, {});
  while (const std::optional<Message> request = receive_message(STDIN_FILENO)) {
    try {
      send_message(STDIN_FILENO, Answer::done, 0, serve(*request));
    } catch (const Unsupported& obstacle) {
      send_message(STDIN_FILENO, Answer::unsupported, 0, to_bytes(obstacle.what()));
    } catch (const Unfit& obstacle) {
      send_message(STDIN_FILENO, Answer::unfit, 0, to_bytes(obstacle.what()));
    }
  }
}

}  // namespace einloom::inspect
