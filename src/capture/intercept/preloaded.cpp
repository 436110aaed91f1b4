// libeinloom-record.so: chooses graphs as `einloom record` asks, and streams them to it.
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <mutex>

#include "capture/codec.h"
#include "capture/intercept/claim.h"
#include "capture/recorder/ring.h"

namespace einloom::capture {
namespace {

std::unique_ptr<RingSink> connect_to_collector() {
  // Kept, in case the program clears its environment.
  static const char* const name = [] {
    const char* value = std::getenv(socket_variable);
    return value == nullptr ? nullptr : strdup(value);
  }();
  sockaddr_un address{.sun_family = AF_UNIX};
  if (name == nullptr || std::strlen(name) + 2 > sizeof address.sun_path) return nullptr;
  std::memcpy(address.sun_path + 1, name, std::strlen(name) + 1);
  const socklen_t size = offsetof(sockaddr_un, sun_path) + 1 + std::strlen(name);
  const int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (TEMP_FAILURE_RETRY(connect(connection, reinterpret_cast<sockaddr*>(&address), size)) == 0)
    return RingSink::open(connection);
  close(connection);
  return nullptr;
}

Wishes wishes_in(const Control& control) {
  Wishes wishes{.seeks_non_finite = control.seeks_non_finite, .drops_graphs = control.drops_graphs};
  decode(std::span(control.selection, control.selection_size), wishes.selection);
  return wishes;
}

/// Each graph that is being computed has a session to itself, so threads never wait for each other.
class Sessions {
 public:
  /// Never destroyed: a program may call ggml from its own static destructors.
  static Sessions& instance() {
    static Sessions& sessions = *new Sessions;
    return sessions;
  }

  /// Null without a collector.
  Control* control() const { return first_ ? &first_->control() : nullptr; }

  std::unique_ptr<Session> take() {
    const std::scoped_lock lock(mutex_);
    if (process_ != getpid()) idle_.clear();  // after a fork, they are the parent's
    process_ = getpid();
    if (idle_.empty()) {
      std::unique_ptr<RingSink> sink = connect_to_collector();
      if (!sink) return nullptr;
      return std::make_unique<Session>(std::move(sink), wishes_in(*control()));
    }
    std::unique_ptr<Session> session = std::move(idle_.back());
    idle_.pop_back();
    return session;
  }

  void give_back(std::unique_ptr<Session> session) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(session));
  }

 private:
  const std::unique_ptr<RingSink> first_ = connect_to_collector();  // only for its control block
  std::mutex mutex_;
  std::vector<std::unique_ptr<Session>> idle_;
  pid_t process_ = 0;
};

struct SessionClaim : Claim {
  ~SessionClaim() override { Sessions::instance().give_back(std::move(session)); }

  std::unique_ptr<Session> session;
};

}  // namespace

std::unique_ptr<Claim> claim(const ggml_cgraph*) {
  Control* control = Sessions::instance().control();
  if (control == nullptr) return nullptr;
  const std::int64_t number = control->graphs_seen++;
  if (control->is_stopped || number < control->first_graph || number > control->last_graph)
    return nullptr;
  std::unique_ptr<Session> session = Sessions::instance().take();
  if (!session) return nullptr;
  auto claimed = std::make_unique<SessionClaim>();
  claimed->job = {session.get(), number};
  claimed->session = std::move(session);
  return claimed;
}

bool is_watching() {
  const Control* control = Sessions::instance().control();
  return control != nullptr && !control->is_stopped && control->graphs_seen <= control->last_graph;
}

}  // namespace einloom::capture
