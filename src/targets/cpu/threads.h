// The thread pool is OpenMP's, because oneDNN and ggml use that one too.
#pragma once

#include <omp.h>

namespace einloom::cpu {

/// While it lives, parallel regions ask for this many threads. The calling thread's own setting
/// comes back afterwards.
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

/// The threads that OpenMP grants now, out of `wanted`. While it lives, oneDNN plans for and gets
/// that many. A primitive that gets fewer than it planned for drops their work or waits for ever.
class Team {
 public:
  explicit Team(int wanted) : size_(granted(wanted)) {}
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() {
    if (was_dynamic_) omp_set_dynamic(1);
  }

  int size() const { return size_; }

 private:
  // Only opening a region tells, since runtimes have limits of their own beside the standard's.
  int granted(int wanted) const {
    if (was_dynamic_) omp_set_dynamic(0);
    if (wanted == 1 || omp_in_parallel() != 0) return 1;  // oneDNN nests no regions
    int count = 1;
#pragma omp parallel num_threads(wanted)
    if (omp_get_thread_num() == 0) count = omp_get_num_threads();
    return count;
  }

  bool was_dynamic_ = omp_get_dynamic() != 0;
  int size_;
  ThreadLimit limit_{size_};
};

}  // namespace einloom::cpu
