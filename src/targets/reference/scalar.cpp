#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/dtype.h"
#include "targets/reference/evaluate.h"

namespace einloom::reference {
namespace {

using ir::Scalar;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// `x * gate`, where a closed gate wins even against -infinity.
double gated(double x, double gate) { return gate == 0 ? 0 : x * gate; }

double floored_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

bool has_jumps(Scalar scalar) { return ir::info(scalar).jumps != ir::Jumps::never; }

[[gnu::always_inline]] inline double on_reals(Scalar scalar, double a, double b, double c) {
  using namespace std::numbers;
  switch (scalar) {
    case Scalar::negate: return -a;
    case Scalar::abs: return std::abs(a);
    case Scalar::relu: return a < 0 ? 0 : a;
    case Scalar::floor: return std::floor(a);
    case Scalar::exp: return std::exp(a);
    case Scalar::expm1: return std::expm1(a);
    case Scalar::log: return std::log(a);
    case Scalar::log1p: return std::log1p(a);
    case Scalar::sqrt: return std::sqrt(a);
    case Scalar::rsqrt: return 1 / std::sqrt(a);
    case Scalar::sin: return std::sin(a);
    case Scalar::cos: return std::cos(a);
    case Scalar::tanh: return std::tanh(a);
    case Scalar::erf: return std::erf(a);
    case Scalar::sigmoid: return sigmoid(a);
    case Scalar::silu: return gated(a, sigmoid(a));
    case Scalar::gelu_erf: return gated(a, std::erfc(-a / sqrt2) / 2);
    case Scalar::gelu_tanh:
      // (1 + tanh u) / 2, in the form that does not cancel for negative u.
      return gated(a, sigmoid(2 * std::sqrt(2 / pi) * (a + 0.044715 * a * a * a)));
    case Scalar::add: return a + b;
    case Scalar::subtract: return a - b;
    case Scalar::multiply: return a * b;
    case Scalar::floor_divide: return std::floor(a / b);
    case Scalar::maximum: return std::isnan(a) || a > b ? a : b;
    case Scalar::minimum: return std::isnan(a) || a < b ? a : b;
    case Scalar::divide: return a / b;
    case Scalar::remainder: return floored_remainder(a, b);
    case Scalar::power: return std::pow(a, b);
    case Scalar::atan2: return std::atan2(a, b);
    case Scalar::less: return a < b;
    case Scalar::less_equal: return a <= b;
    case Scalar::equal: return a == b;
    case Scalar::not_equal: return a != b;
    case Scalar::logical_and: return a != 0 && b != 0;
    case Scalar::logical_or: return a != 0 || b != 0;
    case Scalar::logical_not: return a == 0;
    case Scalar::select: break;
  }
  return a != 0 ? b : c;
}

double on_reals(Scalar scalar, std::span<const double> x) {
  return on_reals(scalar, x[0], x[x.size() > 1 ? 1 : 0], x.back());
}

/// A loop for each function, so that none chooses its function again for each element.
template <Scalar scalar>
void on_each_real(const double* a, const double* b, const double* c, std::span<double> result) {
  for (std::size_t i = 0; i < result.size(); ++i) result[i] = on_reals(scalar, a[i], b[i], c[i]);
}

template <int... scalar>
constexpr auto loops_of(std::integer_sequence<int, scalar...> /*scalars*/) {
  return std::array{on_each_real<static_cast<Scalar>(scalar)>...};
}

constexpr auto real_loops =
    loops_of(std::make_integer_sequence<int, static_cast<int>(Scalar::select) + 1>());

}  // namespace

double evaluate_scalar(Scalar scalar, DType operand_type, std::span<const double> x) {
  if (operand_type == DType::f32 && has_jumps(scalar)) {
    return on_reals(scalar, std::array{convert(x[0], DType::f32), convert(x.back(), DType::f32)});
  }
  if (operand_type != DType::i32) return on_reals(scalar, x);
  if (scalar == Scalar::floor_divide && x[1] == 0) return 0;
  // A product of two i32 has more digits than a double.
  const std::int64_t exact = scalar == Scalar::multiply
                                 ? static_cast<std::int64_t>(x[0]) * static_cast<std::int64_t>(x[1])
                                 : static_cast<std::int64_t>(on_reals(scalar, x));
  return static_cast<std::int32_t>(exact);  // wraps
}

Values evaluate_scalars(Scalar scalar, DType operand_type,
                        std::span<const Values* const> operands) {
  Values result(operands[0]->size());
  if (operand_type != DType::i32 && !has_jumps(scalar)) {
    real_loops.at(static_cast<std::size_t>(scalar))(operands[0]->data(),
                                                    operands[operands.size() > 1 ? 1 : 0]->data(),
                                                    operands.back()->data(), result);
    return result;
  }
  Values x(operands.size());
  for (std::size_t i = 0; i < result.size(); ++i) {
    for (std::size_t j = 0; j < x.size(); ++j) x[j] = (*operands[j])[i];
    result[i] = evaluate_scalar(scalar, operand_type, x);
  }
  return result;
}

}  // namespace einloom::reference
