// How a weight gets its first values.
#pragma once

#pragma GCC visibility push(default)
namespace einloom {

/// A distribution of first values. The values depend only on the seed and the weight's name.
/// Fans follow the layout `[out, in, kernel...]`: a vector's fan-in is its length.
struct Init {
  /// The family of the distribution.
  enum class Kind { constant, uniform, normal, he, glorot };

  /// Which family this one is of.
  Kind kind = Kind::constant;
  /// The value, the bound, the standard deviation, or a gain on `he` and `glorot`.
  double scale = 0;
};

namespace init {

/// Every element is `value`.
constexpr Init constant(double value) { return {Init::Kind::constant, value}; }
/// Uniform between `-bound` and `bound`.
constexpr Init uniform(double bound) { return {Init::Kind::uniform, bound}; }
/// Normal around 0.
constexpr Init normal(double deviation) { return {Init::Kind::normal, deviation}; }

/// All 0.
inline constexpr Init zeros = constant(0);
/// All 1.
inline constexpr Init ones = constant(1);
/// Normal with variance 2 / fan-in, for layers followed by ReLU or GELU.
inline constexpr Init he = {Init::Kind::he, 1};
/// Uniform with variance 2 / (fan-in + fan-out).
inline constexpr Init glorot = {Init::Kind::glorot, 1};

}  // namespace init
}  // namespace einloom
#pragma GCC visibility pop
