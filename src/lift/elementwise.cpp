// Arithmetic, activations, gated activations and the optimizers' steps.
#include <algorithm>

#include "lift/rule.h"

namespace einloom::lift {
namespace {

Tensor second(const Operands& x) { return x.tiled(x[1], x[0].shape()); }

Tensor with_sign_of(Tensor x, Tensor magnitude) { return where(x < 0, -magnitude, magnitude); }

// Ties go away from 0. Not the floor of x + 1/2, a sum that f32 rounds up from just below a half.
Tensor nearest_whole(Tensor x) {
  Tensor whole = floor(abs(x));
  return with_sign_of(x, where(abs(x) - whole >= 0.5, whole + 1, whole));
}

// Crossed bounds give the lower one.
Tensor clamped(const Operands& x) { return clamp(x[0], x.real(0), std::max(x.real(0), x.real(1))); }

Tensor hard_sigmoid(Tensor x) { return clamp((x + 3) / 6, 0, 1); }

Tensor add_by_index(const Operands& x) {
  const Shape& shape = x[0].shape();
  x.require(x.indices(2).shape() == Shape{1, 1, shape[1], shape[2]}, "an index for each row");
  x.require(x[1].shape()[3] == shape[3], "rows of one length");
  Tensor table = reshape(x[1], {x[1].shape()[2], shape[3]});
  return x[0] + rows_by_id(x, [&](Tensor ids) {
           return take(table, reshape(ids, {1, shape[1], shape[2]}));
         });
}

Tensor xielu(const Operands& x) {
  Tensor above = x.real(2) * x[0] * x[0];
  Tensor below = x.real(1) * (expm1(minimum(x[0], x.real(4))) - x[0]);
  return where(x[0] > 0, above, below) + x.real(3) * x[0];
}

Tensor silu_back(const Operands& x) {
  Tensor gate = sigmoid(x.like_result(1));
  return x.like_result(0) * gate * (1 + x[1] * (1 - gate));
}

Tensor sigmoid_back(const Operands& x) {
  Tensor gate = sigmoid(x.like_result(1));
  return x.like_result(0) * gate * (1 - gate);
}

/// What a gated op activates and what it multiplies that by: two sources, or the halves of one.
struct Halves {
  explicit Halves(const Operands& x) {
    if (x.has(1)) {
      activated = x.like_result(0);
      linear = x.like_result(1);
      return;
    }
    const std::int64_t half = x[0].shape()[3] / 2;  // an odd last element is left out
    const std::vector<Tensor> halves = split(slice(x[0], 3, {0, 2 * half}), {half, half}, 3);
    const bool swapped = x.integer(1) != 0;
    activated = halves[swapped ? 1 : 0];
    linear = halves[swapped ? 0 : 1];
  }

  Tensor activated, linear;
};

template <Tensor (*activation)(Tensor, Here)>
Tensor gated(const Operands& x) {
  const Halves halves(x);
  return activation(halves.activated, Here::current()) * halves.linear;
}

Tensor limited_swiglu(const Operands& x) {
  const Halves halves(x);
  const double limit = x.real(3);
  return silu(minimum(halves.activated, limit)) * clamp(halves.linear, -limit, limit);
}

Tensor clamped_swiglu(const Operands& x) {
  const Halves halves(x);
  const double limit = x.real(3);
  Tensor capped = minimum(halves.activated, limit);
  return capped * sigmoid(x.real(2) * capped) * (clamp(halves.linear, -limit, limit) + 1);
}

/// An optimizer's settings, which ggml passes as a tensor.
std::vector<Tensor> settings(Tensor packed, std::int64_t count) {
  return split(reshape(packed, {count}), Shape(count, 1), 0);
}

struct AdamWStep {
  explicit AdamWStep(const Operands& x) {
    enum { rate, beta1, beta2, epsilon, decay, correction1, correction2, count };
    const std::vector<Tensor> s = settings(x[4], count);
    Tensor gradient = x.like_result(1);
    first = x.like_result(2) * s[beta1] + gradient * (1 - s[beta1]);
    second = x.like_result(3) * s[beta2] + gradient * gradient * (1 - s[beta2]);
    weight = x.like_result(0) * (1 - s[rate] * s[decay]) -
             s[rate] * first * s[correction1] / (sqrt(second * s[correction2]) + s[epsilon]);
  }

  Tensor first, second, weight;
};

Tensor sgd_step(const Operands& x) {
  enum { rate, decay, count };
  const std::vector<Tensor> s = settings(x[2], count);
  return x.like_result(0) * (1 - s[rate] * s[decay]) - s[rate] * x.like_result(1);
}

constexpr Rule elementwise_table[] = {
    {"ADD", [](const Operands& x) { return x[0] + second(x); }},
    {"ADD1", [](const Operands& x) { return x[0] + reshape(x[1], {}); }},
    {"ADD_ID", add_by_index},
    {"SUB", [](const Operands& x) { return x[0] - second(x); }},
    {"MUL", [](const Operands& x) { return x[0] * second(x); }},
    {"DIV", [](const Operands& x) { return x[0] / second(x); }},
    {"SCALE", [](const Operands& x) { return x[0] * x.real(0) + x.real(1); }},
    {"SQR", [](const Operands& x) { return x[0] * x[0]; }},
    {"SQRT", [](const Operands& x) { return sqrt(x[0]); }},
    {"LOG", [](const Operands& x) { return log(x[0]); }},
    {"SIN", [](const Operands& x) { return sin(x[0]); }},
    {"COS", [](const Operands& x) { return cos(x[0]); }},
    {"CLAMP", clamped},
    {"LEAKY_RELU", [](const Operands& x) { return leaky_relu(x[0], x.real(0)); }},

    {"ABS", [](const Operands& x) { return abs(x[0]); }},
    {"SGN", [](const Operands& x) { return with_sign_of(x[0], (abs(x[0]) > 0).as(DType::f32)); }},
    {"NEG", [](const Operands& x) { return -x[0]; }},
    {"STEP", [](const Operands& x) { return x[0] > 0; }},
    {"TANH", [](const Operands& x) { return tanh(x[0]); }},
    {"ELU", [](const Operands& x) { return elu(x[0]); }},
    {"RELU", [](const Operands& x) { return relu(x[0]); }},
    {"SIGMOID", [](const Operands& x) { return sigmoid(x[0]); }},
    {"GELU", [](const Operands& x) { return gelu_tanh(x[0]); }},
    {"GELU_ERF", [](const Operands& x) { return gelu(x[0]); }},
    {"GELU_QUICK", [](const Operands& x) { return gelu_quick(x[0]); }},
    {"SILU", [](const Operands& x) { return silu(x[0]); }},
    {"HARDSWISH", [](const Operands& x) { return x[0] * hard_sigmoid(x[0]); }},
    {"HARDSIGMOID", [](const Operands& x) { return hard_sigmoid(x[0]); }},
    {"EXP", [](const Operands& x) { return exp(x[0]); }},
    {"EXPM1", [](const Operands& x) { return expm1(x[0]); }},
    {"SOFTPLUS", [](const Operands& x) { return softplus(x[0]); }},
    {"XIELU", xielu},
    {"FLOOR", [](const Operands& x) { return floor(x[0]); }},
    {"CEIL", [](const Operands& x) { return ceil(x[0]); }},
    {"ROUND", [](const Operands& x) { return nearest_whole(x[0]); }},
    {"TRUNC", [](const Operands& x) { return with_sign_of(x[0], floor(abs(x[0]))); }},

    {"REGLU", gated<relu>},
    {"GEGLU", gated<gelu_tanh>},
    {"GEGLU_ERF", gated<gelu>},
    {"GEGLU_QUICK", gated<gelu_quick>},
    {"SWIGLU", gated<silu>},
    {"SWIGLU_OAI", clamped_swiglu},
    {"SWIGLU_CLAMP", limited_swiglu},

    {"SILU_BACK", silu_back},
    {"SIGMOID_BACK", sigmoid_back},
    {"OPT_STEP_ADAMW", [](const Operands& x) { return AdamWStep(x).weight; }},
    {"OPT_STEP_SGD", sgd_step},
};

}  // namespace

std::span<const Rule> elementwise_rules() { return elementwise_table; }

std::array<Tensor, 2> adamw_moments(Builder& builder, const Node& node,
                                    std::span<const Tensor> sources) {
  const AdamWStep step(Operands(builder, node, sources));
  return {step.first, step.second};
}

}  // namespace einloom::lift
