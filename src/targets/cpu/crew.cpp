#include "targets/cpu/crew.h"

#include <hwy/cache_control.h>
#include <omp.h>

#include <chrono>

namespace einloom::cpu {
namespace {

/// A few times what it takes to wake a thread, and far less than the system's time slice.
constexpr std::chrono::microseconds longest_spin{200};

template <class T>
T next_value(const std::atomic<T>& value, T old) {
  const auto deadline = std::chrono::steady_clock::now() + longest_spin;
  while (true) {
    for (int i = 0; i < 64; ++i) {
      if (const T now = value; now != old) return now;
      hwy::Pause();
    }
    if (std::chrono::steady_clock::now() > deadline) value.wait(old);
  }
}

}  // namespace

// The whole team takes part even for fewer shares: resizing it costs more than idle threads do.
void Crew::assemble(const std::function<void()>& lead) {
  const unsigned round = round_;
#pragma omp parallel
  if (omp_get_thread_num() == 0) {
    lead();
    shares_ = 0;
    ++round_;
    round_.notify_all();
  } else {
    help(omp_get_thread_num(), round);
  }
}

void Crew::run(Kernel& kernel, std::byte* scratch) {
  const int shares = kernel.shares();
  kernel_ = &kernel;
  scratch_ = scratch;
  shares_.store(shares, std::memory_order_relaxed);
  unfinished_.store(shares, std::memory_order_relaxed);
  for (int index = 1; index < shares; ++index)
    slots_[index].is_open.store(true, std::memory_order_release);
  ++round_;
  round_.notify_all();
  run_share(0);
  take_shares(1);
  for (int left = unfinished_; left > 0;) left = next_value(unfinished_, left);
}

void Crew::help(int thread, unsigned round) {
  while (true) {
    round = next_value(round_, round);
    const int shares = shares_;
    if (shares == 0) return;
    if (thread < shares) take_shares(thread);
  }
}

/// A thread starts with its own share, whose data its cache may still hold.
void Crew::take_shares(int first) {
  const int shares = shares_;
  for (int i = 0; i < shares; ++i) {
    const int index = (first + i) % shares;
    if (slots_[index].is_open && slots_[index].is_open.exchange(false)) run_share(index);
  }
}

void Crew::run_share(int index) {
  kernel_->run({index, kernel_->shares(), scratch_ + index * kernel_->scratch_bytes()});
  if (--unfinished_ == 0) unfinished_.notify_one();
}

}  // namespace einloom::cpu
