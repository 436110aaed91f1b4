#include "support/random_programs.h"

#include <einloom/layers.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "base/random.h"
#include "ops/primitives.h"
#include "passes/gradient.h"
#include "support/samples.h"

namespace einloom::testing {
namespace {

/// Grows a pool of f32 tensors, each made of earlier ones. Functions are applied within their
/// domains, and results stay near 1 in size. Each random choice has a statement of its own, since
/// compilers evaluate arguments in different orders.
class Generator {
 public:
  Generator(Trace& trace, std::uint64_t seed)
      : trace_(trace), seed_(seed), limit_(below(12) == 0 ? 70000 : 1500) {}

  Outputs run() {
    pool_.push_back(leaf(first_shape()));
    for (std::int64_t steps = 2 + below(limit_ > 1500 ? 5 : 12); steps > 0; --steps) {
      Tensor next = step(recent());
      const std::int64_t elements = type_of(next).elements();
      if (elements > 0 && elements <= 2 * limit_ && next.rank() <= 6) pool_.push_back(next);
    }
    std::vector<Tensor> outputs = {pool_.back()};
    while (below(2) == 0) outputs.push_back(recent());
    if (below(4) > 0) append_gradients(outputs);
    for (const Tensor& state : std::exchange(states_, {})) {
      if (below(2) == 0) trace_.update(state, shaped(state.shape()));
    }
    return outputs;
  }

 private:
  std::int64_t below(std::int64_t bound) { return random_bits(seed_, drawn_++) % bound; }
  int axis_of(const Tensor& x) { return static_cast<int>(below(x.rank())); }

  std::int64_t some_size() {
    constexpr std::int64_t sizes[] = {1, 2, 2, 3, 3, 4, 5, 8, 9, 16, 17, 33, 70, 259};
    return sizes[below(std::size(sizes))];
  }

  Shape first_shape() {
    Shape shape;
    for (std::int64_t rank = 1 + below(4); rank > 0; --rank) {
      shape.push_back(some_size());
      if (element_count(shape) > limit_) shape.back() = 1;
    }
    if (limit_ > 1500) shape[below(std::ssize(shape))] *= limit_ / element_count(shape);
    return shape;
  }

  std::string new_name() { return "leaf" + std::to_string(leaves_++); }

  Tensor leaf(const Shape& shape, double bound = 1.5) {
    const Init init = init::uniform(bound);
    if (below(10) == 0) {
      const DType half = below(2) == 0 ? DType::f16 : DType::bf16;
      return trace_.state(new_name(), shape, half, init).as(DType::f32);
    }
    if (below(3) == 0) return states_.emplace_back(trace_.state(new_name(), shape, {}, init));
    return weights_.emplace_back(trace_.weight(new_name(), shape, init));
  }

  /// From -1 to `size`, so that a few are out of range.
  Tensor indices(const Shape& shape, std::int64_t size) {
    return abs(trace_.state(new_name(), shape, DType::i32, init::uniform(size + 2.0))) - 1;
  }

  /// Mostly the last, which makes chains; the others make diamonds.
  Tensor recent() { return below(3) > 0 ? pool_.back() : pool_[below(std::ssize(pool_))]; }

  /// An earlier value in this shape if there is one of its size, and else a new leaf.
  Tensor shaped(const Shape& shape) {
    for (int tries = 0; tries < 4; ++tries) {
      Tensor x = recent();
      if (type_of(x).elements() == element_count(shape)) return reshape(x, shape);
    }
    return leaf(shape);
  }

  /// A second operand that broadcasts to `x`.
  Tensor partner(const Tensor& x) {
    Shape shape = x.shape();
    if (below(2) == 0) return shaped(shape);
    for (std::int64_t& size : shape) size = below(2) == 0 ? 1 : size;
    return shaped(shape);
  }

  std::vector<int> some_axes(const Tensor& x) {
    std::vector<int> axes = shuffled_axes(x);
    axes.resize(1 + below(x.rank()));
    return axes;
  }

  std::vector<int> shuffled_axes(const Tensor& x) {
    std::vector<int> axes(x.rank());
    std::iota(axes.begin(), axes.end(), 0);
    for (int i = 1; i < x.rank(); ++i) std::swap(axes[i], axes[below(i + 1)]);
    return axes;
  }

  Tensor step(Tensor x) {
    if (x.rank() == 0) return x * recent();
    const std::int64_t kind = below(23);
    if (kind < 3) return unary(x);
    if (kind < 8) return binary(x, partner(x));
    if (kind < 13) return moved(x, axis_of(x));
    if (kind < 15) return reduced(x, some_axes(x));
    if (kind < 16) return indexed(x, axis_of(x));
    if (kind < 18) return product(x);
    if (kind < 20) return along_rows(x);
    Shape shape = x.shape();
    while (shape.size() < 4) shape.insert(shape.begin() + below(std::ssize(shape)), 1);
    shape.resize(4);
    shape[3] = -1;
    return layer_of_rank_4(reshape(x, shape));
  }

  Tensor unary(Tensor x) {
    switch (below(12)) {
      case 0: return -x;
      case 1: return abs(x);
      case 2: return relu(x);
      case 3: return exp(sin(x));
      case 4: return log1p(x * x);
      case 5: return rsqrt(x * x + 0.5);
      case 6: return cos(x);
      case 7: return tanh(x);
      case 8: return sigmoid(x) * 1;
      case 9: return silu(x);
      case 10: return gelu(x);
      default: return detach(x) * 0.75 + x;
    }
  }

  Tensor binary(Tensor x, Tensor y) {
    if (below(2) == 0) std::swap(x, y);
    switch (below(9)) {
      case 0:
      case 1: return x + y;
      case 2: return x - 0.5 * y;
      case 3:
      case 4: return x * y;
      case 5: return x / (1 + y * y);
      case 6: return maximum(x, y);
      case 7: return where(x > 0.25 || y < -0.5, x, -y);
      default: return x + (y > 0.125).as(DType::i32) * 2;
    }
  }

  Tensor moved(Tensor x, int axis) {
    const std::int64_t size = x.size(axis);
    const std::int64_t some = below(size);
    Shape shape = x.shape();
    switch (below(10)) {
      case 0:
      case 1: return permute(x, shuffled_axes(x));
      case 2: return flip(x, some_axes(x));
      case 3: return slice(x, axis, {some / 2, {}, 1 + below(3)});
      case 4: return roll(x, some, axis);
      case 5: return cat({x, slice(shaped(shape), axis, {some})}, axis);
      case 6: return pad(x, {{below(3), some % 3}}, 0.5);
      case 7:
        shape.insert(shape.begin() + axis, 1);
        x = reshape(x, shape);
        shape[axis] = 2 + below(3);
        return expand(x, shape);
      case 8:
        shape[axis] = std::gcd(size, some);
        shape.insert(shape.begin() + below(x.rank() + 1), -1);
        return reshape(x, shape);
      default:
        if (axis == 0) return x[some];
        shape.erase(shape.begin() + axis);
        shape[axis - 1] = -1;
        return reshape(x, shape);
    }
  }

  Tensor reduced(Tensor x, const std::vector<int>& axes) {
    const ReduceOptions options{.keepdims = below(3) > 0};
    switch (below(6)) {
      case 0: return tanh(sum(x, axes, options) * 0.125);
      case 1: return mean(x, axes, options);
      case 2: return max(x, axes, options);
      case 3: return logsumexp(x, axes, options);
      case 4: return x - mean(x * x, axes, {.keepdims = true});
      default: return x * min(x, axes, {.keepdims = true});
    }
  }

  Tensor indexed(Tensor x, int axis) {
    Shape picked = x.shape();
    picked[axis] = some_size();
    if (element_count(picked) > limit_) picked[axis] = 1;
    Shape varying = picked;
    for (int i = 0; i < x.rank(); ++i) varying[i] = i == axis || below(2) == 0 ? picked[i] : 1;
    Tensor at = indices(varying, x.size(axis));
    switch (below(6)) {
      case 0:
      case 1: return gather(x, at, axis, lenient);
      case 2: return scatter(x, at, shaped(picked), axis, lenient);
      case 3: return scatter_reduce(x, at, shaped(picked), axis, {.ignore_out_of_range = true});
      case 4:
        return scatter_reduce(
            x, at, shaped(picked), axis,
            {.reduction = ScatterOptions::Reduction::max, .ignore_out_of_range = true});
      default: return top_k(x, (x.size(axis) + 1) / 2, axis).values;
    }
  }

  Tensor product(Tensor x) {
    const std::int64_t depth = x.size(-1);
    const double scale = 1 / std::sqrt(depth);
    const std::int64_t width = std::min(some_size(), 1 + limit_ * depth / type_of(x).elements());
    if (depth * width > 2 * limit_) return x;
    if (x.rank() < 2 || below(2) == 0) {
      Tensor weight = leaf({width, depth}, scale);
      return linear(x, weight, below(2) == 0 ? leaf({width}) : Tensor());
    }
    Shape shape = x.shape();
    if (shape[x.rank() - 2] > 33 || below(2) == 0)
      shape[x.rank() - 2] = std::min<std::int64_t>(width, 9);
    return matmul(x, shaped(shape)) * scale;
  }

  Tensor along_rows(Tensor x) {
    const int axis = axis_of(x);
    switch (below(5)) {
      case 0: return softmax(x, axis);
      case 1: return log_softmax(x, axis);
      case 2: return layer_norm(x, shaped({x.size(-1)}), {}, {.epsilon = 0.1});
      case 3: return rms_norm(x, {}, {.epsilon = 0.1});
      default: break;
    }
    Tensor labels = indices({x.shape().begin(), x.shape().end() - 1}, x.size(-1));
    return cross_entropy(x, labels, labels >= 0 && labels < x.size(-1));
  }

  Tensor layer_of_rank_4(Tensor x) {
    const std::int64_t stride = 1 + below(2);
    const std::int64_t kind = below(5);
    if (kind == 0 && x.size(1) <= 70) {
      Tensor keys = shaped(x.shape());
      return attention(x, keys, shaped(x.shape()), {.causal = stride == 1});
    }
    if (kind == 1 && x.size(1) <= 70 && x.size(3) > 1) {
      return rope(x, {.dimensions = x.size(3) / 2 * 2, .interleaved = stride == 1});
    }
    if (kind == 2) return max_pool(x, 2, {.stride = stride, .padding = 1});
    if (kind == 3) return average_pool(x, 3, {.stride = stride, .padding = 1});
    Tensor weight = leaf({1 + below(5), x.size(1), 3, 2}, 0.5 / std::sqrt(x.size(1)));
    return convolution(x, weight, {}, {.stride = stride, .padding = 1});
  }

  /// Those of the weights that the outputs depend on.
  void append_gradients(std::vector<Tensor>& outputs) {
    std::vector<Tensor> seeds;
    seeds.reserve(outputs.size());
    for (const Tensor& output : outputs) {
      seeds.push_back(trace_.state(new_name(), output.shape(), {}, init::uniform(1)));
    }
    for (const Tensor& gradient : backpropagate(outputs, seeds, weights_)) {
      if (gradient.defined()) outputs.push_back(gradient);
    }
  }

  Trace& trace_;
  std::uint64_t seed_;
  std::uint64_t drawn_ = 0;
  std::int64_t limit_;  // on the elements of a tensor, roughly
  int leaves_ = 0;
  std::vector<Tensor> pool_, weights_, states_;
};

}  // namespace

std::vector<std::uint64_t> test_seeds(std::uint64_t count) {
  std::uint64_t first = 0;
  std::uint64_t end = count;
  if (const char* given = std::getenv("EINLOOM_TEST_SEEDS")) {
    const std::string text = given;
    const std::size_t colon = text.find(':');
    if (colon != std::string::npos) first = std::stoull(text);
    end = std::stoull(colon == std::string::npos ? text : text.substr(colon + 1));
  }
  std::vector<std::uint64_t> seeds(std::max(first, end) - first);
  std::iota(seeds.begin(), seeds.end(), first);
  return seeds;
}

Traced<Outputs> random_program(std::uint64_t seed) {
  return [seed](Trace& trace) { return Generator(trace, seed).run(); };
}

}  // namespace einloom::testing
