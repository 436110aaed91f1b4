// The functions of ggml that the preloaded library takes the place of.
#include <einloom/capture.h>

#include "capture/intercept/backtrace.h"
#include "capture/intercept/claim.h"
#include "capture/intercept/host.h"
#include "capture/recorder/memory.h"

namespace einloom::capture {
namespace {

// A constructor's parameters differ between releases of ggml. So one hook serves them all, and
// passes on every argument register and more of the stack than any of them uses. On x86-64 and
// AArch64, integers and pointers take one word each, and floats have registers of their own.
using Word = std::uintptr_t;
#define PARAMETERS                                                                               \
  ggml_context *context, Word w1, Word w2, Word w3, Word w4, Word w5, Word w6, Word w7, Word w8, \
      Word w9, Word w10, Word w11, Word w12, Word w13, Word w14, Word w15, Word w16, Word w17,   \
      Word w18, Word w19, double f0, double f1, double f2, double f3, double f4, double f5,      \
      double f6, double f7
#define ARGUMENTS                                                                                \
  context, w1, w2, w3, w4, w5, w6, w7, w8, w9, w10, w11, w12, w13, w14, w15, w16, w17, w18, w19, \
      f0, f1, f2, f3, f4, f5, f6, f7
using AnyConstructor = ggml_tensor*(PARAMETERS);

[[gnu::noinline]] ggml_tensor* construct(AnyConstructor* real, const void* caller, PARAMETERS) {
  const Nesting nesting;
  if (!nesting.is_outermost() || !is_watching()) return real(ARGUMENTS);
  const std::size_t used_before = ggml_used_mem(context);
  ggml_tensor* result = real(ARGUMENTS);
  note_origin(context, used_before, result, origin_from(caller));
  return result;
}

}  // namespace

#if defined(__x86_64__) || defined(__aarch64__)
#define CONSTRUCTOR(name)                                                                \
  EINLOOM_HOOK AnyConstructor hook_##name __asm__(#name);                                \
  ggml_tensor* hook_##name(PARAMETERS) {                                                 \
    const CallFrom call(__builtin_return_address(0));                                    \
    return construct(EINLOOM_HOST_AS(AnyConstructor, name), __builtin_return_address(0), \
                     ARGUMENTS);                                                         \
  }
#include <constructors.inc>  // generated from the list in einloom/capture.h
#else
#error "The recorder's hooks know the calling conventions of x86-64 and AArch64 only."
#endif

}  // namespace einloom::capture

using namespace einloom::capture;

EINLOOM_HOOK void ggml_build_backward_expand(ggml_context* context, ggml_cgraph* graph,
                                             ggml_tensor** accumulators) {
  const CallFrom call(__builtin_return_address(0));
  const Nesting nesting;
  const std::size_t used_before = ggml_used_mem(context);
  EINLOOM_HOST(ggml_build_backward_expand)(context, graph, accumulators);
  if (!is_watching()) return;
  note_origin(context, used_before, nullptr, origin_from(__builtin_return_address(0)));
}

EINLOOM_HOOK void ggml_backend_tensor_copy(const ggml_tensor* from, ggml_tensor* to) {
  const CallFrom call(__builtin_return_address(0));
  EINLOOM_HOST(ggml_backend_tensor_copy)(from, to);
  if (!is_repacked(buffer_of(to)) || !is_watching()) return;
  std::vector<std::byte> staging;
  const std::span<const std::byte> bytes = read_tensor(from, staging);
  keep_original(to, bytes.data(), 0, bytes.size());
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and parameter lists
#define HOOK(Result, name, parameters, how, ...)         \
  EINLOOM_HOOK Result name parameters {                  \
    const CallFrom call(__builtin_return_address(0));    \
    return detail::how(EINLOOM_HOST(name), __VA_ARGS__); \
  }
#define COMPUTE(name, parameters, ...) \
  HOOK(ggml_status, name, parameters, compute, #name, __VA_ARGS__)
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
COMPUTE(ggml_backend_sched_graph_compute, (ggml_backend_sched_t scheduler, ggml_cgraph* graph),
        scheduler, graph)
COMPUTE(ggml_backend_sched_graph_compute_async,
        (ggml_backend_sched_t scheduler, ggml_cgraph* graph), scheduler, graph)
COMPUTE(ggml_backend_graph_compute, (ggml_backend_t backend, ggml_cgraph* graph), backend, graph)
COMPUTE(ggml_backend_graph_compute_async, (ggml_backend_t backend, ggml_cgraph* graph),
        backend, graph)
COMPUTE(ggml_backend_graph_plan_compute, (ggml_backend_t backend, ggml_backend_graph_plan_t plan),
        backend, plan)
COMPUTE(ggml_graph_compute, (ggml_cgraph* graph, ggml_cplan* plan), graph, plan)
COMPUTE(ggml_graph_compute_with_ctx, (ggml_context* context, ggml_cgraph* graph, int threads),
        context, graph, threads)

HOOK(ggml_context*, ggml_init, (ggml_init_params parameters), init, parameters)
HOOK(void, ggml_reset, (ggml_context* context), reset, context)
HOOK(ggml_backend_graph_plan_t, ggml_backend_graph_plan_create,
     (ggml_backend_t backend, ggml_cgraph* graph), create_plan, backend, graph)
HOOK(void, ggml_backend_graph_plan_free, (ggml_backend_t backend, ggml_backend_graph_plan_t plan),
     free_plan, backend, plan)
HOOK(void, ggml_backend_tensor_set,
     (ggml_tensor* tensor, const void* data, size_t offset, size_t size),
     set, tensor, data, offset, size)
HOOK(void, ggml_backend_tensor_set_async,
     (ggml_backend_t backend, ggml_tensor* tensor, const void* data, size_t offset, size_t size),
     set, backend, tensor, data, offset, size)
HOOK(void, ggml_backend_buffer_free, (ggml_backend_buffer_t buffer), free_buffer, buffer)
// clang-format on
