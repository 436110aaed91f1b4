#include "capture/collector/launch.h"

#include <fcntl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>

#include "base/error.h"
#include "base/process.h"
#include "capture/codec.h"
#include "capture/collector/server.h"

namespace einloom::capture {
namespace {

/// Holds back the signals that would end this process before the file is complete.
class HeldSignals {
 public:
  HeldSignals() : queue_(hold(before_), "watch for signals") {}
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals() {
    pass_on(0);
    sigprocmask(SIG_SETMASK, &before_, nullptr);
  }

  int descriptor() const { return queue_.get(); }
  const sigset_t& mask_before() const { return before_; }

  /// Only those from another process: what a terminal sends reaches the program by itself.
  void pass_on(pid_t program) const {
    signalfd_siginfo signal{};
    while (read(queue_.get(), &signal, sizeof signal) > 0) {
      const auto number = static_cast<int>(signal.ssi_signo);
      if (program != 0 && signal.ssi_code == SI_USER && number != SIGXFSZ) kill(program, number);
    }
  }

 private:
  static int hold(sigset_t& before) {
    sigset_t held;
    sigemptyset(&held);
    for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ})
      sigaddset(&held, number);
    std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, no exit status is kept
    sigprocmask(SIG_BLOCK, &held, &before);
    return signalfd(-1, &held, SFD_CLOEXEC | SFD_NONBLOCK);
  }

  sigset_t before_;
  Descriptor queue_;
};

/// Listens on an abstract name that the kernel picks, and returns it.
std::string listen_on(const Descriptor& socket) {
  sockaddr_un address{.sun_family = AF_UNIX};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (bind(socket.get(), generic, sizeof address.sun_family) != 0 ||
      listen(socket.get(), SOMAXCONN) != 0 || getsockname(socket.get(), generic, &size) != 0) {
    fail("cannot listen for the recorder: {}", std::strerror(errno));
  }
  return address.sun_path + 1;
}

void accept_recorders(const Descriptor& listener, Server& server) {
  for (int socket; (socket = accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
    // Anyone may connect to an abstract socket.
    ucred peer{};
    socklen_t size = sizeof peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid()) {
      server.add_recorder(socket);
    } else {
      close(socket);
    }
  }
}

std::vector<std::string> environment_with(const std::string& recorder, const std::string& socket) {
  // Lists that keep the user's entries behind ours. AddressSanitizer would refuse to start behind a
  // preloaded library, although this one replaces none of its functions.
  std::map<std::string, std::string> lists = {{"LD_PRELOAD", recorder},
                                              {"ASAN_OPTIONS", "verify_asan_link_order=0"}};
  std::vector<std::string> variables = {fmt::format("{}={}", socket_variable, socket)};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string variable = *entry;
    const std::string name = variable.substr(0, variable.find('='));
    if (lists.contains(name) && name != variable) {
      lists[name] += ":" + variable.substr(name.size() + 1);
    } else if (name != socket_variable) {
      variables.push_back(variable);
    }
  }
  for (const auto& [name, list] : lists) variables.push_back(fmt::format("{}={}", name, list));
  return variables;
}

pid_t start_program(const std::vector<std::string>& command, std::vector<std::string> environment,
                    const sigset_t& mask) {
  const auto [program, error] =
      spawn(command, {.environment = std::move(environment), .blocked_signals = mask});
  if (error != 0) fail("{}: cannot be run: {}", command.front(), std::strerror(error));
  return program;
}

void instruct(Control& control, const LaunchOptions& options) {
  control.first_graph = options.first_graph;
  control.last_graph = options.last_graph;
  control.seeks_non_finite = options.collector.seeks_non_finite;
  control.drops_graphs = options.collector.drops_graphs();
  const std::vector<std::byte> selection = encode(options.collector.selection);
  if (selection.size() > sizeof control.selection) fail("--layers and --ops have too many items");
  std::ranges::copy(selection, control.selection);
  control.selection_size = selection.size();
}

Launched ending_of(int status) {
  if (WIFEXITED(status)) {
    return {.exit_status = WEXITSTATUS(status),
            .ending = fmt::format("exited with status {}", WEXITSTATUS(status))};
  }
  const int number = WTERMSIG(status);
  return {.exit_status = 128 + number,
          .ending = fmt::format("was killed by signal {} ({})", number, strsignal(number))};
}

}  // namespace

Launched launch(const LaunchOptions& options) {
  const Descriptor recorder(open(options.recorder.c_str(), O_RDONLY | O_CLOEXEC),
                            ("open " + options.recorder).c_str());
  // The loader splits LD_PRELOAD at spaces and colons, and knows no way to quote them.
  const std::string preload = options.recorder.find_first_of(" :") == std::string::npos
                                  ? options.recorder
                                  : fmt::format("/proc/{}/fd/{}", getpid(), recorder.get());
  const HeldSignals signals;
  Collector collector(options.collector);
  Server server(collector);
  instruct(server.control(), options);
  const Descriptor listener(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                            "create a socket");
  const pid_t program =
      start_program(options.collector.command, environment_with(preload, listen_on(listener)),
                    signals.mask_before());
  int status = 0;
  while (waitpid(program, &status, WNOHANG) == 0) {
    server.serve({{listener.get(), POLLIN}, {signals.descriptor(), POLLIN}});
    accept_recorders(listener, server);
    signals.pass_on(program);
  }
  server.close();
  Launched launched = ending_of(status);
  launched.collected = collector.finish(server.control().graphs_seen, launched.ending);
  return launched;
}

Collected collect(int socket, const CollectorOptions& options) {
  const HeldSignals signals;
  Collector collector(options);
  Server server(collector);
  server.add_recorder(socket);
  while (server.has_recorders()) server.serve({});
  return collector.finish(server.control().graphs_seen, "");
}

}  // namespace einloom::capture
