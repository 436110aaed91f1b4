// Runs a fused loop, tile by tile.
#include "targets/cpu/combine.h"
#include "targets/cpu/kernel.h"
#include "targets/cpu/tile_program.h"

namespace einloom::cpu {
namespace {

class LoopKernel final : public Kernel {
 public:
  LoopKernel(const plan::Loop& loop, const Environment& environment)
      : program_(compile_tiles(loop, environment.buffers)) {
    for (std::int32_t bits : program_.literals)
      literals_.insert(literals_.end(), widest_vector, bits);
    for (std::int64_t points : program_.register_points) registers_.push_back(reserve(points * 4));

    const std::int64_t points = element_count(loop.domain);
    std::int64_t most_shares = program_.tiling.tiles();
    for (const Stream& stream : program_.streams) {
      const plan::Buffer& buffer = environment.buffers[stream.access.buffer];
      Walk& walk = walks_.emplace_back(Walk{.dtype = buffer.dtype, .elements = buffer.elements});
      if (buffer.has_memory()) {
        walk.memory = environment.address(stream.access);
        walk.element_bytes = static_cast<std::int64_t>(size_of(buffer.dtype));
      }
      if (stream.combine) {
        walk.totals = reserve(buffer.elements * sizeof(double));
        // Merging the shares' totals must stay a small part of the work.
        most_shares = std::clamp<std::int64_t>(points / buffer.elements / 16, 1, most_shares);
      }
    }
    pointers_ = reserve((walks_.size() + registers_.size() + program_.literals.size() + 1) *
                        sizeof(std::byte*));
    offsets_ = reserve(walks_.size() * sizeof(std::int64_t));
    divide(most_shares, static_cast<double>(points) * static_cast<double>(program_.body.size()),
           environment.threads);
    prologue_ = resolved(program_.prologue);
    body_ = resolved(program_.body);
  }

  void run(Share share) override {
    auto** pointers = scratch_at<std::byte*>(share, pointers_);
    auto* offsets = scratch_at<std::int64_t>(share, offsets_);
    start(share, pointers);

    const Tiling& tiling = program_.tiling;
    const Range tiles = share.of(tiling.tiles());
    const std::int64_t chunks = tiling.chunks();
    std::int64_t chunk = tiles.begin % chunks;
    for (std::int64_t tile = tiles.begin; tile < tiles.end; ++tile, ++chunk) {
      if (chunk == chunks) chunk = 0;
      tile == tiles.begin || chunk == 0 ? seek(tile / chunks, chunk, offsets) : advance(offsets);
      for (std::size_t i = 0; i < walks_.size(); ++i) {
        const Walk& walk = walks_[i];
        pointers[i] = walk.totals ? share.scratch + *walk.totals + offsets[i] * sizeof(double)
                                  : walk.memory + offsets[i] * walk.element_bytes;
      }
      if (tile == tiles.begin) execute(prologue_, tiling.points(), pointers, offsets);
      const std::int64_t length =
          std::min(tiling.chunk, tiling.domain[tiling.axis] - chunk * tiling.chunk);
      execute(body_, length * tiling.inner_points, pointers, offsets);
    }
  }

  void finish(std::byte* scratch) override {
    for (std::size_t stream = 0; stream < walks_.size(); ++stream) {
      const Walk& walk = walks_[stream];
      if (!walk.totals) continue;
      auto* totals = reinterpret_cast<double*>(scratch + *walk.totals);
      for (int share = 1; share < shares(); ++share) {
        const auto* more =
            reinterpret_cast<const double*>(scratch + share * scratch_bytes() + *walk.totals);
        std::transform(totals, totals + walk.elements, more, totals, [&](double a, double b) {
          return combined_totals(*program_.streams[stream].combine, walk.dtype, a, b);
        });
      }
      if (walk.dtype == DType::f32) {
        std::copy_n(totals, walk.elements, reinterpret_cast<float*>(walk.memory));
      } else {
        std::copy_n(totals, walk.elements, reinterpret_cast<std::int32_t*>(walk.memory));
      }
    }
  }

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
    std::array<int, 3> in{};
  };

  int number_of(Place place) const {
    const int streams = static_cast<int>(walks_.size());
    const int registers = static_cast<int>(registers_.size());
    switch (place.kind) {
      case Place::Kind::stream: return place.index;
      case Place::Kind::registers: return streams + place.index;
      case Place::Kind::literal: return streams + registers + place.index;
      case Place::Kind::none: break;
    }
    return streams + registers + static_cast<int>(program_.literals.size());
  }

  std::vector<Resolved> resolved(const std::vector<TileOperation>& operations) const {
    std::vector<Resolved> result;
    result.reserve(operations.size());
    for (const TileOperation& o : operations) {
      result.push_back(
          {o, number_of(o.out), {number_of(o.in[0]), number_of(o.in[1]), number_of(o.in[2])}});
    }
    return result;
  }

  void start(Share share, std::byte** pointers) {
    pointers += walks_.size();
    for (std::size_t offset : registers_) *pointers++ = share.scratch + offset;
    for (std::size_t i = 0; i < literals_.size(); i += widest_vector) {
      *pointers++ = reinterpret_cast<std::byte*>(&literals_[i]);
    }
    *pointers = nullptr;
    for (std::size_t stream = 0; stream < walks_.size(); ++stream) {
      const Walk& walk = walks_[stream];
      if (!walk.totals) continue;
      std::fill_n(scratch_at<double>(share, *walk.totals), walk.elements,
                  ir::identity_of(*program_.streams[stream].combine, walk.dtype));
    }
  }

  /// Each stream's offset at a chunk of the `outer`th position on the leading axes.
  void seek(std::int64_t outer, std::int64_t chunk, std::int64_t* offsets) const {
    const Tiling& tiling = program_.tiling;
    std::fill_n(offsets, walks_.size(), 0);
    move(tiling.axis, chunk * tiling.chunk, offsets);
    for (int axis = tiling.axis - 1; axis > 0; --axis) {
      move(axis, outer % tiling.domain[axis], offsets);
      outer /= tiling.domain[axis];
    }
  }

  void advance(std::int64_t* offsets) const {
    move(program_.tiling.axis, program_.tiling.chunk, offsets);
  }

  void move(int axis, std::int64_t steps, std::int64_t* offsets) const {
    for (const Stream& stream : program_.streams) *offsets++ += steps * stream.access.strides[axis];
  }

  void execute(const std::vector<Resolved>& operations, std::int64_t points,
               std::byte* const* pointers, const std::int64_t* offsets) const {
    TileArguments tile{.row_length = program_.tiling.row_length};
    const std::array counts = {points_at(Level::uniform, points, tile.row_length),
                               points_at(Level::row, points, tile.row_length), points};
    for (const auto& [operation, out, in] : operations) {
      tile.out = pointers[out];
      tile.in = {pointers[in[0]], pointers[in[1]], pointers[in[2]]};
      tile.mask = operation.mask;
      tile.count = counts[static_cast<int>(operation.level)];
      if (operation.stream >= 0) {
        const Stream& stream = program_.streams[operation.stream];
        tile.runs = &stream.runs;
        tile.first = stream.access.offset + offsets[operation.stream];
      }
      operation.function(tile);
    }
  }

  TileProgram program_;
  std::vector<Walk> walks_;
  std::vector<std::int32_t> literals_;  // a whole vector of each
  std::vector<std::size_t> registers_;
  std::size_t pointers_ = 0, offsets_ = 0;
  std::vector<Resolved> prologue_, body_;
};

}  // namespace

KernelPtr make_loop(const plan::Loop& loop, const Environment& environment) {
  return std::make_unique<LoopKernel>(loop, environment);
}

}  // namespace einloom::cpu
