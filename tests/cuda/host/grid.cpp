// The checked longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "cuda/host/grid.h"

#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <csetjmp>
#include <deque>
#include <memory>

#include "base/error.h"

// Switching by longjmp spares the system call of swapcontext.
// NOLINTBEGIN(modernize-avoid-setjmp-longjmp)
namespace einloom::testing {
namespace {

constexpr int warp_size = 32;
constexpr std::size_t stack_bytes = 128 << 10;
constexpr std::size_t most_shared_bytes = 99 << 10;  // on the least of the supported cards
constexpr std::size_t shared_margin = 4096;

enum class State { ready, at_warp_barrier, at_block_barrier, done };

struct Fiber {
  std::unique_ptr<std::byte[]> stack{new std::byte[stack_bytes]};
  std::jmp_buf place{};
  State state = State::done;
};

std::deque<Fiber> fibers;
std::jmp_buf scheduler;
const std::function<void()>* work = nullptr;
const char* fault = nullptr;

void pause(State state) {
  Fiber& own = fibers[host_machine().thread.x];
  own.state = state;
  if (_setjmp(own.place) == 0) _longjmp(scheduler, 1);
}

void resume(int thread) {
  host_machine().thread.x = thread;
  if (_setjmp(scheduler) == 0) _longjmp(fibers[thread].place, 1);
}

void serve() {
  for (;;) {
    pause(State::done);
    (*work)();
  }
}

void add_fiber() {
  host_machine().thread.x = fibers.size();
  ucontext_t start{};
  getcontext(&start);
  start.uc_stack = {.ss_sp = fibers.emplace_back().stack.get(), .ss_size = stack_bytes};
  makecontext(&start, serve, 0);
  if (_setjmp(scheduler) == 0) setcontext(&start);
}

/// Gives whether any of its threads waits for the block.
bool run_warp(int warp) {
  const auto first = fibers.begin() + warp * warp_size;
  const auto count = [&](State state) {
    return std::ranges::count(first, first + warp_size, state, &Fiber::state);
  };
  do {
    for (int lane = 0; lane < warp_size; ++lane) {
      if (first[lane].state != State::done) resume(warp * warp_size + lane);
    }
  } while (count(State::at_warp_barrier) == warp_size);
  if (count(State::at_warp_barrier) > 0) fault = "a warp that diverges at a shuffle";
  return count(State::at_block_barrier) > 0;
}

void run_block(int threads, bool backwards) {
  for (int i = 0; i < threads; ++i) fibers[i].state = State::ready;
  const int warps = threads / warp_size;
  for (bool waits = true; waits;) {
    waits = false;
    for (int i = 0; i < warps; ++i) waits |= run_warp(backwards ? warps - 1 - i : i);
  }
}

}  // namespace

Machine& host_machine() {
  static Machine machine = {.wait_for_block = [] { pause(State::at_block_barrier); },
                            .wait_for_warp = [] { pause(State::at_warp_barrier); },
                            .report = [](const char* what) { fault = what; }};
  return machine;
}

void run_grid(const cuda::Kernel& kernel, const std::function<void()>& thread) {
  if (kernel.blocks < 1 || kernel.blocks >= (1LL << 31) || kernel.threads < 1 ||
      kernel.threads > 1024 || kernel.threads % warp_size != 0 ||
      kernel.shared_bytes > most_shared_bytes) {
    fail("{} has an impossible grid", kernel.name);
  }
  while (fibers.size() < kernel.threads) add_fiber();
  const std::size_t floats = kernel.shared_bytes / sizeof(float);
  std::vector<float> shared(floats + shared_margin, NAN);
  Machine& machine = host_machine();
  machine.shared = shared.data();
  machine.block_size.x = kernel.threads;
  work = &thread;
  fault = nullptr;
  for (auto block = kernel.blocks - 1; block >= 0; --block) {
    machine.block.x = block;
    std::fill_n(shared.begin(), floats, NAN);
    run_block(kernel.threads, block % 2 == 1);
  }
  if (!std::ranges::all_of(std::span(shared).subspan(floats),
                           [](float x) { return std::isnan(x); }))
    fault = "a store past its shared memory";
  if (fault != nullptr) fail("{} has {}:\n{}", kernel.name, fault, kernel.source);
}

}  // namespace einloom::testing
// NOLINTEND(modernize-avoid-setjmp-longjmp)
