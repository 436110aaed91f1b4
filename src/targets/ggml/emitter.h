// Making ggml tensors. They describe a computation and hold no data: a device runs them, splicing
// copies them into its caller's context, and `explain` prints them as C.
#pragma once

#include <einloom/device.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>

#include <array>
#include <span>
#include <string>
#include <unordered_map>

#include "base/origin.h"
#include "targets/ggml/layout.h"

namespace einloom::ggml_target {

/// The device that will run the tensors. A spliced expression does not know its own.
class Dialect {
 public:
  Dialect() = default;
  explicit Dialect(ggml_backend_dev_t device) : device_(device) {}
  Dialect(ggml_backend_dev_t device, ComputePrecision precision)
      : device_(device), precision_(precision) {}
  /// For an unknown device, in the native precision.
  static Dialect for_export();

  /// Whether to emit what a person would write for inference. That drops NaN where ggml's kernels
  /// do, and computes integers in f32. It also makes the same choices at every size, so that sizes
  /// can be left to run time.
  bool is_export() const { return is_export_; }
  bool is_cpu() const;
  /// Whether it is known, and not the CPU.
  bool is_gpu() const { return device_ != nullptr && !is_cpu(); }
  /// Whether products may take kernels that round an operand, as those written by hand do.
  bool may_round() const { return precision_ == ComputePrecision::native; }
  /// An unknown device is left to its caller's scheduler.
  bool supports(const ggml_tensor* op) const;
  /// The bytes that the offset of a view must be a multiple of, for most kernels.
  std::size_t alignment() const;

 private:
  ggml_backend_dev_t device_ = nullptr;
  ComputePrecision precision_ = ComputePrecision::f32;
  bool is_export_ = false;
};

/// A tensor that an `Emitter` made.
struct EmittedNode {
  ggml_tensor* tensor = nullptr;
  OriginPtr origin;
  std::string fallback;  // why it runs on the host, if it does
  std::string rounding;  // which precision it gives up, if any
};

/// A ggml tensor's `ne`: sizes, innermost first.
using Extents = std::array<std::int64_t, GGML_MAX_DIMS>;
/// The extents of a shape. Leading axes past the fourth merge into one.
Extents extents_of(const Shape& shape);

ggml_context_ptr make_context(std::size_t bytes);
/// Whether the tensor only gives another's elements a new shape.
bool is_view(const ggml_tensor* tensor);
/// The tensor that owns the memory.
ggml_tensor* owner_of(ggml_tensor* tensor);

class Emitter {
 public:
  explicit Emitter(Dialect dialect) : dialect_(dialect) {}
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;

  const Dialect& dialect() const { return dialect_; }
  /// Names the tensors that follow.
  void set_origin(OriginPtr origin);
  /// Throws an `Error` at the current origin.
  [[noreturn]] void refuse(std::string_view problem) const;

  /// `function(context, arguments...)`, or an equal tensor that was made before.
  template <class Function, class... Arguments>
  ggml_tensor* call(Function function, Arguments... arguments) {
    return shared(function(context(), arguments...));
  }
  /// A tensor that nothing else uses, so that an op may work in place on it.
  template <class Function, class... Arguments>
  ggml_tensor* call_unshared(Function function, Arguments... arguments) {
    return record(function(context(), arguments...));
  }
  /// Gives the reason why `tensor`, a custom op, runs on the host.
  void explain_fallback(const ggml_tensor* tensor, std::string reason);
  /// Says what the kernel of `tensor` rounds.
  void explain_rounding(const ggml_tensor* tensor, std::string rounding);

  /// The elements of `base` from `offset` on, with at most four runs as the axes.
  ggml_tensor* view(ggml_tensor* base, const Runs& axes, std::int64_t offset);
  /// The bytes of `base` as elements of another type.
  ggml_tensor* reinterpret(ggml_tensor* base, ggml_type type, const Runs& axes);

  /// The steps that `results` need, in an order that runs.
  std::vector<EmittedNode> steps_for(std::span<ggml_tensor* const> results) const;

 private:
  ggml_context* context();
  ggml_tensor* shared(ggml_tensor* tensor);
  ggml_tensor* record(ggml_tensor* tensor);
  ggml_tensor* plain_view(ggml_tensor* base, ggml_type type, const Runs& axes, std::int64_t offset);

  Dialect dialect_;
  std::vector<ggml_context_ptr> contexts_;
  std::vector<EmittedNode> steps_;
  std::unordered_map<std::string, ggml_tensor*> known_;
  OriginPtr origin_;
  std::string name_;
};

/// Throws an `Error` with the site and the reason of the first step that runs on the host.
void refuse_fallbacks(std::span<const EmittedNode> steps);

}  // namespace einloom::ggml_target
