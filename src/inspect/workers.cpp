#include "inspect/workers.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace einloom::inspect {

Workers::Workers() : threads_(std::max(std::thread::hardware_concurrency(), 1U)) {
#ifdef __GLIBC__
  // Otherwise each part returns its memory to the system, and the next faults it in again.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
#endif
  for (std::jthread& thread : threads_) {
    thread = std::jthread([this](const std::stop_token& stop) { work(stop); });
  }
}

std::future<Comparison> Workers::submit(Task task) {
  std::future<Comparison> result = task.get_future();
  const std::scoped_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  arrived_.notify_one();
  return result;
}

void Workers::work(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, stop, [&] { return !tasks_.empty(); });
    if (stop.stop_requested()) return;
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace einloom::inspect
