// Copies, rearrangements, masks and rows picked by index.
#include <algorithm>
#include <cmath>

#include "lift/rule.h"

namespace einloom::lift {
namespace {

/// The axis for the ggml dimension in a word of the parameters.
int axis_in(const Operands& x, int word) {
  x.require(x.integer(word) >= 0 && x.integer(word) < 4, "a dimension from 0 to 3");
  return 3 - static_cast<int>(x.integer(word));
}

Tensor copy(const Operands& x) { return reshape(x[0], x.shape()); }

// ggml's parameters say where each dimension goes, not where it comes from.
Tensor permuted(const Operands& x) {
  std::vector<int> axes(4, 4);
  for (int word = 0; word < 4; ++word) axes[axis_in(x, word)] = 3 - word;
  return permute(x[0], axes);
}

Tensor sum_of_tiles(const Operands& x) {
  Shape tiles;
  for (int axis = 0; axis < 4; ++axis) {
    const std::int64_t size = x.shape()[axis];
    tiles.insert(tiles.end(), {x.quotient(x[0].shape()[axis], size), size});
  }
  return sum(reshape(x[0], tiles), {0, 2, 4, 6});
}

/// Where SET and ACC put each element of their second source, counted through the first. Their
/// parameters are three strides and an offset, in bytes of 4-byte elements.
Tensor places(const Operands& x) {
  const Shape& shape = x[1].shape();
  const auto total = static_cast<double>(type_of(x[0]).elements());
  const std::int64_t offset = x.quotient(x.integer(3), 4);
  Tensor place = x.counting(shape[3]) + offset;
  auto last = static_cast<double>(offset + shape[3] - 1);
  for (int axis = 0; axis < 3; ++axis) {
    const std::int64_t stride = shape[axis] > 1 ? x.quotient(x.integer(2 - axis), 4) : 0;
    x.require(stride >= 0, "strides that are not negative");
    place = place + x.counting(shape[axis], axis) * stride;
    last += static_cast<double>(stride) * static_cast<double>(shape[axis] - 1);
  }
  x.require(offset >= 0 && last < total, "its second source to land inside the first");
  return reshape(place, {type_of(x[1]).elements()});
}

Tensor flat(Tensor x) { return reshape(x, {type_of(x).elements()}); }

Tensor set(const Operands& x) {
  return reshape(scatter(flat(x.like_result(0)), places(x), flat(x[1]), 0, unchecked), x.shape());
}

Tensor accumulate(const Operands& x) {
  return reshape(scatter_reduce(flat(x.like_result(0)), places(x), flat(x[1]), 0,
                                {.ignore_out_of_range = true}),
                 x.shape());
}

/// Indices `[1 a b n]` as `[a b n 1]`, which picks whole rows.
Tensor row_indices(const Operands& x) {
  const Shape& shape = x.indices(1).shape();
  return reshape(x[1], {shape[1], shape[2], shape[3], 1});
}

Tensor get_rows(const Operands& x) {
  Tensor indices = row_indices(x);
  x.require(indices.shape()[0] == x[0].shape()[0] && indices.shape()[1] == x[0].shape()[1],
            "a list of indices for each matrix");
  return gather(x[0], indices, 2);
}

Tensor set_rows(const Operands& x) {
  const Shape& rows = x[0].shape();
  const Shape& all = x.like_result(2).shape();
  x.require(rows == Shape{all[0], all[1], x[1].shape()[3], all[3]}, "a row for each index");
  return scatter(x[2], x.tiled(row_indices(x), {rows[0], rows[1], rows[2], 1}), x[0], 2);
}

// Rows past the last index are left out.
Tensor get_rows_back(const Operands& x) {
  const std::int64_t count = x.indices(1).shape()[3];
  const std::int64_t rows = x[0].shape()[2];
  x.require(x[0].shape() == Shape{1, 1, rows, x.shape()[3]} && count <= rows,
            "a row for each index");
  return scatter_reduce(x.filled(0, x.shape()), reshape(x[1], {1, 1, count, 1}),
                        slice(x[0], 2, {0, count}), 2);
}

/// How far each element of the result lies to the right of its matrix's diagonal.
Tensor past_diagonal(const Operands& x) {
  return x.counting(x.shape()[3]) - x.counting(x.shape()[2], 2);
}

Tensor masked_ahead(const Operands& x, double fill) {
  x.require(x.integer(0) >= 0, "a count of past tokens that is not negative");
  return where(past_diagonal(x) > x.integer(0), fill, x.like_result(0));
}

Tensor diagonal(const Operands& x) {
  const Shape& shape = x.shape();
  x.require(x[0].shape() == Shape{shape[0], shape[1], 1, shape[2]}, "one row for each matrix");
  return where(past_diagonal(x) == 0, x[0], 0);
}

Tensor triangle(const Operands& x) {
  Tensor past = past_diagonal(x);
  const Tensor kept[] = {past >= 0, past > 0, past <= 0, past < 0};  // by ggml_tri_type
  x.require(x.integer(0) >= 0 && x.integer(0) < 4, "one of the four kinds of triangle");
  return where(kept[x.integer(0)], x.like_result(0), 0);
}

Tensor padded(const Operands& x) {
  std::vector<Margin> margins;
  for (int word = 6; word >= 0; word -= 2)
    margins.push_back({x.integer(word), x.integer(word + 1)});
  if (x.integer(8) == 0) return pad(x[0], margins);
  for (int axis = 0; axis < 4; ++axis)
    x.require(margins[axis].before <= x[0].shape()[axis], "margins no wider than the source");
  return pad(x[0], margins, PadMode::circular);
}

Tensor reflected(const Operands& x) {
  const Margin margin = {x.integer(0), x.integer(1)};
  x.require(std::min(margin.before, margin.after) >= 0 &&
                std::max(margin.before, margin.after) < x[0].shape()[3],
            "margins narrower than the source");
  return pad(x[0], {margin}, PadMode::reflect);
}

Tensor rolled(const Operands& x) {
  Tensor result = x[0];
  for (int word = 0; word < 4; ++word) {
    x.require(std::abs(x.integer(word)) < x[0].shape()[3 - word], "shifts below the sizes");
    result = roll(result, x.integer(word), 3 - word);
  }
  return result;
}

/// Square windows that cover `image[1 height width c]`, and may reach past it.
struct Partition {
  Partition(const Operands& x, const Shape& image, std::int64_t side)
      : side(side), channels(image[3]) {
    x.require(side > 0 && image[0] == 1, "one image, and windows that are not empty");
    down = divide_up(image[1], side);
    across = divide_up(image[2], side);
  }

  Shape windows() const { return {down * across, side, side, channels}; }

  std::int64_t side, channels, down = 0, across = 0;
};

Tensor into_windows(const Operands& x) {
  const Shape& image = x[0].shape();
  const Partition p(x, image, x.integer(2));
  x.require(x.integer(0) == p.across && x.integer(1) == p.down && x.shape() == p.windows(),
            "as many windows as cover the image");
  Tensor whole =
      pad(x[0], {{0, p.down * p.side - image[1]}, {0, p.across * p.side - image[2]}, {0, 0}});
  return reshape(
      permute(reshape(whole, {p.down, p.side, p.across, p.side, p.channels}), {0, 2, 1, 3, 4}),
      x.shape());
}

Tensor from_windows(const Operands& x) {
  const Partition p(x, x.shape(), x.integer(0));
  x.require(x[0].shape() == p.windows(), "as many windows as cover the image");
  Tensor whole = reshape(
      permute(reshape(x[0], {p.down, p.across, p.side, p.side, p.channels}), {0, 2, 1, 3, 4}),
      {1, p.down * p.side, p.across * p.side, p.channels});
  return slice(slice(whole, 1, {0, x.shape()[1]}), 2, {0, x.shape()[2]});
}

// A pick is a cell of its row, or a block of cells. One that is out of range or scores -infinity
// counts for nothing.
Tensor picked_mask(const Operands& x) {
  const Shape& shape = x.shape();
  const auto has_rows = [&](std::size_t source) {
    return !x.has(source) || std::equal(shape.begin(), shape.end() - 1, x[source].shape().begin());
  };
  x.require(x[0].shape()[3] == shape[3] && has_rows(1) && has_rows(2) && has_rows(4),
            "picks for each row of the mask");
  Tensor cells = x.indices(1);
  if (x.has(2)) {
    Tensor is_live = cells < x[2].shape()[3] && gather(x[2], cells, 3, unchecked) > -INFINITY;
    cells = where(is_live, cells, -1);
  }
  if (x.has(3)) {
    const Shape& blocks = x.indices(3).shape();
    // A pick that is out of range takes zeros, which so become -1.
    cells = take(reshape(x[3], {blocks[2], blocks[3]}) + 1, cells, 0, unchecked) - 1;
    cells = reshape(cells, {shape[0], shape[1], shape[2], x[1].shape()[3] * blocks[3]});
  }
  if (x.has(4)) cells = cat({cells, x.indices(4)}, 3);
  Tensor counts = scatter_reduce(x.filled(0, shape), cells, 1, 3, {.ignore_out_of_range = true});
  return where(counts > 0, x.tiled(x[0], shape), -INFINITY);
}

constexpr Rule movement_table[] = {
    {"DUP", copy},
    {"CPY", copy},
    {"CONT", copy},
    {"RESHAPE", copy},
    {"PERMUTE", permuted},
    {"TRANSPOSE", [](const Operands& x) { return transposed(x[0]); }},
    {"REPEAT", [](const Operands& x) { return x.tiled(x[0], x.shape()); }},
    {"REPEAT_BACK", sum_of_tiles},
    {"CONCAT", [](const Operands& x) { return cat({x[0], x[1]}, axis_in(x, 0)); }},
    {"SET", set},
    {"ACC", accumulate},
    {"GET_ROWS", get_rows},
    {"SET_ROWS", set_rows},
    {"GET_ROWS_BACK", get_rows_back},
    {"DIAG", diagonal},
    {"DIAG_MASK_INF", [](const Operands& x) { return masked_ahead(x, -INFINITY); }},
    {"DIAG_MASK_ZERO", [](const Operands& x) { return masked_ahead(x, 0); }},
    {"TRI", triangle},
    {"FILL", [](const Operands& x) { return x.filled(x.real(0), x[0].shape()); }},
    {"PAD", padded},
    {"PAD_REFLECT_1D", reflected},
    {"ROLL", rolled},
    {"WIN_PART", into_windows},
    {"WIN_UNPART", from_windows},
    {"TOP_K_MASK", picked_mask},
};

}  // namespace

std::span<const Rule> movement_rules() { return movement_table; }

}  // namespace einloom::lift
