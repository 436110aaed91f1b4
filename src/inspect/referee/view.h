// Reading the elements of a recorded value, in pieces.
#pragma once

#include <ggml.h>

#include <memory>
#include <optional>

#include "base/shape.h"
#include "capture/records.h"
#include "inspect/referee/types.h"

namespace einloom::inspect {

/// A place in a tensor, or its sizes, in ggml's order: dimension 0 runs fastest.
using Index = std::array<std::int64_t, 4>;
using Bytes = std::vector<std::byte>;
using Values = std::vector<double>;

/// For values that are known only up to rounding: the standard deviation of the element at each
/// second byte.
using Deviations = std::vector<float>;

/// Some of the elements of a value. Cheap to copy.
class View {
 public:
  /// No tensor, for a null source.
  View() = default;
  /// All of `tensor`, whose first element is at `offset`. `find_type` must know its type. Without
  /// bytes, it has only a type and a shape.
  View(const capture::TensorRecord& tensor, std::shared_ptr<const Bytes> bytes,
       std::int64_t offset = 0);

  bool defined() const { return type_ != GGML_TYPE_COUNT; }
  ggml_type type() const { return type_; }
  const Index& sizes() const { return sizes_; }
  std::int64_t size(int dimension) const { return sizes_[dimension]; }
  std::int64_t elements() const { return element_count(sizes_); }
  /// As the lifting rules see it: outermost axis first, and f32 or i32.
  Type lifted_type() const;

  /// At most `count` places from `start`. Quantized rows cannot be cut.
  View slice(int dimension, std::int64_t start, std::int64_t count = 1) const;
  /// These places of one dimension, other than 0, that was neither sliced nor picked from.
  View pick(int dimension, std::vector<std::int64_t> places) const;

  /// Whether its elements follow each other in memory, without gaps or blocks.
  bool is_dense() const;
  /// Of a dense view of a whole tensor: a row of `length` elements from each of these positions,
  /// wherever the tensor's own rows end.
  View runs(std::int64_t length, std::vector<std::int64_t> starts) const;

  /// The same elements, as uncertain as `deviations` says of the same bytes. Null if they are
  /// exact.
  View with(std::shared_ptr<const Deviations> deviations) const;
  bool is_uncertain() const { return deviations_ != nullptr; }
  /// In logical order, for an uncertain view.
  Values deviations() const;

  /// The elements in logical order.
  Values decode() const;
  /// Where element number `position` of `decode` lies in the whole tensor.
  Index place(std::int64_t position) const;
  /// Where that element, of a type without blocks, lies in the bytes.
  std::int64_t byte_offset(std::int64_t position) const;
  /// Whether a row has the same bytes in `other`, which has this view's sizes.
  bool has_same_row(const View& other, std::int64_t row) const;

 private:
  const std::byte* row_start(std::int64_t row) const;
  void decode_row(const std::byte* row, std::span<float> scratch, double* values) const;

  ggml_type type_ = GGML_TYPE_COUNT;
  Index sizes_{}, strides_{}, start_{};
  int picked_dimension_ = 0;
  /// After `runs`, the sizes of the tensor, in which the picks are positions.
  std::optional<Index> whole_sizes_;
  std::shared_ptr<const std::vector<std::int64_t>> picks_;
  std::shared_ptr<const Bytes> bytes_;
  std::int64_t offset_ = 0;
  std::shared_ptr<const Deviations> deviations_;
};

/// The element type in which `store_element` can write `type`, if there is one.
std::optional<DType> storable_type(ggml_type type);

}  // namespace einloom::inspect
