// ggml's devices, started without its log lines.
#pragma once

#include <ggml-cpp.h>

#include <mutex>
#include <string>
#include <vector>

namespace einloom::ggml_target {

/// While it lives, ggml prints nothing, unless the program has its own log callback.
class QuietLog {
 public:
  QuietLog();
  QuietLog(const QuietLog&) = delete;
  QuietLog& operator=(const QuietLog&) = delete;
  ~QuietLog();

 private:
  std::unique_lock<std::recursive_mutex> lock_;
  bool silenced_ = false;
};

/// Those that can run a whole graph, the CPU first. Accelerators of single ops, as BLAS, cannot.
std::vector<ggml_backend_dev_t> usable_devices();

/// An open device, and the CPU for what it lacks.
class Backends {
 public:
  /// With 0 threads, one for each core.
  Backends(ggml_backend_dev_t device, int threads);

  ggml_backend_dev_t device() const { return ggml_backend_get_device(own()); }
  ggml_backend_t own() const { return backends_.front().get(); }
  ggml_backend_t cpu() const { return backends_.back().get(); }
  /// A scheduler for a graph of at most that many nodes and leaves.
  ggml_backend_sched_ptr make_scheduler(std::size_t tensors) const;

  /// Reserves the backends, which run one graph at a time.
  [[nodiscard]] std::unique_lock<std::mutex> reserve(bool use_threads = false);

  /// Where to record the next run, if anywhere. Reserve the backends first.
  std::string capture_path;

 private:
  std::vector<ggml_backend_ptr> backends_;
  ggml_backend_set_n_threads_t set_threads_;
  int threads_;
  std::mutex mutex_;
};

}  // namespace einloom::ggml_target
