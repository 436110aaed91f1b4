// Shapes and types, with size arithmetic that cannot overflow.
#pragma once

#include <einloom/types.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>

namespace einloom {

inline constexpr int max_rank = 64;
inline constexpr std::int64_t max_elements = std::int64_t{1} << 40;

/// The product of `sizes`, or nothing if one is negative or those that are not zero multiply to
/// more than `max_elements`.
std::optional<std::int64_t> checked_product(std::span<const std::int64_t> sizes);

/// The product of `sizes`. Throws an `Error` where `checked_product` gives nothing.
std::int64_t element_count(std::span<const std::int64_t> sizes);

/// `wanted` with its -1, if it has one, worked out from `from`. Throws if the counts differ.
Shape resolve_reshape(const Shape& from, Shape wanted);

/// The distance in elements between neighbours along each axis of a row-major tensor.
Shape row_major_strides(const Shape& shape);

/// The coarsest shape that two shapes of as many elements both come from by joining neighbouring
/// axes, if there is one. It has no axes of size 1.
std::optional<Shape> common_refinement(const Shape& a, const Shape& b);

/// As "[32 768]".
std::string to_text(std::span<const std::int64_t> sizes);

struct Type {
  DType dtype = DType::f32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  std::int64_t elements() const { return element_count(shape); }
  std::size_t bytes() const;
  bool operator==(const Type&) const = default;
};

/// As "f32[32 768]".
std::string to_text(const Type& type);

constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return divide_up(a, b) * b; }

}  // namespace einloom
