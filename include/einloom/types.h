// The small value types that every other header uses.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <source_location>
#include <vector>

// libeinloom.so exports what the headers declare between their two pragmas, and these stay hidden.
// NOLINTBEGIN(bugprone-forward-declaration-namespace)
namespace einloom::detail {
struct Access;
class Builder;
class Examples;
class Stepper;
class Store;
class Target;

template <class Number>
concept NoFraction =
    !std::floating_point<Number> && std::is_convertible_v<const Number&, std::int64_t>;
}  // namespace einloom::detail
// NOLINTEND(bugprone-forward-declaration-namespace)

#pragma GCC visibility push(default)
namespace einloom {

/// The size of each axis, outermost first. Elements lie in row-major order.
using Shape = std::vector<std::int64_t>;

/// An axis, a size, a count or a position. A floating-point number does not convert to it.
class WholeNumber {
 public:
  /// 0, or an integer of any type.
  constexpr WholeNumber() = default;
  template <detail::NoFraction Number>
  constexpr WholeNumber(const Number& number) : number_(number) {}

  /// The number.
  constexpr operator std::int64_t() const { return number_; }

 private:
  std::int64_t number_ = 0;
};

/// A `WholeNumber` that may be left out.
struct OptionalWholeNumber : std::optional<std::int64_t> {
  /// No number, or an integer of any type.
  constexpr OptionalWholeNumber() = default;
  constexpr OptionalWholeNumber(std::nullopt_t /*none*/) {}
  template <detail::NoFraction Number>
  constexpr OptionalWholeNumber(const Number& number) : optional(std::in_place, number) {}
  template <detail::NoFraction Number>
  constexpr OptionalWholeNumber(const std::optional<Number>& number) : optional(number) {}
};

/// The type of an element. `u8` and `i64` are for data read from files: a traced function sees
/// them as `i32`. docs/precision.md has the rules of promotion.
enum class DType : std::uint8_t { f32, f16, bf16, i32, boolean, u8, i64 };

/// The caller's file, line and function. Leave parameters of this type at their default.
using Here = std::source_location;

}  // namespace einloom
#pragma GCC visibility pop
