#include "inspect/replay/server.h"

#include <dlfcn.h>
#include <fmt/ranges.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <map>

#include "base/error.h"
#include "capture/codec.h"
#include "capture/modules.h"
#include "inspect/replay/libraries.h"
#include "inspect/replay/protocol.h"
#include "inspect/replay/rebuild.h"

// These are libggml's. ollama has them in its program, and so ships no such library.
#pragma weak ggml_backend_reg_count
#pragma weak ggml_backend_load_all
#pragma weak ggml_backend_load_all_from_path
#pragma weak ggml_backend_dev_count
#pragma weak ggml_backend_dev_get

namespace einloom::inspect {
namespace {

void answer(protocol::Answer kind, std::span<const std::byte> bytes) {
  protocol::send_message(STDIN_FILENO, static_cast<std::int64_t>(kind), 0, bytes);
}

/// For a ggml that has no registry to do it. Of the variants of a back end, as for each kind of
/// processor, this takes the one that gives itself the best score.
std::vector<ggml_backend_dev_t> devices_of_plug_ins(const char* folder) {
  std::map<std::string, std::pair<int, void*>> best;
  for (const std::filesystem::path path : ggml_plug_ins(folder)) {
    void* library = dlopen(path.c_str(), RTLD_NOW);
    if (library == nullptr || dlsym(library, "ggml_backend_init") == nullptr) continue;
    const auto rate = reinterpret_cast<int (*)()>(dlsym(library, "ggml_backend_score"));
    const std::string name = path.stem();
    auto& [score, chosen] = best[name.substr(0, name.find('-', sizeof "libggml-"))];
    if (const int own = rate == nullptr ? 1 : rate(); own > score) {
      score = own;
      std::swap(chosen, library);
    }
    if (library != nullptr) dlclose(library);
  }
  std::vector<ggml_backend_dev_t> devices;
  for (const auto& [name, variant] : best) {
    if (variant.second == nullptr) continue;
    ggml_backend_reg_t found =
        reinterpret_cast<ggml_backend_reg_t (*)()>(dlsym(variant.second, "ggml_backend_init"))();
    for (std::size_t i = 0; found != nullptr && i < ggml_backend_reg_dev_count(found); ++i)
      devices.push_back(ggml_backend_reg_dev_get(found, i));
  }
  return devices;
}

/// Unlike einloom's own devices, these include BLAS.
std::vector<ggml_backend_dev_t> load_devices(const char* folder) {
  if (ggml_backend_reg_count == nullptr) return devices_of_plug_ins(folder);
  if (ggml_backend_reg_count() == 0 && folder != nullptr) ggml_backend_load_all_from_path(folder);
  if (ggml_backend_reg_count() == 0) ggml_backend_load_all();
  std::vector<ggml_backend_dev_t> devices(ggml_backend_dev_count());
  for (std::size_t i = 0; i < devices.size(); ++i) devices[i] = ggml_backend_dev_get(i);
  return devices;
}

/// After an accelerator such as BLAS comes the CPU, which takes the ops that it lacks, as under
/// ggml's scheduler.
std::vector<ggml_backend_ptr> open_backends(ggml_backend_dev_t device,
                                            std::span<const ggml_backend_dev_t> devices) {
  std::vector<ggml_backend_ptr> backends;
  if (!backends.emplace_back(ggml_backend_dev_init(device, nullptr)))
    fail("ggml could not start its device {}", ggml_backend_dev_name(device));
  const auto cpu = std::ranges::find_if(devices, [](ggml_backend_dev_t other) {
    return ggml_backend_dev_type(other) == GGML_BACKEND_DEVICE_TYPE_CPU;
  });
  if (cpu != devices.end() && ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_ACCEL)
    backends.emplace_back(ggml_backend_dev_init(*cpu, nullptr));
  return backends;
}

std::string greeting(ggml_backend_t backend) {
  std::vector<std::string> lines = {capture::text_or_nothing(ggml_version),
                                    capture::text_or_nothing(ggml_commit),
                                    ggml_backend_dev_description(ggml_backend_get_device(backend))};
  for (const auto& [name, build_id] : capture::loaded_ggml(ggml_type_name(GGML_TYPE_F32)))
    lines.insert(lines.end(), {name, build_id});
  return fmt::to_string(fmt::join(lines, "\n"));
}

class Server {
 public:
  Server(const Numbering& numbering, std::vector<ggml_backend_ptr> backends)
      : numbering_(numbering), backends_(std::move(backends)) {}

  void run() {
    using protocol::Answer, protocol::to_bytes;
    answer(Answer::done, to_bytes(greeting(backends_[0].get())));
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
  const std::vector<ggml_backend_dev_t> devices = load_devices(folder);
  std::vector<std::string> names;
  for (ggml_backend_dev_t candidate : devices) {
    if (names.emplace_back(ggml_backend_dev_name(candidate)) == device)
      return Server(numbering, open_backends(candidate, devices)).run();
  }
  answer(protocol::Answer::unsupported,
         protocol::to_bytes(fmt::to_string(fmt::join(names, ", ggml:"))));
}
