#include "lift/region.h"

#include <einloom/layers.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace einloom::lift {

Tensor Region::Cut::kept(Tensor memory) const {
  memory = reshape(memory, shape);
  if (count > shape[axis]) return pad(memory, {{0, count - shape[axis]}});
  return slice(memory, axis, {start, start + count});
}

Tensor Region::Cut::replaced(Tensor memory, Tensor part) const {
  Shape part_shape = shape;
  part_shape[axis] = count;
  part = reshape(part, part_shape);
  if (count > shape[axis]) return slice(part, axis, {0, shape[axis]});
  std::vector<Tensor> pieces =
      split(reshape(memory, shape), {start, count, shape[axis] - start - count}, axis);
  pieces[1] = part;
  std::erase_if(pieces, [&](const Tensor& piece) { return piece.shape()[axis] == 0; });
  return cat(pieces, axis);
}

Region::Region(Shape shape, Shape strides, std::int64_t offset, std::int64_t length)
    : shape_(std::move(shape)),
      strides_(std::move(strides)),
      offset_(offset),
      length_(length),
      order_(shape_.size()) {
  std::iota(order_.begin(), order_.end(), 0);
  if (element_count(shape_) == 0) {
    is_nested_ = length == 0;
    return;
  }
  auto first = static_cast<double>(offset);
  double last = first;
  for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
    if (shape_[axis] == 1) strides_[axis] = 0;
    repeats_ = repeats_ || (shape_[axis] > 1 && strides_[axis] == 0);
    (strides_[axis] < 0 ? first : last) +=
        static_cast<double>(strides_[axis]) * static_cast<double>(shape_[axis] - 1);
  }
  if (first < 0 || last >= static_cast<double>(length)) {
    fail("a view reaches the elements {} to {} of a tensor that has {}", first, last, length);
  }
  find_cuts();
}

// From the outermost axis in, each cut takes as many runs of one stride as the axis has positions.
void Region::find_cuts() {
  std::vector<int> moving = order_;
  std::erase_if(moving, [&](int axis) { return strides_[axis] == 0; });
  std::vector<int> sorted = moving;
  std::ranges::sort(sorted, std::greater(), [&](int axis) { return strides_[axis]; });
  std::int64_t extent = 1;
  for (std::size_t i = 0; i < moving.size(); ++i) {
    order_[moving[i]] = sorted[i];
    extent += strides_[moving[i]] * (shape_[moving[i]] - 1);
    is_nested_ = is_nested_ && strides_[moving[i]] > 0;
  }

  Shape outer;
  std::int64_t offset = offset_;
  std::int64_t length = length_;
  const auto cut = [&](const Shape& inner, std::int64_t start, std::int64_t count) {
    if (count == inner[0]) return;
    cuts_.push_back({outer, static_cast<int>(outer.size()), start, count});
    cuts_.back().shape.insert(cuts_.back().shape.end(), inner.begin(), inner.end());
  };
  for (const int axis : sorted) {
    const std::int64_t count = shape_[axis];
    const std::int64_t stride = strides_[axis];
    extent -= stride * (count - 1);
    is_nested_ = is_nested_ && extent <= stride;
    if (!is_nested_) return;
    if (length % stride == 0 && offset % stride + extent <= stride) {
      cut({length / stride, stride}, offset / stride, count);
      offset %= stride;
    } else {
      const std::int64_t start =
          std::max<std::int64_t>(std::min(offset, length - count * stride), 0);
      cut({length}, start, count * stride);
      offset -= start;
    }
    outer.push_back(count);
    length = stride;
  }
  cut({length}, offset, 1);
}

bool Region::is_reshape() const { return covers_all() && std::ranges::is_sorted(order_); }

Tensor Region::places(const Tensor& beside) const {
  Tensor places = literal(beside, static_cast<double>(offset_), {DType::i32, shape_});
  for (int axis = 0; axis < std::ssize(shape_); ++axis) {
    if (shape_[axis] > 1) places += positions_along(beside, shape_, axis) * strides_[axis];
  }
  return places;
}

Tensor Region::read(Tensor memory) const {
  if (element_count(shape_) == 0) return literal(memory, 0, {memory.dtype(), shape_});
  if (!is_nested_) return take(reshape(memory, {length_}), places(memory), 0, unchecked);
  for (const Cut& cut : cuts_) memory = cut.kept(memory);
  Shape in_memory;
  for (const int axis : order_) in_memory.push_back(strides_[axis] == 0 ? 1 : shape_[axis]);
  return expand(permute(reshape(memory, in_memory), inverse_permutation(order_)), shape_);
}

Tensor Region::written(Tensor memory, Tensor values) const {
  if (covers_all()) return permute(values, order_);
  if (element_count(shape_) == 0) return memory;
  memory = memory.as(promote(memory.dtype(), values.dtype()));
  if (!is_regular()) {
    return scatter(reshape(memory, {length_}), reshape(places(memory), {-1}), reshape(values, {-1}),
                   0, unchecked);
  }
  std::vector<Tensor> remains = {memory};
  for (const Cut& cut : cuts_) remains.push_back(cut.kept(remains.back()));
  Tensor part = permute(values, order_);
  for (auto i = std::ssize(cuts_) - 1; i >= 0; --i) part = cuts_[i].replaced(remains[i], part);
  return part;
}

}  // namespace einloom::lift
