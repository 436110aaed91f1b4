// The thread pool is OpenMP's, because oneDNN and ggml use that one too.
#pragma once

#include <omp.h>

namespace einloom::cpu {

/// While it lives, oneDNN plans for this many threads and uses as many. The calling thread's own
/// setting comes back afterwards.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads) : threads_(threads) {
    if (threads_ != outer_) omp_set_num_threads(threads_);
  }
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit() {
    if (threads_ != outer_) omp_set_num_threads(outer_);
  }

 private:
  int outer_ = omp_get_max_threads();
  int threads_;
};

}  // namespace einloom::cpu
