// Strided views of buffers. Movement ops only change views; nothing is copied.
#pragma once

#include <optional>
#include <vector>

#include "ir/op.h"

namespace einloom::plan {

using BufferId = int;

/// Element `index` lies at `offset + index · strides`, in elements. The stride of an axis of size
/// 1 is always 0, so that equal accesses compare equal.
struct Access {
  BufferId buffer = -1;
  std::int64_t offset = 0;
  Shape strides;

  bool operator==(const Access&) const = default;
};

struct View : Access {
  Shape shape;
};

/// A list of all axes, outermost in memory first.
using Order = std::vector<int>;

Order row_major_order(std::size_t rank);
/// `[b c spatial...]` with the channels innermost.
Order channels_last_order(std::size_t rank);
/// The order in which `view` walks through its buffer.
Order memory_order(const View& view);

/// A view of a whole buffer that holds `shape` in the given order.
View dense_view(BufferId buffer, const Shape& shape, const Order& order);
bool is_dense(const View& view, const Order& order);
/// Whether the points of `domain`, in row-major order, access consecutive elements.
bool follows_points(const Access& access, const Shape& domain);
/// Whether some element of the buffer appears more than once.
bool repeats(const View& view);

/// The strides that visit the same elements in the same order under a new shape, if any do.
std::optional<Shape> strides_after_reshape(const Shape& shape, const Shape& strides,
                                           const Shape& new_shape);

View permuted(const View& view, const Order& axes);
View flipped(View view, const std::vector<int>& axes);
View sliced(View view, const ir::Lattice& lattice);

}  // namespace einloom::plan
