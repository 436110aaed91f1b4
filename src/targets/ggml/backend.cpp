#include "targets/ggml/backend.h"

#include <sched.h>

#include <algorithm>

#include "base/error.h"
#include "ggml_ops/linked.h"

namespace einloom::ggml_target {
namespace {

std::recursive_mutex log_mutex;

struct Logger {
  ggml_log_callback callback = nullptr;
  void* data = nullptr;

  static Logger current() {
    Logger logger;
    ggml_log_get(&logger.callback, &logger.data);
    return logger;
  }
};

/// ggml does not name its default, but falls back on it.
ggml_log_callback default_callback() {
  const Logger before = Logger::current();
  ggml_log_set(nullptr, nullptr);
  const ggml_log_callback callback = Logger::current().callback;
  ggml_log_set(before.callback, before.data);
  return callback;
}

int available_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace

QuietLog::QuietLog() : lock_(log_mutex) {
  static const ggml_log_callback standard = default_callback();
  silenced_ = Logger::current().callback == standard;
  if (silenced_) ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
}

QuietLog::~QuietLog() {
  if (silenced_) ggml_log_set(nullptr, nullptr);
}

std::vector<ggml_backend_dev_t> usable_devices() {
  ggml_ops::require_matching_ggml();
  const QuietLog quiet;
  ggml_ops::load_backends();
  ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  if (cpu == nullptr) return {};  // the scheduler needs it
  std::vector devices = {cpu};
  for (std::size_t i = 0; i < ggml_backend_dev_count(); ++i) {
    ggml_backend_dev_t device = ggml_backend_dev_get(i);
    const auto type = ggml_backend_dev_type(device);
    if (type == GGML_BACKEND_DEVICE_TYPE_GPU || type == GGML_BACKEND_DEVICE_TYPE_IGPU) {
      devices.push_back(device);
    }
  }
  return devices;
}

Backends::Backends(ggml_backend_dev_t device, int threads)
    : threads_(threads > 0 ? threads : available_cores()) {
  const QuietLog quiet;
  const auto start = [&](ggml_backend_dev_t wanted) {
    if (!backends_.emplace_back(ggml_backend_dev_init(wanted, nullptr))) {
      fail("ggml could not start its device {}", ggml_backend_dev_name(wanted));
    }
  };
  ggml_backend_dev_t host = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  start(device);
  if (device != host) start(host);
  set_threads_ = reinterpret_cast<ggml_backend_set_n_threads_t>(ggml_backend_reg_get_proc_address(
      ggml_backend_dev_backend_reg(host), "ggml_backend_set_n_threads"));
}

ggml_backend_sched_ptr Backends::make_scheduler(std::size_t tensors) const {
  std::vector<ggml_backend_t> all(backends_.size());
  std::ranges::transform(backends_, all.begin(), &ggml_backend_ptr::get);
  return ggml_backend_sched_ptr(ggml_backend_sched_new(all.data(), nullptr,
                                                       static_cast<int>(all.size()), tensors,
                                                       /*parallel=*/false, /*op_offload=*/false));
}

std::unique_lock<std::mutex> Backends::reserve(bool use_threads) {
  std::unique_lock lock(mutex_);
  set_threads_(cpu(), use_threads ? threads_ : 1);
  return lock;
}

}  // namespace einloom::ggml_target
