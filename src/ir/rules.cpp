#include "ir/rules.h"

#include <algorithm>
#include <limits>

#include "base/array.h"

namespace einloom::ir {
namespace {

bool is_number(const Type& type) { return type.dtype == DType::f32 || type.dtype == DType::i32; }

Shape leading(const Shape& shape, int count) { return {shape.begin(), shape.begin() + count}; }
Shape trailing(const Shape& shape, int from) { return {shape.begin() + from, shape.end()}; }

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// One application of a rule: each member function is the rule of a family.
class Rule {
 public:
  Rule(std::span<const Type* const> inputs, const Attributes& attributes)
      : inputs_(inputs), attributes_(attributes) {}

  std::vector<Type> apply(Op op) const {
    switch (op) {
      case Op::input: return {get<InputSlot>().type};
      case Op::literal: return {get<Literal>().type};
      case Op::constant: return {type_of(*get<Constant>().array)};
      case Op::iota: return {iota()};
      case Op::random: return {random()};
      case Op::scalar: return {elementwise()};
      case Op::cast: return {{get<DType>(), in(0).shape}};
      case Op::detach:
      case Op::checked_index:
      case Op::barrier: return {in(0)};
      case Op::known_gradient: return {known_gradient()};
      case Op::custom_gradient: return {custom_gradient()};
      case Op::dequantize: return {{DType::f32, get<Quantized>().shape}};
      case Op::reshape: return {reshape()};
      case Op::expand: return {expand()};
      case Op::permute: return {permute()};
      case Op::flip: return {flip()};
      case Op::slice: return {slice()};
      case Op::pad: return {pad()};
      case Op::concat: return {concat()};
      case Op::gather: return {gather()};
      case Op::scatter: return {scatter()};
      case Op::reduce: return {reduce()};
      case Op::matmul: return {matmul()};
      case Op::argsort: return {{DType::i32, number_rows().shape}};
      case Op::softmax:
      case Op::log_softmax:
      case Op::layer_norm:
      case Op::rms_norm: return {float_rows()};
      case Op::logsumexp: return {one_per_row(DType::f32, float_rows())};
      case Op::argmax: return {argmax()};
      case Op::cumsum: return {number_rows()};
      case Op::cross_entropy: return {cross_entropy()};
      case Op::rope: return {rope()};
      case Op::short_convolution: return {short_convolution()};
      case Op::attention: return attention(0);
      case Op::attention_gradient: return attention_gradient();
      case Op::expert_matmul: return {expert_matmul()};
      case Op::expert_weight_gradient: return {expert_weight_gradient()};
      case Op::recurrence: return recurrence(0);
      case Op::recurrence_gradient: return recurrence_gradient();
      case Op::interpolate: return {interpolate()};
      case Op::convolution: return {convolution()};
      case Op::transposed_convolution: return {transposed_convolution()};
      case Op::convolution_weight_gradient: return {convolution_weight_gradient()};
      case Op::max_pool:
      case Op::average_pool: return {image(window_input(0).shape[1], get<Window>().output())};
      case Op::max_pool_gradient: return {max_pool_gradient()};
      case Op::average_pool_gradient: break;
    }
    return {image(window_output(0).shape[1], get<Window>().input)};
  }

  void require(bool holds, std::string_view rule) const {
    if (holds) return;
    std::string message = std::string(rule) + "\n  inputs:";
    for (const Type* input : inputs_) message += " " + to_text(*input) + ",";
    message.pop_back();
    throw RuleViolation(inputs_.empty() ? std::string(rule) : message);
  }

 private:
  template <class T>
  const T& get() const {
    return std::get<T>(attributes_);
  }

  const Type& in(std::size_t index) const {
    require(index < inputs_.size(), "an input is missing");
    return *inputs_[index];
  }

  const Type& floats(std::size_t index, int rank) const {
    require(in(index).dtype == DType::f32 && in(index).rank() == rank, "wrong type or rank");
    return in(index);
  }

  void require_countable(std::int64_t positions) const {
    require(positions <= std::numeric_limits<std::int32_t>::max(),
            "positions are i32, so an axis or image of 2^31 elements or more is past the limit");
  }

  Type known_gradient() const {
    for (std::size_t x = 1; x < inputs_.size(); x += 2) {
      require(in(x) == in(x + 1) && in(x).rank() >= in(0).rank() &&
                  leading(in(x).shape, in(0).rank()) == in(0).shape,
              "each x needs a gradient of its type, and the result's axes first");
    }
    return in(0);
  }

  Type custom_gradient() const {
    require(in(1) == Type{DType::f32, in(0).shape}, "needs a stand-in for the gradient");
    for (std::size_t x = 2; x < inputs_.size(); x += 2)
      require(in(x + 1) == Type{DType::f32, in(x).shape}, "each x needs a gradient of its shape");
    return in(0);
  }

  Type iota() const {
    require_countable(get<Type>().elements());
    return get<Type>();
  }

  Type random() const {
    require(in(0) == Type{DType::i32, {2}}, "the key must be i32[2]");
    return {DType::f32, get<RandomStream>().shape};
  }

  Type elementwise() const {
    const ScalarInfo& scalar = info(get<Scalar>());
    require(inputs_.size() == scalar.arity, "wrong number of operands");
    const Type& last = *inputs_.back();
    const bool is_choice = scalar.signature == Signature::choice;
    for (const Type* input : inputs_.subspan(is_choice)) require(*input == last, "types differ");
    switch (scalar.signature) {
      case Signature::float_to_same: require(last.dtype == DType::f32, "needs f32"); break;
      case Signature::bool_to_bool: require(last.dtype == DType::boolean, "needs bool"); break;
      case Signature::number_to_same:
      case Signature::number_to_bool: require(is_number(last), "needs f32 or i32"); break;
      case Signature::choice:
        require(in(0) == Type{DType::boolean, last.shape}, "the condition must be bool");
        require(is_number(last) || last.dtype == DType::boolean, "needs f32, i32 or bool");
    }
    return scalar.signature == Signature::number_to_bool ? Type{DType::boolean, last.shape} : last;
  }

  Type reshape() const {
    const auto& result = get<Type>();
    require(result.dtype == in(0).dtype && checked_product(result.shape) == in(0).elements(),
            "the element count must not change");
    return result;
  }

  Type expand() const {
    const auto& result = get<Type>();
    require(result.dtype == in(0).dtype && result.rank() == in(0).rank(),
            "the rank must not change");
    for (int axis = 0; axis < result.rank(); ++axis) {
      const std::int64_t size = in(0).shape[axis];
      require(size == 1 || size == result.shape[axis], "only axes of size 1 can grow");
    }
    return result;
  }

  void require_distinct_axes(const std::vector<int>& axes) const {
    for (int axis : axes) {
      require(axis >= 0 && axis < in(0).rank(), "an axis is out of range");
      require(std::ranges::count(axes, axis) == 1, "an axis is named twice");
    }
  }

  Type permute() const {
    const std::vector<int>& axes = get<AxisList>().axes;
    require_distinct_axes(axes);
    require(axes.size() == in(0).rank(), "every axis must be named");
    Type result{in(0).dtype, {}};
    for (int axis : axes) result.shape.push_back(in(0).shape[axis]);
    return result;
  }

  Type flip() const {
    require_distinct_axes(get<AxisList>().axes);
    return in(0);
  }

  void require_inside(const Lattice& lattice, const Shape& shape) const {
    require(lattice.count.size() == shape.size(), "the rank must not change");
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::int64_t last =
          lattice.start[axis] + (lattice.count[axis] - 1) * lattice.step[axis];
      require(lattice.start[axis] >= 0 && lattice.step[axis] > 0 &&
                  (lattice.count[axis] == 0 || last < shape[axis]),
              "positions are out of range");
    }
  }

  Type slice() const {
    require_inside(get<Lattice>(), in(0).shape);
    return {in(0).dtype, get<Lattice>().count};
  }

  Type pad() const {
    const auto& padding = get<Padding>();
    require(padding.lattice.count == in(0).shape, "the lattice must hold the input");
    require_inside(padding.lattice, padding.shape);
    return {in(0).dtype, padding.shape};
  }

  Type concat() const {
    require_distinct_axes(get<AxisList>().axes);
    const int axis = get<AxisList>().axes.at(0);
    Type result = in(0);
    std::int64_t total = 0;
    for (const Type* piece : inputs_) {
      require(piece->rank() == result.rank(), "the pieces must have the same rank");
      result.shape[axis] = piece->shape[axis];
      require(*piece == result, "the pieces must agree on every other axis");
      total += piece->shape[axis];
    }
    result.shape[axis] = total;
    return result;
  }

  Type gather() const {
    require(in(0).rank() == 3 && in(1).rank() == 2 && in(0).shape[0] == in(1).shape[0] &&
                in(1).dtype == DType::i32,
            "needs x[b n c] and indices i32[b m]");
    return {in(0).dtype, {in(0).shape[0], in(1).shape[1], in(0).shape[2]}};
  }

  Type scatter() const {
    require(in(2) == gather(), "needs updates[b m c]");
    require(get<Combine>() == Combine::replace || is_number(in(0)), "needs f32 or i32");
    return in(0);
  }

  Type reduce() const {
    const auto& reduction = get<Reduction>();
    require_distinct_axes(reduction.axes);
    require(std::ranges::is_sorted(reduction.axes), "the axes must ascend");
    require(is_number(in(0)) && reduction.combine != Combine::replace, "needs f32 or i32");
    Type result = in(0);
    for (int axis : reduction.axes) result.shape[axis] = 1;
    return result;
  }

  Type matmul() const {
    const int rank = std::max(in(0).rank(), 2);
    const Shape& a = floats(0, rank).shape;
    const Shape& b = floats(1, rank).shape;
    require(leading(a, rank - 2) == leading(b, rank - 2), "the batch axes must agree");
    require(a.back() == b.back(), "the last axes must have the same size");
    return {DType::f32, joined(leading(a, rank - 1), {b[rank - 2]})};
  }

  const Type& number_rows() const {
    require(is_number(in(0)) && in(0).rank() > 0, "needs rows of f32 or i32");
    require_countable(in(0).shape.back());
    return in(0);
  }

  const Type& float_rows() const { return floats(0, std::max(in(0).rank(), 1)); }

  static Type one_per_row(DType dtype, const Type& rows) {
    return {dtype, joined(leading(rows.shape, rows.rank() - 1), {1})};
  }

  Type argmax() const {
    require(number_rows().shape.back() > 0, "an empty axis has no extreme");
    return one_per_row(DType::i32, in(0));
  }

  Type cross_entropy() const {
    require(in(1) == one_per_row(DType::i32, float_rows()), "needs one label for each row");
    require_countable(in(0).shape.back());
    return one_per_row(DType::f32, in(0));
  }

  Type rope() const {
    const Shape& x = floats(0, 4).shape;
    const std::int64_t rotated = get<Rope>().dimensions;
    require(in(1) == Type{DType::i32, {1, x[1]}} || in(1) == Type{DType::i32, {x[0], x[1]}},
            "x is [b t h d], so the positions must be i32 [t] or [b t]");
    require(rotated % 2 == 0 && rotated > 0 && rotated <= x[3],
            "the rotated channels must be even in number, and no more than a head has");
    const auto divisors = std::ssize(get<Rope>().divisors);
    require(divisors == 0 || divisors == rotated / 2,
            "there must be one divisor, or one for each pair of rotated channels");
    return in(0);
  }

  Type short_convolution() const {
    const Shape& x = floats(0, 3).shape;
    const Shape& w = floats(1, 3).shape;
    const std::int64_t tokens = x[1] - w[1] + 1;
    require(x[0] == w[0] && x[2] == w[2] && w[1] > 0 && tokens >= 0,
            "needs x[b t+k-1 c] and a kernel [b k c]");
    require(inputs_.size() == 2 || in(2) == Type{DType::boolean, {x[0], tokens, w[1]}},
            "needs a bool for each token and tap");
    return {DType::f32, {x[0], tokens, x[2]}};
  }

  std::vector<Type> attention(std::size_t first) const {
    const Shape& q = floats(first, 4).shape;
    const Shape& k = floats(first + 1, 4).shape;
    const Shape& v = floats(first + 2, 4).shape;
    require(q[0] == k[0] && q[3] == k[3] && leading(k, 3) == leading(v, 3),
            "needs queries [b t h d], keys [b s g d] and values [b s g e]");
    require(k[2] > 0 && q[2] % k[2] == 0, "the query heads must be a multiple of the key heads");
    require(in(first + 3) == Type{DType::i32, {}}, "the offset must be one i32");
    const Attention::Slots slots = get<Attention>().slots(inputs_.size() - first);
    const auto has_one_for_each = [&](int slot, DType dtype, std::int64_t count) {
      return slot == 0 || in(first + slot) == Type{dtype, {1, count}} ||
             in(first + slot) == Type{dtype, {q[0], count}};
    };
    require(has_one_for_each(slots.first_keys, DType::i32, q[1]),
            "the first keys must be i32 [t] or [b t]");
    require(has_one_for_each(slots.sinks, DType::f32, q[2]) &&
                has_one_for_each(slots.slopes, DType::f32, q[2]),
            "sinks and slopes must have one number for each query head");
    if (slots.bias != 0) {
      const Shape& bias = floats(first + 4, 4).shape;
      const Shape scores = {q[0], q[2], q[1], k[1]};
      for (int axis = 0; axis < 4; ++axis) {
        require(bias[axis] == scores[axis] || (bias[axis] == 1 && axis < 3),
                "the mask must broadcast to the scores, [b h t s]");
      }
    }
    return {{DType::f32, {q[0], q[1], q[2], v[3]}}, {DType::f32, {q[0], q[2], q[1]}}};
  }

  std::vector<Type> attention_gradient() const {
    require(attention(3) == std::vector{in(0), in(1)} && in(2) == in(0), "not attention's results");
    return {in(3), in(4), in(5)};
  }

  /// The width of the rows in an input that has one for each index, or one for each token.
  std::int64_t routed_width(std::size_t index) const {
    const Shape& rows = floats(index, 3).shape;
    require(in(2).dtype == DType::i32 && in(2).rank() == 2 && rows[0] == in(2).shape[0] &&
                (rows[1] == 1 || rows[1] == in(2).shape[1]),
            "needs indices i32[t u], and rows [t u k] or [t 1 k]");
    require(get<Experts>().count > 0, "needs at least one expert");
    require_countable(2 * in(2).elements() + get<Experts>().count);
    return rows[2];
  }

  Type expert_matmul() const {
    const Shape& w = floats(1, 3).shape;
    require(routed_width(0) == w[2] && w[0] == get<Experts>().count, "needs a weight [e n k]");
    return {DType::f32, {in(2).shape[0], get<Experts>().sums ? 1 : in(2).shape[1], w[1]}};
  }

  Type expert_weight_gradient() const {
    return {DType::f32, {get<Experts>().count, routed_width(1), routed_width(0)}};
  }

  std::vector<Type> recurrence(std::size_t first) const {
    using Slots = Recurrence::Slots;
    const Slots slots = get<Recurrence>().slots();
    const Shape& k = floats(first + Slots::key, 4).shape;
    const Shape& v = floats(first + Slots::value, 4).shape;
    const auto is = [&](int slot, const Shape& shape) {
      return in(first + slot) == Type{DType::f32, shape};
    };
    require(is(Slots::query, k) && leading(k, 2) == leading(v, 2),
            "needs queries and keys [b t g k], and values [b t h v]");
    require(k[2] > 0 && v[2] % k[2] == 0, "the value heads must be a multiple of the key heads");
    const Shape per_channel = {v[0], v[1], v[2], k[3]};
    require(is(Slots::decay, {v[0], v[1], v[2], 1}) ||
                (slots.rates == 0 && is(Slots::decay, per_channel)),
            "needs a decay [b t h k] or [b t h 1], and with rates the latter");
    require(is(Slots::state, {v[0], v[2], v[3], k[3]}), "needs a state [b h v k]");
    require(slots.probe == 0 || (is(slots.probe, per_channel) && is(slots.erase, per_channel)),
            "needs a probe and an erase [b t h k]");
    require(slots.rates == 0 || is(slots.rates, {v[0], 1, v[2], k[3]}), "needs rates [b 1 h k]");
    require(in(first + slots.starts) == Type{DType::boolean, {v[0], v[1], 1, 1}},
            "needs starts bool[b t 1 1]");
    return {in(first + Slots::value), in(first + Slots::state)};
  }

  std::vector<Type> recurrence_gradient() const {
    require(recurrence(2) == std::vector{in(0), in(1)}, "not the recurrence's results");
    std::vector<Type> gradients;
    for (const Type* input : inputs_.subspan(2, get<Recurrence>().slots().starts))
      gradients.push_back(*input);
    return gradients;
  }

  const Type& spatial(std::size_t index, const Shape& sizes) const {
    const Type& type = floats(index, static_cast<int>(sizes.size()) + 2);
    require(trailing(type.shape, 2) == sizes, "the spatial axes do not match the window");
    require_countable(checked_product(get<Window>().input).value_or(max_elements));
    return type;
  }
  const Type& window_input(std::size_t index) const { return spatial(index, get<Window>().input); }
  const Type& window_output(std::size_t index) const {
    return spatial(index, get<Window>().output());
  }

  const Shape& kernel() const {
    const Shape& weight = spatial(1, get<Window>().kernel).shape;
    require(weight[0] % get<Window>().groups == 0,
            "the weight's first axis must be a multiple of the groups");
    return weight;
  }

  Type image(std::int64_t channels, const Shape& sizes) const {
    return {DType::f32, joined({in(0).shape[0], channels}, sizes)};
  }

  Type interpolate() const {
    const Shape& size = get<Resampling>().size;
    return image(floats(0, static_cast<int>(size.size()) + 2).shape[1], size);
  }

  Type convolution() const {
    require(window_input(0).shape[1] == kernel()[1] * get<Window>().groups,
            "x is [b c spatial...], so the weight must be [out c/groups kernel...]");
    return image(kernel()[0], get<Window>().output());
  }

  Type transposed_convolution() const {
    require(window_output(0).shape[1] == kernel()[0],
            "x is [b c spatial...], so the weight must be [c out/groups kernel...]");
    return image(kernel()[1] * get<Window>().groups, get<Window>().input);
  }

  Type convolution_weight_gradient() const {
    const Shape& x = window_input(0).shape;
    const Shape& y = window_output(1).shape;
    const auto& window = get<Window>();
    require(x[0] == y[0] && x[1] % window.groups == 0 && y[1] % window.groups == 0,
            "the batch or the groups do not match");
    return {DType::f32, joined({y[1], x[1] / window.groups}, window.kernel)};
  }

  Type max_pool_gradient() const {
    require(leading(window_input(0).shape, 2) == leading(window_output(1).shape, 2),
            "the batch or the channels do not match");
    return in(0);
  }

  std::span<const Type* const> inputs_;
  const Attributes& attributes_;
};

}  // namespace

std::vector<Type> result_types(Op op, std::span<const Type* const> inputs,
                               const Attributes& attributes) {
  const Rule rule(inputs, attributes);
  std::vector<Type> results = rule.apply(op);
  for (const Type& result : results) {
    rule.require(result.rank() <= max_rank, "the result is past the limit of 64 axes");
    rule.require(checked_product(result.shape).has_value(),
                 "the result has a negative size, or is past the limit of 2^40 elements");
  }
  return results;
}

}  // namespace einloom::ir
