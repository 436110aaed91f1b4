// Threads that judge the parts of ops.
#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <thread>

#include "inspect/referee/comparison.h"

namespace einloom::inspect {

/// One thread for each core. Work that has not begun is dropped with them.
class Workers {
 public:
  using Task = std::packaged_task<Comparison()>;

  Workers();
  std::future<Comparison> submit(Task task);

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<Task> tasks_;
  std::vector<std::jthread> threads_;  // last, so that they end first
};

}  // namespace einloom::inspect
