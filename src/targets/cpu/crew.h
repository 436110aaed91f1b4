// The threads of one OpenMP region, running kernel after kernel.
//
// OpenMP's own barriers would wait for every thread, spinning for as long as its runtime likes. On
// a busy machine that is a thread which the system has set aside. Here any thread takes the shares
// that nobody has begun, and one that has waited for a while sleeps.
#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "targets/cpu/kernel.h"

namespace einloom::cpu {

class Crew {
 public:
  /// No kernel has more than `threads` shares.
  explicit Crew(int threads) : slots_(threads) {}

  /// Calls `lead` on this thread, while those that OpenMP grants help with its calls of `run`. It
  /// must not throw.
  void assemble(const std::function<void()>& lead);

  /// Runs every share once. Their scratch areas lie one after another.
  void run(Kernel& kernel, std::byte* scratch);

 private:
  struct alignas(64) Slot {
    std::atomic<bool> is_open = false;
  };

  void help(int thread, unsigned round);
  void take_shares(int first);
  void run_share(int index);

  std::vector<Slot> slots_;  // for each share
  // Only a thread that holds a share reads these two.
  alignas(64) Kernel* kernel_ = nullptr;
  std::byte* scratch_ = nullptr;
  std::atomic<int> shares_ = 0;      // 0 dismisses the helpers
  std::atomic<unsigned> round_ = 0;  // changes with each kernel
  alignas(64) std::atomic<int> unfinished_ = 0;
};

}  // namespace einloom::cpu
