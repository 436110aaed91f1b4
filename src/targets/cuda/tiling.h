// How the threads of a grid share the points of a loop.
#pragma once

#include "targets/cuda/launches.h"

namespace einloom::cuda {

/// The domain is seen as `outer` lines of `inner` points. A group of `lanes` threads takes a line
/// at a time, of which each thread has `chunks` vectors of `width` points. A line is a row if the
/// loop has rows, and one vector if it has neither rows nor totals.
struct Tiling {
  int inner_axis = 0;  // the first axis within a line
  std::int64_t outer = 1, inner = 1;
  int width = 1;
  int lanes = 1;
  int groups = 1;  // in a block
  std::int64_t chunks = 1;
  std::int64_t slabs = 1;   // blocks side by side on a line, which then is no row
  std::int64_t strips = 1;  // blocks that take different lines, and each give a part of a total

  int threads() const { return lanes * groups; }
  /// Whether a thread can keep something of each of its points in registers.
  bool fits_registers() const { return chunks <= 4; }
};

/// Chooses the tiling, and splits the last axis of the domain where that needs it.
Tiling tile(plan::Loop& loop, int multiprocessors);

/// The first axis along which `access` moves, or the rank.
int first_moving_axis(const plan::Access& access);

/// Adds the kernel of a loop. Its totals must move along every axis of a line and no other. Each
/// strip writes its part of them one line further.
void add_loop_kernel(Launches& launches, const plan::Loop& loop, const Tiling& tiling);

}  // namespace einloom::cuda
