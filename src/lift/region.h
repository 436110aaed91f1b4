// A strided view of memory, as reads and writes of the tensor that stands for that memory.
#pragma once

#include "ops/primitives.h"

namespace einloom::lift {

/// Memory is a tensor of any shape, with its elements in row-major order.
class Region {
 public:
  /// `strides`, `offset` and the memory's `length` count elements. Throws if the region reaches
  /// outside the memory.
  Region(Shape shape, Shape strides, std::int64_t offset, std::int64_t length);

  /// Whether it has each element of the memory once, in any order of the axes.
  bool covers_all() const { return is_nested_ && !repeats_ && cuts_.empty(); }
  /// Whether it is the memory in another shape.
  bool is_reshape() const;
  /// Whether rows follow each other without overlap, so that slices do in place of indices.
  bool is_regular() const { return is_nested_ && !repeats_; }

  Tensor read(Tensor memory) const;
  /// The memory with `values` in the region. It need not be defined if the region covers all.
  Tensor written(Tensor memory, Tensor values) const;

 private:
  /// The memory that is left takes `shape`, and `count` positions along `axis` stay. They may reach
  /// past its end, where the gap after the last row is missing.
  struct Cut {
    Shape shape;
    int axis;
    std::int64_t start, count;

    Tensor kept(Tensor memory) const;
    Tensor replaced(Tensor memory, Tensor part) const;
  };

  void find_cuts();
  Tensor places(const Tensor& beside) const;

  Shape shape_, strides_;
  std::int64_t offset_, length_;
  std::vector<int> order_;  // of the axes in memory
  std::vector<Cut> cuts_;
  bool is_nested_ = true, repeats_ = false;
};

}  // namespace einloom::lift
