// Linear layers, norms, rope, dropout and the cross-entropy.
#include <einloom/layers.h>

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "ops/primitives.h"

namespace einloom {
namespace {

using ir::Op;

/// `vector`, with one value for each position along `axis` of `x`, as f32 that broadcasts to it.
Tensor along_axis(const Call& call, std::string_view what, const Tensor& vector, const Tensor& x,
                  int axis) {
  if (vector.shape() != Shape{x.shape()[axis]}) {
    call.fail("the {} must be [{}], not {}", what, x.shape()[axis], to_text(vector));
  }
  Shape shape(x.rank(), 1);
  shape[axis] = x.shape()[axis];
  return reshape(vector.as(DType::f32), shape);
}

/// `x * scale + bias`, where both have one value for each position along `axis`.
Tensor affine(const Call& call, Tensor x, int axis, Tensor scale, Tensor bias) {
  if (scale.defined()) x = x * along_axis(call, "scale", scale, x, axis);
  return bias.defined() ? x + along_axis(call, "bias", bias, x, axis) : x;
}

void check_epsilon(const Call& call, double epsilon) {
  if (!(epsilon >= 0)) call.fail("epsilon is {}; it must be 0 or more", epsilon);
}

Tensor normalized(const Call& call, Op op, Tensor x, NormOptions options) {
  call.axis(x, -1);
  check_epsilon(call, options.epsilon);
  return call.builder().add(op, {x.as(DType::f32)}, ir::Epsilon{options.epsilon});
}

/// The mean and the variance of each channel of `x[b c ...]`, as `[1 c 1...]`.
struct ChannelStatistics {
  Tensor values;  // `x`, less something that the mean has lost too
  Tensor mean, variance;
};

// The statistics are taken around a detached copy of the mean. That changes no derivative, and
// leaves the backward pass two sums over the batch that need not wait for each other.
ChannelStatistics statistics_around(const Tensor& x, const Tensor& average,
                                    const std::vector<int>& axes) {
  Tensor centered = x - detach(average);
  Tensor zero = average - detach(average);
  return {centered, zero, mean(centered * centered, axes, {.keepdims = true}) - zero * zero};
}

/// Moves a running statistic toward that of the batch, from where an earlier use has left it.
void follow_batch(const Call& call, const Tensor& state, const Tensor& of_batch, double momentum) {
  Builder& builder = call.builder();
  if (!builder.is_state(state)) {
    call.fail(
        "training updates the running statistics, so pass them as Trace::state returns them, or "
        "set .frozen");
  }
  Tensor next = builder.latest(state).as(DType::f32) * (1 - momentum) +
                reshape(detach(of_batch), state.shape()) * momentum;
  builder.update_again(state, next.as(state.dtype()));
}

}  // namespace

Tensor linear(Tensor x, Tensor weight, Tensor bias, Here here) {
  const Call call(x, "linear", here, weight, bias);
  call.check(weight);
  if (weight.rank() != 2 || x.rank() == 0 || x.shape().back() != weight.shape()[1]) {
    call.fail("x is [... in] and the weight [out in], but they are {} and {}", to_text(x),
              to_text(weight));
  }
  const DType dtype = result_type(call, x, {weight, bias});
  Shape shape(x.shape().begin(), x.shape().end() - 1);
  Tensor rows = reshape(x.as(DType::f32), {element_count(shape), x.shape().back()});
  shape.push_back(weight.shape()[0]);
  return reshape(affine(call, matmul(rows, weight), 1, {}, bias), shape).as(dtype);
}

Tensor layer_norm(Tensor x, Tensor scale, Tensor bias, NormOptions options, Here here) {
  const Call call(x, "layer_norm", here, scale, bias, options.epsilon);
  const DType dtype = result_type(call, x, {scale, bias});
  return affine(call, normalized(call, Op::layer_norm, x, options), x.rank() - 1, scale, bias)
      .as(dtype);
}

Tensor rms_norm(Tensor x, Tensor scale, NormOptions options, Here here) {
  const Call call(x, "rms_norm", here, scale, options.epsilon);
  const DType dtype = result_type(call, x, {scale});
  return affine(call, normalized(call, Op::rms_norm, x, options), x.rank() - 1, scale, {})
      .as(dtype);
}

Tensor group_norm(Tensor x, WholeNumber groups, Tensor scale, Tensor bias, NormOptions options,
                  Here here) {
  const Call call(x, "group_norm", here, groups, scale, bias, options.epsilon);
  if (x.rank() < 2 || groups < 1 || x.shape()[1] % groups != 0) {
    call.fail("{} is not [b c spatial...] with channels that split into {} groups", to_text(x),
              groups);
  }
  const DType dtype = result_type(call, x, {scale, bias});
  const std::int64_t group_size = element_count(std::span(x.shape()).subspan(1)) / groups;
  Tensor rows = reshape(x, {x.shape()[0], groups, group_size});
  Tensor result = reshape(normalized(call, Op::layer_norm, rows, options), x.shape());
  return affine(call, result, 1, scale, bias).as(dtype);
}

Tensor batch_norm(Tensor x, Tensor running_mean, Tensor running_variance, Tensor scale, Tensor bias,
                  BatchNormOptions options, Here here) {
  const Call call(x, "batch_norm", here, running_mean, running_variance, scale, bias,
                  options.epsilon, options.momentum, options.frozen);
  if (x.rank() < 2) call.fail("x must be [batch channels ...], not {}", to_text(x));
  check_epsilon(call, options.epsilon);
  if (!(options.momentum >= 0 && options.momentum <= 1))
    call.fail("the momentum is {}; it must be between 0 and 1", options.momentum);
  const bool has_running = running_mean.defined();
  if (has_running != running_variance.defined())
    call.fail("give a running mean and a running variance, or neither");
  if (options.frozen && !has_running) call.fail(".frozen needs running statistics");
  const DType dtype = result_type(call, x, {scale, bias});

  ChannelStatistics used = {x.as(DType::f32)};
  if (has_running) {
    Builder& builder = call.builder();
    used.mean = along_axis(call, "running mean", builder.latest(running_mean), x, 1);
    used.variance = along_axis(call, "running variance", builder.latest(running_variance), x, 1);
  }
  if (!has_running || (call.builder().training() && !options.frozen)) {
    std::vector<int> axes = call.axes(x, all_axes);
    axes.erase(axes.begin() + 1);
    const auto count =
        static_cast<double>(x.shape()[0] * element_count(std::span(x.shape()).subspan(2)));
    if (count == 1) {
      call.fail(
          "{} has one value for each channel, which has no variance. Choose a batch size that "
          "leaves no example on its own, or set .frozen for such a batch",
          to_text(x));
    }
    if (count > 0 || !has_running) {
      const Tensor average = mean(used.values, axes, {.keepdims = true});
      used = statistics_around(used.values, average, axes);
      if (has_running) {
        follow_batch(call, running_mean, average, options.momentum);
        follow_batch(call, running_variance, used.variance * (count / (count - 1)),
                     options.momentum);
      }
    }
  }
  Tensor factor = affine(call, rsqrt(used.variance + options.epsilon), 1, scale, {});
  return (used.values * factor + affine(call, -(used.mean * factor), 1, {}, bias)).as(dtype);
}

Tensor rope(Tensor x, const RopeOptions& options, Here here) {
  const Call call(x, "rope", here, options.positions, options.base, options.dimensions,
                  options.interleaved, options.divisors);
  check_heads(call, "x", x);
  if (!(options.base > 0)) call.fail("the base is {}; it must be positive", options.base);
  Tensor positions =
      options.positions.defined() ? options.positions : positions_along(x, {x.shape()[1]}, 0);
  if (positions.rank() == 1) positions = reshape(positions, {1, positions.shape()[0]});
  for (double divisor : options.divisors) {
    if (!(divisor > 0)) call.fail("a divisor is {}; it must be positive", divisor);
  }
  ir::Rope rope{options.base, options.dimensions.value_or(x.shape()[3]), options.interleaved,
                options.divisors};
  if (options.divisors.size() == 1) {
    rope.divisors.assign(std::clamp<std::int64_t>(rope.dimensions, 0, x.shape()[3]) / 2,
                         options.divisors[0]);
  }
  return call.builder()
      .add(Op::rope, {x.as(DType::f32), positions}, rope)
      .as(float_type(x.dtype()));
}

Tensor dropout(Tensor x, double rate, Here here) {
  const Call call(x, "dropout", here, rate);
  if (!(rate >= 0 && rate <= 1)) call.fail("the rate is {}; it must be between 0 and 1", rate);
  if (rate == 0 || !call.builder().training()) return x.as(float_type(x.dtype()));
  Tensor kept = call.builder().random_uniform(x.shape()) >= rate;
  return where(kept, x * (rate < 1 ? 1 / (1 - rate) : 0.0), 0);
}

Tensor cross_entropy(Tensor logits, Tensor labels, Tensor mask, Here here) {
  const Call call(logits, "cross_entropy", here, labels, mask);
  call.check(labels);
  Shape per_row = labels.shape();
  per_row.push_back(logits.size(-1));
  if (labels.dtype() != DType::i32 || per_row != logits.shape()) {
    call.fail("logits [... classes] need one integer label for each row, but they are {} and {}",
              to_text(logits), to_text(labels));
  }
  per_row.back() = 1;
  if (mask.defined()) {
    call.check(mask);
    mask = expand(mask, labels.shape());
    labels = where(mask, labels, 0);
  }
  // The loss stays f32: a mean of many half-precision losses would lose its last digits.
  Tensor loss =
      call.builder().add(Op::cross_entropy, {logits.as(DType::f32), reshape(labels, per_row)});
  loss = reshape(loss, labels.shape());
  if (!mask.defined()) return loss;
  loss = where(mask, loss, 0);
  return is_float(mask.dtype()) ? loss * mask : loss;
}

}  // namespace einloom
