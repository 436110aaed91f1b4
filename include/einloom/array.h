// Tensors with values, in host memory.
#pragma once

#include <einloom/types.h>

#include <concepts>
#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace einloom {

/// A dense, row-major tensor in host memory: what goes into a program and what comes out.
/// Copies are independent.
class Array {
 public:
  /// An f32 vector of no elements.
  Array();
  /// All zeros.
  // A template, so that the `{}` of `Array({}, {3})` is a shape and not a type.
  Array(std::same_as<DType> auto dtype, Shape shape) : dtype_(dtype), shape_(std::move(shape)) {
    allocate();
  }
  /// An f32 array. Throws unless `values` fills `shape` exactly.
  Array(Shape shape, const std::vector<float>& values);

  /// An array of any type, with each value converted to it as by `cast`. For a float type, it
  /// throws if a finite value is beyond the range of f32.
  static Array of(DType dtype, Shape shape, const std::vector<double>& values);

  /// The type of the elements.
  DType dtype() const { return dtype_; }
  /// The size of each axis.
  const Shape& shape() const { return shape_; }
  /// The number of elements.
  std::int64_t size() const;

  /// The elements, as `float`, `std::int32_t`, `bool`, `std::uint8_t` or `std::int64_t`.
  /// Throws if that is not the array's type.
  template <class T>
  std::span<T> data() {
    return {reinterpret_cast<T*>(bytes_.data()), count_as(dtype_of<T>())};
  }
  template <class T>
  std::span<const T> data() const {
    return {reinterpret_cast<const T*>(bytes_.data()), count_as(dtype_of<T>())};
  }

  /// The elements' memory, whatever their type.
  std::span<std::byte> bytes() { return bytes_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  /// Every element, converted to double.
  std::vector<double> values() const;
  /// The only element, converted to double. Throws if there is not exactly one.
  double item() const;

  /// A copy converted to another type. Throws if an integer does not fit an integer type.
  Array as(DType dtype) const;
  /// The same elements in another shape, in which one size may be -1.
  Array reshaped(Shape shape) const&;
  Array reshaped(Shape shape) &&;

  /// Whether type, shape and every bit are the same.
  bool operator==(const Array&) const = default;

 private:
  template <class T>
  static constexpr DType dtype_of() {
    if constexpr (std::is_same_v<T, float>)
      return DType::f32;
    else if constexpr (std::is_same_v<T, std::int32_t>)
      return DType::i32;
    else if constexpr (std::is_same_v<T, bool>)
      return DType::boolean;
    else if constexpr (std::is_same_v<T, std::uint8_t>)
      return DType::u8;
    else {
      static_assert(std::is_same_v<T, std::int64_t>, "no array holds this type");
      return DType::i64;
    }
  }
  void allocate();
  std::size_t count_as(DType wanted) const;

  DType dtype_;
  Shape shape_;
  std::vector<std::byte> bytes_;
};

}  // namespace einloom
#pragma GCC visibility pop
