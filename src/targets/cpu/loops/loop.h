// Runs a fused loop, tile by tile.
#pragma once

#include "targets/cpu/kernel.h"
#include "targets/cpu/lookahead.h"
#include "targets/cpu/loops/tile_program.h"

namespace einloom::cpu {

class LoopKernel final : public Kernel {
 public:
  LoopKernel(plan::Loop loop, const Environment& environment, bool flushes_subnormals);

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
    std::int64_t element_bytes = 0;     // of the totals, if it has any
    std::optional<std::size_t> totals;  // in the scratch area
    double identity = 0;                // at which they start
  };

  /// A stream that differs from tile to tile, and the elements between its chunks.
  struct Moving {
    int stream = 0;
    std::int64_t step = 0;
  };

  /// The points of a tile, by `Level`.
  using Counts = std::array<std::int64_t, 3>;

  bool is_skipped() const { return guard_ != nullptr && *guard_ == std::byte{0}; }
  /// In the table of pointers: streams, then literals, then registers.
  int number_of(Place place) const;
  std::vector<TileCall> calls_of(const std::vector<TileOperation>& operations) const;

  /// Of a tile with `length` positions of the tiling's axis.
  Counts counts_of(std::int64_t length) const;
  /// A stream's offset at the first chunk of the position on the leading axes that `tile` has.
  std::int64_t line_offset(int stream, std::int64_t tile) const;
  void execute(const std::vector<TileCall>& calls, const Counts& counts, std::byte* scratch) const;

  const std::byte* guard_;  // if the loop has one
  bool flushes_subnormals_;
  TileProgram program_;
  std::int64_t tiles_, chunks_;  // of the tiling
  Counts whole_tile_{}, last_tile_{};
  std::vector<Walk> walks_;
  std::vector<Moving> moving_;
  std::vector<int> accumulated_;  // the streams that have totals
  std::vector<Walk> streamed_;  // those with consecutive elements at consecutive points, once each
  std::vector<std::byte*> fixed_pointers_;  // of the streams and the literals
  std::vector<std::size_t> registers_;
  std::size_t pointers_ = 0, offsets_ = 0;
  std::vector<TileCall> prologue_, body_;
};

/// One kernel for both. `producer` has `rows`, and writes `result`.
KernelPtr with_epilogue(KernelPtr producer, std::unique_ptr<LoopKernel> loop, const void* result);

}  // namespace einloom::cpu
