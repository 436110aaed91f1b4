// Runs a fused loop, tile by tile.
#pragma once

#include "targets/cpu/kernel.h"
#include "targets/cpu/lookahead.h"
#include "targets/cpu/tile_program.h"

namespace einloom::cpu {

class LoopKernel final : public Kernel {
 public:
  LoopKernel(plan::Loop loop, const Environment& environment);

  void run(Share share) override;
  void finish(std::byte* scratch) override { merge_totals(scratch, shares(), scratch_bytes()); }

  // For another kernel to run the loop in pieces. Each scratch area is started once, each tile is
  // run once in any of them, and then the totals are merged.

  void start(std::byte* scratch);
  void run_tiles(Range tiles, std::byte* scratch);
  void merge_totals(std::byte* scratch, int areas, std::size_t stride);

  std::int64_t points() const { return element_count(program_.tiling.domain); }
  /// The tiles that lie wholly within these points.
  Range tiles_within(Range points) const;
  /// Asks for the memory that the loop streams through at these points, other than `cached`.
  void request(Range points, const void* cached, Lookahead& lookahead) const;

 private:
  /// A stream's memory.
  struct Walk {
    DType dtype = DType::f32;
    std::int64_t elements = 0;
    std::byte* memory = nullptr;
    std::int64_t element_bytes = 0;
    std::optional<std::size_t> totals;  // in the scratch area
  };

  /// An operation whose places are numbers in the table of pointers: streams, then registers, then
  /// literals, then one for no place.
  struct Resolved {
    TileOperation operation;
    int out = 0;
    std::array<int, most_operands> in{};
  };

  bool is_skipped() const { return guard_ != nullptr && *guard_ == std::byte{0}; }
  int number_of(Place place) const;
  std::vector<Resolved> resolved(const std::vector<TileOperation>& operations) const;

  /// Each stream's offset at a chunk of the `outer`th position on the leading axes.
  void seek(std::int64_t outer, std::int64_t chunk, std::int64_t* offsets) const;
  void move(int axis, std::int64_t steps, std::int64_t* offsets) const;
  void execute(const std::vector<Resolved>& operations, std::int64_t points,
               std::byte* scratch) const;

  const std::byte* guard_;  // if the loop has one
  TileProgram program_;
  std::vector<Walk> walks_;
  std::vector<Walk> streamed_;  // those with consecutive elements at consecutive points, once each
  std::vector<std::int32_t> literals_;  // a whole vector of each
  std::vector<std::size_t> registers_;
  std::size_t pointers_ = 0, offsets_ = 0;
  std::vector<Resolved> prologue_, body_;
};

/// One kernel for both. `producer` has `rows`, and writes `result`.
KernelPtr with_epilogue(KernelPtr producer, std::unique_ptr<LoopKernel> loop, const void* result);

}  // namespace einloom::cpu
