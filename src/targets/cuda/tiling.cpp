#include "targets/cuda/tiling.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "targets/cuda/kernel_writer.h"

namespace einloom::cuda {
namespace {

using Kind = plan::Instruction::Kind;

constexpr std::int64_t widest_vector = 4;
constexpr std::int64_t warp = 32;
constexpr std::int64_t largest_block = 1024;
constexpr std::int64_t most_strips = 1 << 20;

int rank_of(const plan::Loop& loop) { return static_cast<int>(loop.domain.size()); }

int power_of_two_for(std::int64_t count, std::int64_t most) {
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::min(count, most))));
}

/// Cuts an axis of at most `most` points off the last, and gives the first axis after the cut.
int split_last_axis(plan::Loop& loop, std::int64_t most) {
  const std::int64_t piece = loop.domain.empty() ? 1 : std::gcd(loop.domain.back(), most);
  if (piece == 1) return rank_of(loop);
  loop.domain.back() /= piece;
  loop.domain.push_back(piece);
  for (plan::Instruction& line : loop.body) {
    if (!line.has_access()) continue;
    Shape& strides = line.access.strides;
    const std::int64_t stride = strides.back();
    strides.back() *= piece;
    strides.push_back(stride);
  }
  return rank_of(loop) - 1;
}

int first_axis_of_rows(const plan::Loop& loop) {
  int axis = rank_of(loop);
  for (std::int64_t points = 1; points < loop.row_length;) points *= loop.domain[--axis];
  return axis;
}

/// Lines are as long as the totals need. One that keeps the outermost axis has no say.
int first_axis_of_totals(plan::Loop& loop) {
  int axis = rank_of(loop);
  for (const plan::Instruction& line : loop.body) {
    if (line.kind == Kind::accumulate && first_moving_axis(line.access) > 0)
      axis = std::min(axis, first_moving_axis(line.access));
  }
  return axis < rank_of(loop) ? axis : split_last_axis(loop, warp);
}

}  // namespace

int first_moving_axis(const plan::Access& access) {
  const auto moves = [](std::int64_t stride) { return stride != 0; };
  return static_cast<int>(std::ranges::find_if(access.strides, moves) - access.strides.begin());
}

Tiling tile(plan::Loop& loop, int multiprocessors) {
  const bool has_rows = loop.row_length > 1;
  const bool has_totals =
      std::ranges::count(loop.body, Kind::accumulate, &plan::Instruction::kind) > 0;
  Tiling tiling;
  tiling.inner_axis = has_rows     ? first_axis_of_rows(loop)
                      : has_totals ? first_axis_of_totals(loop)
                                   : split_last_axis(loop, widest_vector);
  tiling.inner = element_count(std::span(loop.domain).subspan(tiling.inner_axis));
  tiling.outer = element_count(loop.domain) / tiling.inner;
  if (tiling.inner > 1)
    tiling.width = static_cast<int>(std::gcd(loop.domain.back(), widest_vector));

  const std::int64_t vectors = tiling.inner / tiling.width;
  if (has_rows) {
    // A warp reduces without barriers, so a row gets more only when its registers would run out.
    tiling.lanes = std::max(power_of_two_for(vectors, warp),
                            power_of_two_for(divide_up(vectors, 4), largest_block));
    tiling.chunks = divide_up(vectors, tiling.lanes);
  } else {
    tiling.lanes = power_of_two_for(vectors, warp / tiling.width);
    tiling.slabs = divide_up(vectors, tiling.lanes);
  }
  // A block is whole warps, since they shuffle.
  tiling.groups =
      std::max(power_of_two_for(tiling.outer, std::max(1, usual_threads / tiling.lanes)),
               static_cast<int>(warp) / tiling.lanes);

  const std::int64_t turns = divide_up(tiling.outer, tiling.groups);
  // One strip needs no second kernel to merge the totals, which is worth some turns.
  if (!has_totals) {
    tiling.strips = std::min(turns, most_strips);
  } else if (turns > (has_rows ? 8 : 20)) {
    tiling.strips = std::min(divide_up(turns, 2), divide_up(4 * multiprocessors, tiling.slabs));
  }
  return tiling;
}

}  // namespace einloom::cuda
