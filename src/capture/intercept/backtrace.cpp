#include "capture/intercept/backtrace.h"

#include <unwind.h>

#include <algorithm>
#include <map>
#include <mutex>

namespace einloom::capture {
namespace {

/// The first is often a helper that makes every matrix product, so its callers matter.
constexpr std::size_t frames_kept = 5;
constexpr std::size_t most_remembered = 1 << 14;

struct Walk {
  std::vector<const void*> addresses;
  /// The word below each frame, which on x86-64 holds its return address.
  std::vector<const void* const*> slots;

  bool describes_the_stack() const {
    return std::ranges::equal(slots, addresses, {}, [](const void* const* slot) { return *slot; });
  }
  TensorOriginPtr origin() const {
    return std::make_shared<TensorOrigin>(TensorOrigin{.return_addresses = addresses});
  }
};

Walk walk_from(const void* caller) {
  struct Progress {
    const void* caller;
    std::vector<const void*> addresses;
    std::vector<const void* const*> slots;
  };
  Progress progress{caller};
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* data) {
        auto& [first, addresses, slots] = *static_cast<Progress*>(data);
        // NOLINTBEGIN(performance-no-int-to-ptr): the unwinder gives integers
        const auto* address = reinterpret_cast<const void*>(_Unwind_GetIP(frame));
        if (address != first && addresses.empty()) return _URC_NO_REASON;
        if (address == nullptr) return _URC_END_OF_STACK;
        addresses.push_back(address);
        slots.push_back(reinterpret_cast<const void* const*>(_Unwind_GetCFA(frame)) - 1);
        // NOLINTEND(performance-no-int-to-ptr)
        return addresses.size() < frames_kept ? _URC_NO_REASON : _URC_END_OF_STACK;
      },
      &progress);
  return {std::move(progress.addresses), std::move(progress.slots)};
}

/// Our copy of the unwinder sets itself up in its first walk. That must come before the host's
/// copy takes an exception through our frames.
const Walk first_walk = walk_from(nullptr);

/// Unwinding takes microseconds, and a model builds every layer and every graph from the same few
/// stacks. So walks are kept by their caller and depth, and reused while the stack agrees.
struct Walks {
  std::mutex mutex;
  std::multimap<std::pair<const void*, const void*>, Walk> known;
};

}  // namespace

TensorOriginPtr origin_from(const void* caller) {
  static Walks& walks = *new Walks;  // a program may call ggml from its own static destructors
  const std::pair<const void*, const void*> key(caller, __builtin_frame_address(0));
  {
    const std::scoped_lock lock(walks.mutex);
    for (auto [at, end] = walks.known.equal_range(key); at != end; ++at) {
      if (at->second.describes_the_stack()) return at->second.origin();
    }
  }
  const Walk walk = walk_from(caller);
  const std::scoped_lock lock(walks.mutex);
  if (walks.known.size() == most_remembered) walks.known.clear();
  if (walk.describes_the_stack()) walks.known.emplace(key, walk);
  return walk.origin();
}

}  // namespace einloom::capture
