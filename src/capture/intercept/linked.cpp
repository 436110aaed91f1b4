// libeinloom-capture.a. It leaves the file to an `einloom record` process, so that a program links
// nothing else, and a crash inside an op still ends in a capture that names the op.
#include <einloom/capture.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>

#include "base/process.h"
#include "capture/intercept/claim.h"
#include "capture/recorder/ring.h"

namespace einloom::capture {
namespace {

struct Request {
  std::string path;
  std::string command;
};

struct Requests {
  std::mutex mutex;
  std::map<const ggml_cgraph*, Request> by_graph;
  std::map<std::string, pid_t> unwritten;  // each path, and the process that asked for it
};

/// Never destroyed: a program may call ggml from its own static destructors.
Requests& requests() {
  static Requests& instance = *new Requests;
  return instance;
}

/// An older capture at such a path would pass for this run's.
[[gnu::destructor]] void report_unwritten() {
  const std::unique_lock lock(requests().mutex, std::try_to_lock);
  if (!lock) return;
  for (const auto& [path, process] : requests().unwritten) {
    if (process != getpid()) continue;
    std::fprintf(stderr,
                 "einloom: %s is not written: no file that includes <einloom/capture.h> computed "
                 "its graph\n",
                 path.c_str());
  }
}

std::vector<std::string>& open_groups() {
  thread_local std::vector<std::string> groups;
  return groups;
}

struct Collection : Claim {
  ~Collection() override {
    session.reset();
    if (collector != 0) TEMP_FAILURE_RETRY(waitpid(collector, nullptr, 0));
  }

  pid_t collector = 0;
  std::optional<Session> session;
};

/// Gives an error number.
int spawn_collector(const Request& request, int socket, pid_t& collector) {
  const bool is_there = access(request.command.c_str(), X_OK) == 0;
  const auto [process, error] = spawn(
      {is_there ? request.command : "einloom", "record", "--collect", "--output=" + request.path},
      {.streams = {socket}});
  collector = process;
  return error;
}

std::unique_ptr<Claim> start_collection(const Request& request) {
  auto collection = std::make_unique<Collection>();
  int sockets[2] = {-1, -1};
  const int error = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) == 0
                        ? spawn_collector(request, sockets[1], collection->collector)
                        : errno;
  close(sockets[1]);
  std::unique_ptr<RingSink> sink = RingSink::open(sockets[0]);
  if (error != 0) {
    std::fprintf(stderr, "einloom: %s is not written: cannot run `einloom` (%s). Put it on PATH\n",
                 request.path.c_str(), std::strerror(error));
  }
  if (!sink) return nullptr;  // the collector has said why
  ++sink->control().graphs_seen;
  collection->job.session = &collection->session.emplace(std::move(sink));
  return collection;
}

}  // namespace

void next_compute(const ggml_cgraph* graph, const std::string& path, const char* command) {
  const std::scoped_lock lock(requests().mutex);
  requests().by_graph[graph] = {path, command != nullptr ? command : EINLOOM_DEFAULT_COMMAND};
  requests().unwritten[path] = getpid();
}

Group::Group(const std::string& name) { open_groups().push_back(name); }
Group::~Group() { open_groups().pop_back(); }

std::unique_ptr<Claim> claim(const ggml_cgraph* graph) {
  std::unique_lock lock(requests().mutex);
  const auto request = requests().by_graph.extract(graph);
  if (request) requests().unwritten.erase(request.mapped().path);
  lock.unlock();
  return request ? start_collection(request.mapped()) : nullptr;
}

bool is_watching() { return true; }

void detail::note(const Site& site, ggml_context* context, size_t used_before,
                  const ggml_tensor* result) {
  TensorOrigin origin{.frames = {{site.file, site.line, site.function}}, .groups = open_groups()};
  note_origin(context, used_before, result, std::make_shared<TensorOrigin>(std::move(origin)));
}

void detail::expand_backward(decltype(ggml_build_backward_expand) real, const Site& site,
                             ggml_context* context, ggml_cgraph* graph,
                             ggml_tensor** accumulators) {
  const size_t used_before = ggml_used_mem(context);
  real(context, graph, accumulators);
  note(site, context, used_before, nullptr);
}

}  // namespace einloom::capture
