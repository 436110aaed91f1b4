// What a model function receives: the source of weights, state, constants and random numbers.
#pragma once

#include <einloom/array.h>
#include <einloom/init.h>
#include <einloom/tensor.h>

#include <functional>
#include <string>
#include <string_view>

#pragma GCC visibility push(default)
namespace einloom {

/// Makes a tensor once its shape is known. In an expression it may stand for any operand.
using TensorFactory = std::function<Tensor(const Shape&)>;

/// While it lives, nodes belong to its group and new names start with the group's.
class [[nodiscard]] Group {
 public:
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

 private:
  friend class Trace;
  Group(std::shared_ptr<detail::Builder> builder, std::string name);

  std::shared_ptr<detail::Builder> builder_;
};

/// The recording of one call of a model function. A `Program` or a `Trainer` makes it.
class Trace {
 public:
  /// The trainable weight of this name, prefixed by the open groups: "block.3.up". If the
  /// `Weights` lack it, it is created as f32 from `init`. Asking twice gives the same tensor.
  Tensor weight(std::string_view name, const Shape& shape, Init init, Here here = Here::current());
  /// A weight that takes its shape from the expression that uses it.
  TensorFactory weight(std::string_view name, Init init, Here here = Here::current());

  /// A named value that lasts from call to call and gets no gradient, such as a KV cache or a
  /// running mean. It lives in the `Weights`, which by default save what training writes to it,
  /// and not what inference does.
  Tensor state(std::string_view name, const Shape& shape, DType dtype = DType::f32,
               Init init = init::zeros, Here here = Here::current());
  /// Makes `next` the value of a state or a weight once the call has ended. Within the call,
  /// `current` keeps its old value.
  void update(Tensor current, Tensor next, Here here = Here::current());

  /// Values that are built into the program.
  Tensor constant(const Array& values, Here here = Here::current());
  /// One value in every element.
  Tensor full(const Shape& shape, double value, DType dtype = DType::f32,
              Here here = Here::current());
  /// The i32 vector 0, 1, ..., `count - 1`.
  Tensor arange(WholeNumber count, Here here = Here::current());
  /// The i32 vector from `start` up to, and not including, `stop`.
  Tensor arange(WholeNumber start, WholeNumber stop, WholeNumber step = 1,
                Here here = Here::current());

  /// Random f32 on [0, 1), new at every step and the same on every device.
  Tensor uniform(const Shape& shape, Here here = Here::current());
  /// Random f32 from the standard normal distribution.
  Tensor normal(const Shape& shape, Here here = Here::current());

  /// Opens a group inside the current one: `Group block = t.group("block", 3)` is "block.3".
  Group group(std::string_view name);
  Group group(std::string_view name, WholeNumber index);

  /// Whether this trace is for a training step. `dropout` and `batch_norm` depend on it.
  bool training() const;

  /// The nodes so far, one to a line, with their sites and groups.
  std::string text() const;

 private:
  friend class detail::Builder;
  explicit Trace(std::shared_ptr<detail::Builder> builder) : builder_(std::move(builder)) {}

  std::shared_ptr<detail::Builder> builder_;
};

}  // namespace einloom
#pragma GCC visibility pop
