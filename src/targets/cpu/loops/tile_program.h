// A loop's body as a list of tile operations.
#pragma once

#include "plan/plan.h"
#include "targets/cpu/loops/tile.h"
#include "targets/cpu/vector_targets.h"

namespace einloom::cpu {

/// Cuts a loop's domain into boxes: one position on each axis before `axis`, a chunk of `axis`,
/// and all of the axes after it. So every tile has the same layout, and holds whole rows.
struct Tiling {
  explicit Tiling(const plan::Loop& loop);

  Shape domain;  // the loop's, behind an axis of size 1
  int axis = 0;
  std::int64_t chunk = 1;
  std::int64_t inner_points = 1;  // in the axes after `axis`
  std::int64_t row_length = 1;

  std::int64_t chunks() const { return divide_up(domain[axis], chunk); }
  std::int64_t tiles() const { return element_count(std::span(domain).first(axis)) * chunks(); }
  std::int64_t points() const { return chunk * inner_points; }
};

/// How many lanes a value fills in a tile of this many points.
constexpr std::int64_t points_at(Level level, std::int64_t points, std::int64_t row_length) {
  if (level == Level::uniform) return widest_vector;  // a whole one is the quickest to write
  return level == Level::row ? points / row_length : points;
}

/// A buffer as the tiles walk through it.
struct Stream {
  plan::Access access;  // with strides for `Tiling::domain`
  Runs runs;
  /// Set if it is accumulated: then each share works on totals of its own.
  std::optional<ir::Combine> combine;
};

/// Where an operation finds an operand or leaves its result.
struct Place {
  enum class Kind { none, registers, stream, literal };

  Kind kind = Kind::none;
  int index = 0;
  bool operator==(const Place&) const = default;
};

struct TileOperation {
  TileFunction function = nullptr;
  Level level = Level::point;  // decides `TileArguments::count`
  Place out;
  std::array<Place, most_operands> in;
  std::array<std::int64_t, most_operands> mask{};
  int stream = -1;  // if it walks the runs of one
  int length = 1;   // as in `TileCall`
};

struct TileProgram {
  Tiling tiling;
  std::vector<Stream> streams;
  std::vector<std::int32_t> literals;  // the bits of each
  std::vector<std::int64_t> register_points;
  std::vector<TileOperation> prologue;  // gives the same for every tile, so it runs only once
  std::vector<TileOperation> body;
};

TileProgram compile_tiles(const plan::Loop& loop, std::span<const plan::Buffer> buffers);

}  // namespace einloom::cpu
