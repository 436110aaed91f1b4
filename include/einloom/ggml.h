// The notation on ggml's own tensors, in the caller's context:
//
//   ggml_tensor* y = einloom::ggml::dot(ctx, "t [c], d [c] -> t d", x, weight);
//
// Axes are written outermost first, the reverse of `ne`. A call only adds nodes, so the context may
// be `no_alloc`. A mistake throws an `Error` and leaves the context as it was. docs/ggml.md is the
// guide.
#pragma once

#include <einloom/notation.h>
#include <einloom/program.h>

struct ggml_context;
struct ggml_tensor;  // NOLINT(readability-identifier-naming)

#pragma GCC visibility push(default)
namespace einloom::ggml {

/// May follow the operands of any call.
struct Options {
  /// Whether a result may be a view with gaps or permuted axes, where that saves a copy.
  /// Otherwise every result is contiguous.
  bool views = false;
  /// Refuses a call that needs a custom op, which only the CPU runs.
  bool strict = false;
};

/// A tensor and its number of axes. ggml cannot tell a leading axis of size 1 from none, which
/// matters where an ellipsis follows an axis, as in "b ... c".
struct Ranked {
  /// The tensor.
  ggml_tensor* tensor = nullptr;
  /// How many entries of `ne`, from the first, are its axes.
  int rank = 0;
};

}  // namespace einloom::ggml

namespace einloom::detail {

using SplicedArgument = std::variant<ggml_tensor*, ggml::Ranked, Operand, AxisSize, Shift,
                                     ReduceOptions, NormOptions, IndexOptions, ggml::Options>;

/// Fills `results`, and throws if the expression has another number of outputs.
void splice_notation(ggml_context* context, std::string_view operation, const Pattern& pattern,
                     std::span<const SplicedArgument> arguments, std::span<ggml_tensor*> results);

}  // namespace einloom::detail

namespace einloom::ggml {

/// An operation of <einloom/notation.h>, with a context first and `ggml_tensor*` for `Tensor`.
/// Operands are f32, f16, bf16, i32 or quantized, with any strides. A bool result is an f32 of 0
/// and 1, and the leading axes of a result with more than four merge into `ne[3]`.
class Operation {
 public:
  /// The operation of that name. A call throws if there is none.
  constexpr explicit Operation(std::string_view name) : name_(name) {}

  /// Adds the nodes of the expression to `context`, and returns its output.
  template <class... Args>
  ggml_tensor* operator()(ggml_context* context, Pattern pattern, const Args&... args) const {
    return outputs<1>(context, pattern, args...)[0];
  }

  /// The same for several: `auto [q, k] = id.outputs<2>(ctx, "t (q + k) -> t q, t k", ...)`.
  template <std::size_t count, class... Args>
  std::array<ggml_tensor*, count> outputs(ggml_context* context, Pattern pattern,
                                          const Args&... args) const {
    std::array<ggml_tensor*, count> results{};
    const std::initializer_list<detail::SplicedArgument> arguments{args...};
    detail::splice_notation(context, name_, pattern, arguments, results);
    return results;
  }

 private:
  std::string_view name_;
};

/// Each is the function of its name in <einloom/notation.h>.
///@{
inline constexpr Operation id{"id"};
inline constexpr Operation flip{"flip"};
inline constexpr Operation roll{"roll"};
inline constexpr Operation dot{"dot"};
inline constexpr Operation einsum{"einsum"};
inline constexpr Operation add{"add"};
inline constexpr Operation subtract{"subtract"};
inline constexpr Operation multiply{"multiply"};
inline constexpr Operation divide{"divide"};
inline constexpr Operation true_divide{"true_divide"};
inline constexpr Operation floor_divide{"floor_divide"};
inline constexpr Operation maximum{"maximum"};
inline constexpr Operation minimum{"minimum"};
inline constexpr Operation logaddexp{"logaddexp"};
inline constexpr Operation logical_and{"logical_and"};
inline constexpr Operation logical_or{"logical_or"};
inline constexpr Operation less{"less"};
inline constexpr Operation less_equal{"less_equal"};
inline constexpr Operation greater{"greater"};
inline constexpr Operation greater_equal{"greater_equal"};
inline constexpr Operation equal{"equal"};
inline constexpr Operation not_equal{"not_equal"};
inline constexpr Operation where{"where"};
inline constexpr Operation sum{"sum"};
inline constexpr Operation prod{"prod"};
inline constexpr Operation mean{"mean"};
inline constexpr Operation var{"var"};
inline constexpr Operation stddev{"stddev"};
inline constexpr Operation min{"min"};
inline constexpr Operation max{"max"};
inline constexpr Operation logsumexp{"logsumexp"};
inline constexpr Operation count_nonzero{"count_nonzero"};
inline constexpr Operation any{"any"};
inline constexpr Operation all{"all"};
inline constexpr Operation argmax{"argmax"};
inline constexpr Operation argmin{"argmin"};
inline constexpr Operation softmax{"softmax"};
inline constexpr Operation log_softmax{"log_softmax"};
inline constexpr Operation sort{"sort"};
inline constexpr Operation argsort{"argsort"};
inline constexpr Operation layer_norm{"layer_norm"};
inline constexpr Operation rms_norm{"rms_norm"};
inline constexpr Operation cross_entropy{"cross_entropy"};
inline constexpr Operation get_at{"get_at"};
inline constexpr Operation set_at{"set_at"};
inline constexpr Operation add_at{"add_at"};
inline constexpr Operation subtract_at{"subtract_at"};
///@}

/// Adds the nodes of any traced function, such as one with `vmap`, `attention` or `gradients`, and
/// returns its outputs. Its weights are among the `inputs`: it can have no state of its own.
/// It is traced anew at every call.
std::vector<ggml_tensor*> splice(ggml_context* context, const Traced<Outputs>& function,
                                 const std::vector<Ranked>& inputs, Options options = {},
                                 Here here = Here::current());

}  // namespace einloom::ggml

/// The custom op that stands for what ggml lacks, where `kernel` is a C string that names the
/// work. Only the C that `einloom explain` prints has a need for it.
extern "C" void einloom_host_op(ggml_tensor* result, int thread, int threads, void* kernel);
#pragma GCC visibility pop
