// The ops that move elements without computing.
#include <einloom/error.h>
#include <einloom/layers.h>

#include <algorithm>
#include <numeric>

#include "base/dtype.h"
#include "ops/primitives.h"

namespace einloom {
namespace {

using ir::Op;

ir::Lattice whole(const Shape& shape) {
  return {.start = Shape(shape.size(), 0), .step = Shape(shape.size(), 1), .count = shape};
}

Tensor slice_forward(Tensor x, int axis, std::int64_t start, std::int64_t step,
                     std::int64_t count) {
  if (count == x.shape()[axis]) return x;
  ir::Lattice lattice = whole(x.shape());
  lattice.start[axis] = count > 0 ? start : 0;
  lattice.step[axis] = count > 1 ? step : 1;
  lattice.count[axis] = count;
  return Builder::of(x).add(Op::slice, {x}, std::move(lattice));
}

void check_margins(const Call& call, const Tensor& x, const std::vector<Margin>& margins) {
  if (margins.size() > x.rank()) call.fail("{} has fewer than {} axes", to_text(x), margins.size());
  for (const Margin& margin : margins) {
    if (std::min(margin.before, margin.after) < 0 ||
        std::max(margin.before, margin.after) > max_elements) {
      call.fail("the margins {} and {} must be between 0 and 2^40", margin.before, margin.after);
    }
  }
}

/// Whole copies of `x`, end to end along `axis`.
Tensor tiled_along(Tensor x, int axis, std::int64_t copies) {
  if (copies == 1) return x;
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, 1);
  Tensor all = each_repeated(reshape(x, shape), axis, copies);
  shape.erase(shape.begin() + axis);
  shape[axis] *= copies;
  return reshape(all, shape);
}

/// `x` between margins that are made of its own elements.
Tensor continued(const Call& call, Tensor x, int axis, Margin margin, PadMode mode) {
  const std::int64_t size = x.shape()[axis];
  const std::int64_t widest = std::max(margin.before, margin.after);
  if (widest == 0) return x;
  if (size == 0 || (mode == PadMode::reflect && widest >= size))
    call.fail("axis {} of {} is too short to fill a margin of {}", axis, to_text(x), widest);
  const auto side = [&](std::int64_t width, bool is_before) {
    if (mode == PadMode::replicate)
      return each_repeated(slice_forward(x, axis, is_before ? 0 : size - 1, 1, 1), axis, width);
    if (mode == PadMode::reflect)
      return flip(slice_forward(x, axis, is_before ? 1 : size - 1 - width, 1, width), axis);
    const Tensor periods = tiled_along(x, axis, divide_up(width, size));
    return slice_forward(periods, axis, is_before ? periods.shape()[axis] - width : 0, 1, width);
  };
  std::vector pieces = {x};
  if (margin.before > 0) pieces.insert(pieces.begin(), side(margin.before, /*is_before=*/true));
  if (margin.after > 0) pieces.push_back(side(margin.after, /*is_before=*/false));
  return cat(pieces, axis);
}

}  // namespace

Tensor reshape(Tensor x, const Shape& shape, Here here) {
  const Call call(x, "reshape", here, shape);
  if (shape == x.shape()) return x;
  Type result{x.dtype(), {}};
  try {
    result.shape = resolve_reshape(x.shape(), shape);
  } catch (const Error& error) {
    call.fail("{}", error.what());
  }
  return call.builder().add(Op::reshape, {x}, std::move(result));
}

Tensor permute(Tensor x, const std::vector<int>& axes, Here here) {
  const Call call(x, "permute", here, axes);
  std::vector<int> order = call.axes(x, axes);
  if (order.size() != x.rank())
    call.fail("{} needs {} axes, not {}", to_text(x), x.rank(), order.size());
  if (std::ranges::is_sorted(order)) return x;
  return call.builder().add(Op::permute, {x}, ir::AxisList{std::move(order)});
}

Tensor expand(Tensor x, const Shape& shape, Here here) {
  const Call call(x, "expand", here, shape);
  if (shape == x.shape()) return x;
  Shape aligned = x.shape();
  if (shape.size() > aligned.size()) aligned.insert(aligned.begin(), shape.size() - x.rank(), 1);
  const auto grows_to = [](std::int64_t from, std::int64_t to) { return from == 1 || from == to; };
  if (!std::ranges::equal(aligned, shape, grows_to)) {
    call.fail("{} does not broadcast to {}", to_text(x), to_text(shape));
  }
  x = reshape(x, aligned);
  return aligned == shape ? x : call.builder().add(Op::expand, {x}, Type{x.dtype(), shape});
}

Tensor cat(const std::vector<Tensor>& pieces, WholeNumber axis, Here here) {
  if (pieces.empty()) throw Error(located(here, "cat", "there are no pieces"));
  const Call call(pieces[0], "cat", here, pieces, axis);
  axis = call.axis(pieces[0], axis);
  DType dtype = pieces[0].dtype();
  for (const Tensor& piece : pieces) {
    call.check(piece);
    dtype = promote(dtype, piece.dtype());
  }
  if (pieces.size() == 1) return pieces[0];
  std::vector<Tensor> promoted = pieces;
  for (Tensor& piece : promoted) piece = piece.as(dtype);
  return call.builder().add_all(Op::concat, promoted, ir::AxisList{{static_cast<int>(axis)}})[0];
}

Tensor stack(const std::vector<Tensor>& pieces, WholeNumber axis, Here here) {
  if (pieces.empty()) throw Error(located(here, "stack", "there are no pieces"));
  const Call call(pieces[0], "stack", here, pieces, axis);
  Shape shape = pieces[0].shape();
  const std::int64_t rank = std::ssize(shape) + 1;
  if (axis < -rank || axis >= rank)
    call.fail("a stack of {} has no axis {}", to_text(pieces[0]), axis);
  shape.insert(shape.begin() + (axis + rank) % rank, 1);
  std::vector<Tensor> layers;
  layers.reserve(pieces.size());
  for (const Tensor& piece : pieces) {
    call.check(piece);
    if (piece.shape() != pieces[0].shape()) {
      call.fail("the pieces must have one shape, but the first is {} and piece {} is {}",
                to_text(pieces[0]), layers.size(), to_text(piece));
    }
    layers.push_back(reshape(piece, shape));
  }
  return cat(layers, axis);
}

std::vector<Tensor> split(Tensor x, const Shape& sizes, WholeNumber axis, Here here) {
  const Call call(x, "split", here, sizes, axis);
  axis = call.axis(x, axis);
  const std::int64_t length = x.shape()[axis];
  const auto fits = [&](std::int64_t size) { return size >= 0 && size <= length; };
  if (!std::ranges::all_of(sizes, fits) ||
      std::accumulate(sizes.begin(), sizes.end(), std::int64_t{0}) != length) {
    call.fail("the sizes {} do not add up to axis {} of {}", to_text(sizes), axis, to_text(x));
  }
  std::vector<Tensor> pieces;
  std::int64_t start = 0;
  for (std::int64_t size : sizes) {
    pieces.push_back(slice_forward(x, axis, start, 1, size));
    start += size;
  }
  return call.numbered(std::move(pieces));
}

Tensor slice(Tensor x, WholeNumber axis, Slice range, Here here) {
  const Call call(x, "slice", here, axis, range);
  axis = call.axis(x, axis);
  if (range.step == 0) call.fail("the step is 0");
  const std::int64_t size = x.shape()[axis];
  const bool backward = range.step < 0;
  const std::int64_t step = std::abs(std::clamp(range.step, -max_elements, max_elements));
  // A backward slice is a forward one of the flipped axis.
  const auto resolve = [&](std::optional<std::int64_t> bound, std::int64_t missing) {
    if (!bound) return missing;
    const std::int64_t position = std::clamp(*bound, -size - 1, size) + (*bound < 0 ? size : 0);
    return std::clamp<std::int64_t>(backward ? size - 1 - position : position, 0, size);
  };
  const std::int64_t start = resolve(range.start, 0);
  const std::int64_t stop = std::max(start, resolve(range.stop, size));
  return slice_forward(backward ? flip(x, static_cast<int>(axis)) : x, axis, start, step,
                       divide_up(stop - start, step));
}

Tensor flip(Tensor x, const Axes& axes, Here here) {
  const Call call(x, "flip", here, axes);
  std::vector<int> flipped = call.axes(x, axes);
  std::erase_if(flipped, [&](int axis) { return x.shape()[axis] <= 1; });
  std::ranges::sort(flipped);
  return flipped.empty() ? x : call.builder().add(Op::flip, {x}, ir::AxisList{std::move(flipped)});
}

Tensor roll(Tensor x, WholeNumber shift, WholeNumber axis, Here here) {
  const Call call(x, "roll", here, shift, axis);
  const std::int64_t size = x.size(axis);
  const std::int64_t wrapped = size == 0 ? 0 : (shift % size + size) % size;
  if (wrapped == 0) return x;
  const std::vector<Tensor> parts = split(x, {size - wrapped, wrapped}, axis);
  return cat({parts[1], parts[0]}, axis);
}

Tensor pad(Tensor x, const std::vector<Margin>& margins, double value, Here here) {
  const Call call(x, "pad", here, margins, value);
  check_margins(call, x, margins);
  const double fill = x.dtype() == DType::f32 ? value : convert(value, x.dtype());
  ir::Padding padding{whole(x.shape()), x.shape(), {fill}};
  std::size_t axis = x.rank() - margins.size();
  for (const Margin& margin : margins) {
    padding.lattice.start[axis] = margin.before;
    padding.shape[axis++] += margin.before + margin.after;
  }
  return padding.shape == x.shape() ? x : call.builder().add(Op::pad, {x}, std::move(padding));
}

Tensor pad(Tensor x, const std::vector<Margin>& margins, PadMode mode, Here here) {
  if (mode == PadMode::constant) return pad(x, margins, 0, here);
  const Call call(x, "pad", here, margins, mode);
  check_margins(call, x, margins);
  int axis = x.rank() - static_cast<int>(margins.size());
  for (const Margin& margin : margins) x = continued(call, x, axis++, margin, mode);
  return x;
}

Tensor Tensor::operator[](const Subscripts& subscripts) const {
  const Call call(*this, "operator[]", subscripts.here_, subscripts.items_);
  if (subscripts.items_.size() > rank()) {
    call.fail("{} subscripts are too many for {}", subscripts.items_.size(), to_text(*this));
  }
  // From the last axis, so that those still to come keep their numbers.
  Tensor x = *this;
  for (int axis = static_cast<int>(subscripts.items_.size()) - 1; axis >= 0; --axis) {
    const Subscripts::Item& item = subscripts.items_[axis];
    if (item.position) {
      const std::int64_t length = shape()[axis];
      if (*item.position < -length || *item.position >= length) {
        call.fail("position {} is outside axis {} of {}", *item.position, axis, to_text(*this));
      }
      Shape rest = x.shape();
      rest.erase(rest.begin() + axis);
      x = reshape(slice_forward(x, axis, (*item.position + length) % length, 1, 1), rest);
    } else {
      x = item.slice ? slice(x, axis, *item.slice) : take(x, item.indices, axis);
    }
  }
  return x;
}

}  // namespace einloom
