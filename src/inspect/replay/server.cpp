#include "inspect/replay/server.h"

#include <fmt/ranges.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/error.h"
#include "capture/codec.h"
#include "inspect/replay/protocol.h"
#include "inspect/replay/rebuild.h"

namespace einloom::inspect {
namespace {

void answer(protocol::Answer kind, std::span<const std::byte> bytes) {
  protocol::send_message(STDIN_FILENO, static_cast<std::int64_t>(kind), 0, bytes);
}

/// Unlike einloom's own devices, these include BLAS.
std::vector<std::string> load_devices(const char* folder) {
  if (ggml_backend_reg_count() == 0 && folder != nullptr) ggml_backend_load_all_from_path(folder);
  if (ggml_backend_reg_count() == 0) ggml_backend_load_all();
  std::vector<std::string> names(ggml_backend_dev_count());
  for (std::size_t i = 0; i < names.size(); ++i)
    names[i] = ggml_backend_dev_name(ggml_backend_dev_get(i));
  return names;
}

/// After an accelerator such as BLAS comes the CPU, which takes the ops that it lacks, as under
/// ggml's scheduler.
std::vector<ggml_backend_ptr> open_backends(const char* device) {
  std::vector<ggml_backend_ptr> backends;
  if (!backends.emplace_back(ggml_backend_init_by_name(device, nullptr)))
    fail("ggml could not start its device {}", device);
  ggml_backend_dev_t opened = ggml_backend_get_device(backends[0].get());
  if (ggml_backend_dev_type(opened) == GGML_BACKEND_DEVICE_TYPE_ACCEL)
    backends.emplace_back(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
  return backends;
}

class Server {
 public:
  Server(const Numbering& numbering, const char* device)
      : numbering_(numbering), backends_(open_backends(device)) {}

  void run() {
    using protocol::Answer, protocol::to_bytes;
    const char* device = ggml_backend_dev_description(ggml_backend_get_device(backends_[0].get()));
    answer(Answer::done,
           to_bytes(fmt::format("{}\n{}\n{}", ggml_version(), ggml_commit(), device)));
    while (const auto request = protocol::receive_message(STDIN_FILENO)) {
      try {
        answer(Answer::done, serve(*request));
      } catch (const Unsupported& obstacle) {
        answer(Answer::unsupported, to_bytes(obstacle.what()));
      } catch (const Unfit& obstacle) {
        answer(Answer::unfit, to_bytes(obstacle.what()));
      }
    }
  }

 private:
  Bytes serve(const protocol::Message& request) {
    using protocol::to_bytes, protocol::Verb;
    const auto tensor = static_cast<int>(request.argument);
    switch (static_cast<Verb>(request.kind)) {
      case Verb::place: layout_ = protocol::to_layout(request.bytes); return {};
      case Verb::build: {
        capture::GraphRecord graph;
        decode(request.bytes, graph);
        rebuilt_.emplace(numbering_, backends_, std::move(graph), std::exchange(layout_, {}));
        return to_bytes(fmt::to_string(fmt::join(rebuilt_->devices(), "\n")));
      }
      case Verb::write: rebuilt_->write(tensor, request.bytes); return {};
      case Verb::compute: return to_bytes(fmt::to_string(rebuilt_->compute(request.argument != 0)));
      case Verb::read: return rebuilt_->read(tensor);
    }
    return {};
  }

  const Numbering& numbering_;
  std::vector<ggml_backend_ptr> backends_;
  MemoryLayout layout_;
  std::optional<Rebuilt> rebuilt_;
};

}  // namespace
}  // namespace einloom::inspect

void einloom_serve_replays(const char* device, const char* folder) {
  using namespace einloom::inspect;
  setenv("GGML_NO_BACKTRACE", "1", 1);  // or an assertion attaches a debugger
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // a kernel that hangs never sees the socket close
  ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  const Numbering numbering;  // which forks, and so comes before a device has threads
  const std::vector<std::string> devices = load_devices(folder);
  if (std::ranges::count(devices, device) > 0) return Server(numbering, device).run();
  answer(protocol::Answer::unsupported,
         protocol::to_bytes(fmt::to_string(fmt::join(devices, ", ggml:"))));
}
