// Reductions, norms, rankings and the cross-entropy, with their backward ops.
#include "lift/rule.h"

namespace einloom::lift {
namespace {

Tensor row_sum(Tensor x) { return sum(x, 3, {.keepdims = true}); }
Tensor row_mean(Tensor x) { return mean(x, 3, {.keepdims = true}); }
Tensor total(Tensor x) { return sum(x, all_axes, {.keepdims = true}); }

double row_count(const Tensor& x) {
  return static_cast<double>(x.shape()[0] * x.shape()[1] * x.shape()[2]);
}

Tensor count_equal(const Operands& x) {
  x.require(x[0].shape() == x[1].shape(), "sources of one shape");
  return total((x[0] == x[1]).as(DType::i32));
}

// The inner `where` keeps the root's infinite slope at 0 out of the gradient.
Tensor unit_rows(const Operands& x) {
  Tensor squares = row_sum(x[0] * x[0]);
  Tensor length = where(squares == 0, 0, sqrt(where(squares == 0, 1, squares)));
  return x[0] / maximum(length, x.real(0));
}

// Groups have the rounded-up share of the channels, so the last ones may be smaller or empty.
Tensor normalized_groups(const Operands& x) {
  x.require(x.integer(0) > 0, "at least one group");
  const Shape& shape = x.like_result(0).shape();
  const std::int64_t width = divide_up(shape[1], x.integer(0));
  x.require(width > 0, "at least one channel");
  const auto normalized = [&](Tensor channels, std::int64_t groups) {
    Tensor rows = reshape(channels, {shape[0], groups, -1});
    return reshape(layer_norm(rows, {}, {}, {x.real(1)}), channels.shape());
  };
  const std::int64_t rest = shape[1] % width;
  if (rest == 0) return normalized(x[0], shape[1] / width);
  const std::vector<Tensor> parts = split(x[0], {shape[1] - rest, rest}, 1);
  return cat({normalized(parts[0], shape[1] / width), normalized(parts[1], 1)}, 1);
}

Tensor rms_norm_back(const Operands& x) {
  Tensor gradient = x.like_result(0);
  Tensor input = x.like_result(1);
  Tensor power = row_mean(input * input) + x.real(0);
  return (gradient - input * (row_mean(input * gradient) / power)) * rsqrt(power);
}

Tensor softmax_back(const Operands& x) {
  x.require(x.real(1) == 0, "no ALiBi bias");
  return (x.like_result(0) - row_sum(x[0] * x.like_result(1))) * x[1] * x.real(0);
}

Tensor soft_label_loss(const Operands& x) {
  x.require(x[0].shape() == x[1].shape(), "sources of one shape");
  return total(log_softmax(x[0]) * x[1]) / -row_count(x[0]);
}

Tensor soft_label_loss_back(const Operands& x) {
  return (softmax(x.like_result(1)) - x.like_result(2)) * (reshape(x[0], {}) / row_count(x[1]));
}

constexpr Rule row_table[] = {
    {"SUM", [](const Operands& x) { return total(x[0]); }},
    {"SUM_ROWS", [](const Operands& x) { return row_sum(x[0]); }},
    {"MEAN", [](const Operands& x) { return row_mean(x[0]); }},
    {"CUMSUM", [](const Operands& x) { return cumsum(x[0], 3); }},
    {"COUNT_EQUAL", count_equal},
    {"ARGMAX",
     [](const Operands& x) { return reshape(argmax(x[0], 3), {1, 1, 1, x[0].shape()[2]}); }},
    {"ARGSORT",
     [](const Operands& x) { return sort(x[0], 3, {.descending = x.integer(0) != 0}).indices; }},
    {"TOP_K", [](const Operands& x) { return top_k(x[0], x.shape()[3]).indices; }},

    {"NORM", [](const Operands& x) { return layer_norm(x[0], {}, {}, {x.real(0)}); }},
    {"RMS_NORM", [](const Operands& x) { return rms_norm(x[0], {}, {x.real(0)}); }},
    {"L2_NORM", unit_rows},
    {"GROUP_NORM", normalized_groups},
    {"RMS_NORM_BACK", rms_norm_back},
    {"SOFT_MAX_BACK", softmax_back},
    {"CROSS_ENTROPY_LOSS", soft_label_loss},
    {"CROSS_ENTROPY_LOSS_BACK", soft_label_loss_back},
};

}  // namespace

std::span<const Rule> row_rules() { return row_table; }

}  // namespace einloom::lift
