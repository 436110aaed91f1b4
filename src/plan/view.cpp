#include "plan/view.h"

#include <algorithm>
#include <numeric>

namespace einloom::plan {

Order row_major_order(std::size_t rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order channels_last_order(std::size_t rank) {
  Order order = row_major_order(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Order memory_order(const View& view) {
  // Axes along which the view does not move keep their places.
  Order moving = row_major_order(view.shape.size());
  std::erase_if(moving, [&](int axis) { return view.strides[axis] == 0; });
  Order sorted = moving;
  std::ranges::sort(sorted, {},
                    [&](int axis) { return std::pair(-std::abs(view.strides[axis]), axis); });
  Order order = row_major_order(view.shape.size());
  for (std::size_t i = 0; i < moving.size(); ++i) order[moving[i]] = sorted[i];
  return order;
}

View dense_view(BufferId buffer, const Shape& shape, const Order& order) {
  View view{{buffer, 0, Shape(shape.size())}, shape};
  std::int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (shape[*axis] > 1) view.strides[*axis] = stride;
    stride *= shape[*axis];
  }
  return view;
}

bool is_dense(const View& view, const Order& order) {
  return view.strides == dense_view(view.buffer, view.shape, order).strides;
}

bool follows_points(const Access& access, const Shape& domain) {
  return is_dense({access, domain}, row_major_order(domain.size()));
}

bool repeats(const View& view) {
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] == 0) return true;
  }
  return false;
}

std::optional<Shape> strides_after_reshape(const Shape& shape, const Shape& strides,
                                           const Shape& new_shape) {
  // From the innermost axis out, new axes are cut from a run of evenly spaced elements.
  Shape result(new_shape.size());
  auto next = std::ssize(shape) - 1;
  std::int64_t run = 1;
  std::int64_t stride = 0;
  for (auto axis = std::ssize(new_shape) - 1; axis >= 0; --axis) {
    const std::int64_t size = new_shape[axis];
    if (size == 1) continue;
    for (; run % size != 0; --next) {
      if (shape[next] == 1) continue;
      if (run == 1) stride = strides[next];
      if (strides[next] != stride * run) return std::nullopt;
      run *= shape[next];
    }
    result[axis] = stride;
    stride *= size;
    run /= size;
  }
  return result;
}

View permuted(const View& view, const Order& axes) {
  View result = view;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    result.shape[i] = view.shape[axes[i]];
    result.strides[i] = view.strides[axes[i]];
  }
  return result;
}

View flipped(View view, const std::vector<int>& axes) {
  for (int axis : axes) {
    view.offset += (view.shape[axis] - 1) * view.strides[axis];
    view.strides[axis] = -view.strides[axis];
  }
  return view;
}

View sliced(View view, const ir::Lattice& lattice) {
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    view.offset += lattice.start[axis] * view.strides[axis];
    view.strides[axis] *= lattice.count[axis] > 1 ? lattice.step[axis] : 0;
  }
  view.shape = lattice.count;
  return view;
}

}  // namespace einloom::plan
