// Running a traced function.
#pragma once

#include <einloom/lora.h>
#include <einloom/trace.h>
#include <einloom/weights.h>

#include <array>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#pragma GCC visibility push(default)
namespace einloom {

namespace detail {
[[noreturn]] void fail_argument_count(std::size_t wanted, std::size_t given);
}

/// Any function that takes a `Trace&` and then either some `Tensor`s or one
/// `const std::vector<Tensor>&`, and returns something that converts to `Result`.
template <class Result>
class Traced {
 public:
  /// Keeps a copy of `function`.
  template <class Function>
    requires(!std::is_same_v<Function, Traced>)
  Traced(Function function) : call_(adapt(std::move(function), std::index_sequence<>())) {}

  /// Traces the function. Throws if it takes another number of tensors.
  Result operator()(Trace& trace, const std::vector<Tensor>& inputs) const {
    return call_(trace, inputs);
  }

 private:
  using Erased = std::function<Result(Trace&, const std::vector<Tensor>&)>;
  template <std::size_t>
  using Parameter = const Tensor&;

  // Tries one more tensor parameter each time, and last the vector.
  template <class Function, std::size_t... i>
  static Erased adapt(Function function, std::index_sequence<i...> /*positions*/) {
    if constexpr (std::is_invocable_v<Function&, Trace&, Parameter<i>...>) {
      return [function = std::move(function)](Trace& trace,
                                              const std::vector<Tensor>& inputs) mutable {
        if (inputs.size() != sizeof...(i)) detail::fail_argument_count(sizeof...(i), inputs.size());
        return Result(function(trace, inputs[i]...));
      };
    } else if constexpr (sizeof...(i) < 12) {
      return adapt(std::move(function), std::make_index_sequence<sizeof...(i) + 1>());
    } else {
      static_assert(std::is_invocable_r_v<Result, Function&, Trace&, const std::vector<Tensor>&>,
                    "a traced function takes a Trace& and then Tensors, or a vector of them");
      return function;
    }
  }

  Erased call_;
};

/// What the function of a `Program` returns: one tensor, or a list.
struct Outputs {
  /// From a tensor, `{a, b}` or a vector.
  Outputs(Tensor tensor) : tensors{std::move(tensor)} {}
  Outputs(std::initializer_list<Tensor> tensors) : tensors(tensors) {}
  Outputs(std::vector<Tensor> tensors = {}) : tensors(std::move(tensors)) {}

  /// In the order of the arrays that the program returns.
  std::vector<Tensor> tensors;
};

/// Options of `Program`.
struct ProgramOptions {
  /// The adapters that the function's weights have, as in training.
  std::optional<LoraOptions> lora;
};

/// A function that runs on a device. It is traced and compiled for each combination of input
/// types and shapes, of which it keeps the latest 128. Call it from one thread at a time.
class Program {
 public:
  /// A program that finds its weights and state in `weights`, and runs on their device.
  Program(Traced<Outputs> function, const Weights& weights, ProgramOptions options = {});
  /// A program with weights of its own, if it has any.
  Program(Traced<Outputs> function, const Device& device);
  Program(Program&&) noexcept;
  Program& operator=(Program&&) noexcept;
  ~Program();

  /// Runs it, and returns an array for each tensor that the function returned.
  template <class... Arrays>
    requires(std::is_same_v<Arrays, Array> && ...)
  std::vector<Array> operator()(const Arrays&... inputs) {
    return run(std::array<const Array*, sizeof...(inputs)>{&inputs...});
  }
  std::vector<Array> operator()(const std::vector<Array>& inputs);

  /// The graph for inputs like these, and what the device makes of it, as text.
  std::string explain(const std::vector<Array>& inputs);

 private:
  std::vector<Array> run(std::span<const Array* const> inputs);

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace einloom
#pragma GCC visibility pop
