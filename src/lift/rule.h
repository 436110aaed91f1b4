// What the lifting rules are written with. Axes count from the outermost, so ggml's `ne[0]` is
// axis 3.
#pragma once

#include <einloom/layers.h>

#include <bit>

#include "lift/lift.h"
#include "ops/primitives.h"

namespace einloom::lift {

/// A node and its sources, as a rule reads them. Whatever is missing or does not fit throws.
class Use {
 public:
  Use(Builder& builder, const Node& node, std::span<const Tensor> sources)
      : builder_(builder), node_(node), sources_(sources) {}

  bool has(std::size_t source) const {
    return source < sources_.size() && sources_[source].defined();
  }
  /// A source of any type.
  const Tensor& operator[](std::size_t source) const;
  /// A source that must hold integers.
  const Tensor& indices(std::size_t source) const;
  /// A source that must have the result's shape.
  const Tensor& like_result(std::size_t source) const;

  std::int64_t integer(int word) const { return node_.parameters[word]; }
  double real(int word) const { return std::bit_cast<float>(node_.parameters[word]); }
  /// The shape of the result.
  const Shape& shape() const { return node_.type.shape; }

  Tensor filled(double value, const Shape& shape) const;
  /// The integers from 0 below `count`, along `axis` of `rank` axes.
  Tensor counting(std::int64_t count, int axis = 3, int rank = 4) const;
  Tensor constant(DType dtype, const Shape& shape, const std::vector<double>& values) const;

  /// Throws unless `holds`. `what` completes "the op needs".
  void require(bool holds, std::string_view what) const;
  /// `whole / part`, which must be a whole number.
  std::int64_t quotient(std::int64_t whole, std::int64_t part) const;
  /// Whole copies of `x` side by side, to fill `shape`: how ggml broadcasts.
  Tensor tiled(Tensor x, const Shape& shape) const;

 private:
  Builder& builder_;
  const Node& node_;
  std::span<const Tensor> sources_;
};

struct Rule {
  std::string_view op;
  Tensor (*apply)(const Use& use);
};

// One table for each file of rules.
std::span<const Rule> elementwise_rules();
std::span<const Rule> movement_rules();
std::span<const Rule> row_rules();
std::span<const Rule> product_rules();
std::span<const Rule> position_rules();
std::span<const Rule> image_rules();

}  // namespace einloom::lift
