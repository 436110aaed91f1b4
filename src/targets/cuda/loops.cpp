// Loops. Their totals are merged in stages and in a fixed order, never by atomics.
#include <algorithm>
#include <utility>

#include "base/dtype.h"
#include "plan/loop.h"
#include "targets/cuda/tiling.h"

namespace einloom::cuda {
namespace {

using Kind = plan::Instruction::Kind;

/// Values that are still to be merged into a target, which does not move along the merged axes.
struct Reduction {
  plan::View values;
  ir::Combine combine;
  plan::Access target;
};

/// As totals of columns if neighbours in memory stay apart, and else along rows.
void add_reduction(Launches& launches, const Reduction& reduction) {
  const Shape& shape = reduction.values.shape;
  const plan::View target{reduction.target, shape};
  const auto is_kept = [&](int axis) { return target.strides[axis] != 0; };
  plan::Order order = plan::memory_order(reduction.values);
  std::ranges::stable_partition(order, [&](int axis) { return shape[axis] == 1; });
  const bool by_columns = is_kept(order.back());
  std::ranges::stable_partition(order, [&](int axis) { return is_kept(axis) != by_columns; });

  plan::LoopBuilder loop(launches.plan(), shape, order);
  const int value = loop.load(reduction.values);
  std::int64_t row_length = 1;
  if (by_columns) {
    loop.accumulate(value, reduction.combine, target);
  } else {
    loop.store(loop.add({.kind = Kind::reduce,
                         .dtype = launches.dtype(reduction.values),
                         .operands = {value},
                         .combine = reduction.combine}),
               target);
    for (int axis : order) row_length *= is_kept(axis) ? 1 : shape[axis];
  }
  add_loop(launches, loop.finish(row_length));
}

/// Whether each thread can keep its points of a total in registers, from line to line.
bool is_held_by_threads(const plan::Instruction& total, const Tiling& tiling) {
  return first_moving_axis(total.access) >= tiling.inner_axis && tiling.fits_registers();
}

/// The parts of a total keep their digits, also if its target is bf16.
DType unrounded(DType dtype) { return is_float(dtype) ? DType::f32 : dtype; }

/// Has the loop store each point's value, and gives the rest of the work.
Reduction spill(Launches& launches, const plan::Loop& loop, plan::Instruction& total) {
  const plan::View values = launches.temporary(unrounded(total.dtype), loop.domain);
  total.kind = Kind::store;
  return {values, total.combine, std::exchange(total.access, values)};
}

/// Has each strip write a whole line of its own, and gives the rest of the work.
Reduction divide(Launches& launches, const plan::Loop& loop, plan::Instruction& total,
                 const Tiling& tiling) {
  Shape shape = loop.domain;
  std::fill_n(shape.begin(), tiling.inner_axis, 1);
  shape.insert(shape.begin(), tiling.strips);
  const plan::View parts = launches.temporary(unrounded(total.dtype), shape);
  plan::Access target = std::exchange(total.access, parts);
  total.access.strides.erase(total.access.strides.begin());
  target.strides.insert(target.strides.begin(), 0);
  return {parts, total.combine, target};
}

}  // namespace

void add_loop(Launches& launches, plan::Loop loop) {
  const Tiling tiling = tile(loop, launches.gpu().properties().multiprocessors);
  std::vector<Reduction> rest;
  for (plan::Instruction& line : loop.body) {
    if (line.kind != Kind::accumulate) continue;
    const auto along_line = std::span(line.access.strides).subspan(tiling.inner_axis);
    if (is_held_by_threads(line, tiling)) {
      if (tiling.strips > 1 || std::ranges::count(along_line, 0) > 0)
        rest.push_back(divide(launches, loop, line, tiling));
    } else if (loop.body.size() == 2) {  // it only loads, so the values are in memory already
      add_reduction(launches, {{loop.body[0].access, loop.domain}, line.combine, line.access});
      return;
    } else {
      rest.push_back(spill(launches, loop, line));
    }
  }
  add_loop_kernel(launches, loop, tiling);
  for (const Reduction& reduction : rest) add_reduction(launches, reduction);
}

}  // namespace einloom::cuda
