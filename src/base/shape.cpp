#include "base/shape.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"

namespace einloom {

std::optional<std::int64_t> checked_product(std::span<const std::int64_t> sizes) {
  std::int64_t product = 1;
  bool empty = false;
  for (std::int64_t size : sizes) {
    if (size == 0) {
      empty = true;
    } else if (size < 0 || __builtin_mul_overflow(product, size, &product) ||
               product > max_elements) {
      return std::nullopt;
    }
  }
  return empty ? 0 : product;
}

std::int64_t element_count(std::span<const std::int64_t> sizes) {
  if (sizes.size() > max_rank) fail("{} axes are past the limit of {}", sizes.size(), max_rank);
  if (auto product = checked_product(sizes)) return *product;
  if (std::ranges::min(sizes) < 0) fail("the shape {} has a negative size", to_text(sizes));
  fail("the shape {} is past the limit of 2^40 elements", to_text(sizes));
}

Shape resolve_reshape(const Shape& from, Shape wanted) {
  const std::int64_t count = element_count(from);
  Shape shape = wanted;
  if (auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    if (std::ranges::count(shape, -1) > 0) fail("only one size of {} may be -1", to_text(wanted));
    const std::int64_t known = element_count(shape);
    if (known == 0) fail("the -1 of {} could be any size beside a 0", to_text(wanted));
    *open = count / known;
  }
  if (element_count(shape) != count) {
    fail("the {} elements of {} do not fill the shape {}", count, to_text(from), to_text(wanted));
  }
  return shape;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (auto axis = std::ssize(shape) - 2; axis >= 0; --axis) {
    strides[axis] = strides[axis + 1] * shape[axis + 1];
  }
  return strides;
}

std::optional<Shape> common_refinement(const Shape& a, const Shape& b) {
  Shape cuts;
  for (const Shape* shape : {&a, &b}) {
    std::int64_t product = 1;
    for (std::int64_t size : *shape) cuts.push_back(product *= size);
  }
  std::ranges::sort(cuts);
  Shape sizes;
  std::int64_t previous = 1;
  for (std::int64_t cut : cuts) {
    if (cut % previous != 0) return std::nullopt;
    if (cut > previous) sizes.push_back(cut / previous);
    previous = cut;
  }
  return sizes;
}

std::string to_text(std::span<const std::int64_t> sizes) {
  return fmt::format("[{}]", fmt::join(sizes, " "));
}

std::size_t Type::bytes() const { return elements() * size_of(dtype); }

std::string to_text(const Type& type) {
  return fmt::format("{}{}", name_of(type.dtype), to_text(type.shape));
}

}  // namespace einloom
