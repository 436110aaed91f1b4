#include "capture/recorder/eval_callback.h"

#include <ggml-cpp.h>
#include <malloc.h>

#include <cstddef>
#include <cstring>

namespace einloom::capture {
namespace {

struct CallbackOffsets {
  std::size_t function, data;
};

template <class Pointer>
Pointer pointer_at(ggml_backend_sched_t scheduler, std::size_t offset) {
  Pointer pointer = nullptr;
  std::memcpy(static_cast<void*>(&pointer), reinterpret_cast<const std::byte*>(scheduler) + offset,
              sizeof pointer);
  return pointer;
}

template <class Pointer>
std::optional<std::size_t> offset_in(ggml_backend_sched_t scheduler, Pointer marker) {
  const std::size_t size = malloc_usable_size(scheduler);
  for (std::size_t offset = 0; offset + sizeof marker <= size; offset += sizeof marker) {
    if (pointer_at<Pointer>(scheduler, offset) == marker) return offset;
  }
  return std::nullopt;
}

/// The layout of a scheduler differs between releases and builds. So this gives one of our own a
/// callback, and looks where it went.
std::optional<CallbackOffsets> find_callback_offsets(ggml_backend_t cpu) {
  const ggml_backend_sched_ptr probe(ggml_backend_sched_new(&cpu, nullptr, 1, 16, false, false));
  const ggml_backend_sched_eval_callback marker = [](ggml_tensor*, bool, void*) { return false; };
  void* data_marker = static_cast<void*>(&cpu);
  ggml_backend_sched_set_eval_callback(probe.get(), marker, data_marker);
  const std::optional<std::size_t> function = offset_in(probe.get(), marker);
  const std::optional<std::size_t> data = offset_in(probe.get(), data_marker);
  if (!function || !data) return std::nullopt;
  return CallbackOffsets{*function, *data};
}

}  // namespace

std::optional<EvalCallback> eval_callback_of(ggml_backend_sched_t scheduler) {
  // A scheduler's last back end is a CPU.
  const std::optional<CallbackOffsets> offsets = find_callback_offsets(
      ggml_backend_sched_get_backend(scheduler, ggml_backend_sched_get_n_backends(scheduler) - 1));
  if (!offsets) return std::nullopt;
  return EvalCallback{pointer_at<ggml_backend_sched_eval_callback>(scheduler, offsets->function),
                      pointer_at<void*>(scheduler, offsets->data)};
}

}  // namespace einloom::capture
