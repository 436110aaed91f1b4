#include "inspect/replay/replay.h"

#include <fmt/ranges.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstring>
#include <ranges>

#include "base/error.h"
#include "base/process.h"
#include "capture/codec.h"
#include "capture/privacy.h"
#include "ggml_ops/nodes.h"
#include "inspect/replay/ending.h"

namespace einloom::inspect {

namespace {

using protocol::Answer;
using protocol::Message;
using protocol::receive_message;
using protocol::to_string;
using protocol::Verb;

/// Opening a GPU may take long, whatever the limit for a replay.
constexpr double least_starting_seconds = 120;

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

std::vector<std::string> lines_of(const Bytes& bytes) {
  const std::string text = to_string(bytes);
  std::vector<std::string> lines;
  for (const auto line : std::views::split(text, '\n'))
    lines.emplace_back(line.begin(), line.end());
  return lines;
}

/// Throws `Unfit` if another version of ggml would compute something else of these records.
void require_same_meaning(const Excerpt& excerpt, const Build& other) {
  const ggml_ops::Version version = ggml_ops::parse_version(other.version);
  const ggml_ops::Version recorded = ggml_ops::parse_version(excerpt.graph.ggml_version);
  if (version == recorded) return;
  for (const int node : excerpt.computing_nodes()) {
    const capture::TensorRecord& tensor = excerpt.result(node);
    const ggml_ops::Op* op = ggml_ops::find_op(op_description(tensor));
    if (!ggml_ops::why_unknown(tensor, version).empty())
      throw Unfit(fmt::format("{} lacks a parameter or a source of it", other.text()));
    if (op->word_of("K"))  // which came with another shape of the state
      throw Unfit(fmt::format("{} differs between versions of ggml", op->name));
  }
  Excerpt there = excerpt;
  there.graph.ggml_version = other.version;
  if (find_unsafe_node(there) != capture::none)
    throw Unfit(fmt::format("an index may lie outside its tensor in {}", other.text()));
}

}  // namespace

Replayer::Replayer(std::vector<std::string> server, const std::string& device, double time_limit)
    : command_(std::move(server)), time_limit_(time_limit) {
  if (!(time_limit > 0)) fail("the time limit must be more than 0 seconds, not {}", time_limit);
  command_.push_back(device);
  start();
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
  const auto [child, error] = spawn(command_, {.streams = {ends[1], messages_, messages_}});
  child_ = child;
  close(ends[1]);
  if (error != 0) {
    stop();
    fail("could not run {}: {}", command_[0], std::strerror(error));
  }
  limit_waiting(std::max(time_limit_, least_starting_seconds));
  const std::optional<Message> greeting = receive_message(socket_);
  if (!greeting) fail("could not start ggml:{}: {}", device(), stop());
  if (static_cast<Answer>(greeting->kind) != Answer::done) {
    stop();
    const std::string others = to_string(greeting->bytes);
    throw MissingDevice(fmt::format(
        "ggml has no device {:?}; this machine has {}. For a backend that this ggml lacks, such as "
        "Vulkan or CUDA in the wheel, name your own ggml with --ggml DIR",
        device(), others.empty() ? "none" : "ggml:" + others));
  }
  std::vector<std::string> lines = lines_of(greeting->bytes);
  lines.resize(std::max<std::size_t>(lines.size(), 3));
  build_ = {lines[0], lines[1]};
  for (std::size_t line = 3; line + 1 < lines.size(); line += 2)
    build_.libraries.push_back({lines[line], lines[line + 1]});
  description_ = lines[2];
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
  if (protocol::send_message(socket_, static_cast<std::int64_t>(verb), argument, bytes))
    reply = receive_message(socket_);
  if (!reply && errno == EAGAIN) {
    stop();
    throw Fault(Symptom::hang, fmt::format("it hung: it had not ended after {} s", time_limit_));
  }
  if (!reply) {
    const bool was_killed = was_interrupted(child_);
    const std::string ending = stop();
    if (was_killed)
      throw Unfit("its replay was stopped from outside, as for lack of memory: " + ending);
    if (is_older_) {
      throw Unfit(fmt::format("{} is older than the capture's, and may lack this case: {}",
                              build_.text(), ending));
    }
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
  require_same_meaning(excerpt, build_);
  is_older_ =
      ggml_ops::parse_version(build_.version) < ggml_ops::parse_version(excerpt.graph.ggml_version);
  if (conditions.reuses_memory)
    ask(Verb::place, 0, protocol::to_bytes(recorded_layout(excerpt, device())));
  Replayed replayed{.devices = lines_of(ask(Verb::build, 0, encode(excerpt.graph)))};
  for (int tensor = 0; tensor < std::ssize(excerpt.inputs); ++tensor) {
    if (excerpt.inputs[tensor]) ask(Verb::write, tensor, excerpt.inputs[tensor]());
  }
  replayed.seconds = std::stod(to_string(ask(Verb::compute, conditions.fused ? 1 : 0)));
  return replayed;
}

Bytes Replayer::read(int tensor) { return ask(Verb::read, tensor); }

}  // namespace einloom::inspect
