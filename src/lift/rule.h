// What the lifting rules are written with. Axes count from the outermost, so ggml's `ne[0]` is
// axis 3.
#pragma once

#include <einloom/layers.h>

#include <bit>
#include <functional>

#include "lift/lift.h"
#include "ops/primitives.h"

namespace einloom::lift {

/// A node and its sources, as a rule reads them. Whatever is missing or does not fit throws.
class Operands {
 public:
  Operands(Builder& builder, const Node& node, std::span<const Tensor> sources)
      : builder_(builder), node_(node), sources_(sources) {}

  bool has(std::size_t source) const {
    return source < sources_.size() && sources_[source].defined();
  }
  /// A source of any type.
  const Tensor& operator[](std::size_t source) const;
  /// A source that must hold integers.
  const Tensor& indices(std::size_t source) const;
  /// Whether ggml lets some of the indices in `source` stand for no place.
  bool may_skip(std::size_t source) const;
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
  /// The same, but axes of size 1 stay as they are.
  Tensor broadcastable(Tensor x, const Shape& shape) const;

 private:
  Builder& builder_;
  const Node& node_;
  std::span<const Tensor> sources_;
};

struct Rule {
  std::string_view op;
  Tensor (*apply)(const Operands& use);
};

// One table for each file of rules.
std::span<const Rule> elementwise_rules();
std::span<const Rule> movement_rules();
std::span<const Rule> row_rules();
std::span<const Rule> product_rules();
std::span<const Rule> position_rules();
std::span<const Rule> image_rules();
std::span<const Rule> recurrent_rules();
std::span<const Rule> stream_rules();
/// Each gives no tensor for a case that it leaves to the op's general rule.
std::span<const Rule> shortcut_rules();
std::span<const Rule> recurrent_shortcut_rules();

// What the general rules share with the shortcuts and the idioms.

/// A kernel sliding along one axis.
struct Slide {
  std::int64_t input = 1, kernel = 1, stride = 1, padding = 0, dilation = 1;

  /// By how much the padded input is longer than a window. ggml lets it be a little shorter.
  std::int64_t room() const { return input + 2 * padding - dilation * (kernel - 1) - 1; }
  bool fits() const { return room() >= 0; }
};

/// A kernel sliding over `images[b c height width]`.
struct Sliding {
  Shape images;
  Slide down, across;

  bool fits() const { return down.fits() && across.fits(); }
};

Sliding sliding_of_columns(const Operands& x);
Sliding sliding_of_pool_1d(const Operands& x);
Sliding sliding_of_pool_2d(const Operands& x, const Shape& input);
/// Whether the first parameter is GGML_OP_POOL_MAX, not GGML_OP_POOL_AVG.
bool pools_largest(const Operands& x);

/// `rows(ids)`, a row `[1 t u n]` for each of the ids `[1 1 t u]` in source 2, but zeros for an id
/// that ggml skips.
Tensor rows_by_id(const Operands& x, const std::function<Tensor(Tensor)>& rows);

/// What the mask in `source` adds to `scores[b h t s]`, in a shape that broadcasts to them.
Tensor score_bias(const Operands& x, std::size_t source, const Shape& scores);
/// `attention` of `queries[b h t d]`, `keys[b|1 g s d]` and `values[b|1 g s e]`, as `[b t h e]`.
/// No tensor for other shapes.
Tensor attention_by_heads(Tensor queries, Tensor keys, Tensor values,
                          const AttentionOptions& options);

}  // namespace einloom::lift
