// The optimizer's state for one weight, within one trace.
#pragma once

#include <einloom/optimizer.h>

#include "ops/builder.h"

namespace einloom {
namespace detail {

class WeightSlots {
 public:
  struct Slot {
    Tensor current, next;
  };

  WeightSlots(Builder& builder, std::string weight, Shape shape)
      : builder_(builder), weight_(std::move(weight)), shape_(std::move(shape)) {}

  const std::string& weight() const { return weight_; }
  const Shape& shape() const { return shape_; }

  /// Declares the slot on first use. What is assigned to the result becomes its next value.
  Tensor& get(std::string_view kind) { return get(kind, shape_); }
  Tensor& get(std::string_view kind, const Shape& shape);
  /// By kind.
  const std::map<std::string, Slot>& all() const { return slots_; }

 private:
  Builder& builder_;
  std::string weight_;
  Shape shape_;
  std::map<std::string, Slot> slots_;
};

}  // namespace detail

using detail::WeightSlots;

}  // namespace einloom
