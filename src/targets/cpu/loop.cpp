#include "targets/cpu/loop.h"

#include "plan/loop.h"
#include "targets/cpu/combine.h"

namespace einloom::cpu {
namespace {

const std::byte* take_guard(plan::Loop& loop, const Environment& environment) {
  const std::optional<plan::Access> guard = plan::take_guard(loop, environment.buffers);
  return guard ? environment.address(*guard) : nullptr;
}

}  // namespace

LoopKernel::LoopKernel(plan::Loop loop, const Environment& environment)
    : guard_(take_guard(loop, environment)), program_(compile_tiles(loop, environment.buffers)) {
  for (std::int32_t bits : program_.literals)
    literals_.insert(literals_.end(), widest_vector, bits);
  for (std::int64_t points : program_.register_points) registers_.push_back(reserve(points * 4));

  const std::int64_t points = element_count(loop.domain);
  std::int64_t most_shares = program_.tiling.tiles();
  for (const Stream& stream : program_.streams) {
    const plan::Buffer& buffer = environment.buffers[stream.access.buffer];
    Walk& walk = walks_.emplace_back(Walk{.dtype = buffer.dtype, .elements = buffer.elements});
    if (!buffer.has_memory()) continue;
    walk.memory = environment.address(stream.access);
    walk.element_bytes = static_cast<std::int64_t>(size_of(buffer.dtype));
    if (stream.combine) {
      walk.totals = reserve(buffer.elements * sizeof(double));
      // Merging the shares' totals must stay a small part of the work.
      most_shares = std::clamp<std::int64_t>(points / buffer.elements / 16, 1, most_shares);
    } else if (plan::follows_points(stream.access, program_.tiling.domain) &&
               std::ranges::count(streamed_, walk.memory, &Walk::memory) == 0) {
      streamed_.push_back(walk);
    }
  }
  pointers_ = reserve((walks_.size() + registers_.size() + program_.literals.size() + 1) *
                      sizeof(std::byte*));
  offsets_ = reserve(walks_.size() * sizeof(std::int64_t));
  divide(most_shares, static_cast<double>(points) * static_cast<double>(loop.body.size()),
         environment.threads);
  prologue_ = resolved(program_.prologue);
  body_ = resolved(program_.body);
}

void LoopKernel::run(Share share) {
  start(share.scratch);
  run_tiles(share.of(program_.tiling.tiles()), share.scratch);
}

void LoopKernel::start(std::byte* scratch) {
  auto** pointers = reinterpret_cast<std::byte**>(scratch + pointers_) + walks_.size();
  for (std::size_t offset : registers_) *pointers++ = scratch + offset;
  for (std::size_t i = 0; i < literals_.size(); i += widest_vector) {
    *pointers++ = reinterpret_cast<std::byte*>(&literals_[i]);
  }
  *pointers = nullptr;
  for (std::size_t stream = 0; stream < walks_.size(); ++stream) {
    const Walk& walk = walks_[stream];
    if (!walk.totals) continue;
    std::fill_n(reinterpret_cast<double*>(scratch + *walk.totals), walk.elements,
                ir::identity_of(*program_.streams[stream].combine, walk.dtype));
  }
  std::fill_n(reinterpret_cast<std::int64_t*>(scratch + offsets_), walks_.size(), 0);
  execute(prologue_, program_.tiling.points(), scratch);
}

void LoopKernel::run_tiles(Range tiles, std::byte* scratch) {
  if (is_skipped()) return;
  auto* offsets = reinterpret_cast<std::int64_t*>(scratch + offsets_);
  const Tiling& tiling = program_.tiling;
  const std::int64_t chunks = tiling.chunks();
  std::int64_t chunk = tiles.begin % chunks;
  for (std::int64_t tile = tiles.begin; tile < tiles.end; ++tile, ++chunk) {
    if (chunk == chunks) chunk = 0;
    if (tile == tiles.begin || chunk == 0) {
      seek(tile / chunks, chunk, offsets);
    } else {
      move(tiling.axis, tiling.chunk, offsets);
    }
    const std::int64_t length =
        std::min(tiling.chunk, tiling.domain[tiling.axis] - chunk * tiling.chunk);
    execute(body_, length * tiling.inner_points, scratch);
  }
}

void LoopKernel::merge_totals(std::byte* scratch, int areas, std::size_t stride) {
  for (std::size_t stream = 0; stream < walks_.size(); ++stream) {
    const Walk& walk = walks_[stream];
    if (!walk.totals) continue;
    auto* totals = reinterpret_cast<double*>(scratch + *walk.totals);
    for (int area = 1; area < areas; ++area) {
      const auto* more = reinterpret_cast<const double*>(scratch + area * stride + *walk.totals);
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

Range LoopKernel::tiles_within(Range points) const {
  const Tiling& tiling = program_.tiling;
  const std::int64_t line = tiling.domain[tiling.axis] * tiling.inner_points;  // of all chunks
  const std::int64_t begin =
      points.begin / line * tiling.chunks() + divide_up(points.begin % line, tiling.points());
  const std::int64_t end =
      points.end / line * tiling.chunks() + points.end % line / tiling.points();
  return {begin, std::max(begin, end)};
}

void LoopKernel::request(Range points, const void* cached, Lookahead& lookahead) const {
  for (const Walk& walk : streamed_) {
    if (walk.memory == cached) continue;
    lookahead.request(walk.memory + points.begin * walk.element_bytes,
                      (points.end - points.begin) * walk.element_bytes);
  }
}

int LoopKernel::number_of(Place place) const {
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

std::vector<LoopKernel::Resolved> LoopKernel::resolved(
    const std::vector<TileOperation>& operations) const {
  std::vector<Resolved> result;
  result.reserve(operations.size());
  for (const TileOperation& operation : operations) {
    Resolved& last = result.emplace_back(Resolved{operation, number_of(operation.out)});
    std::ranges::transform(operation.in, last.in.begin(),
                           [&](Place place) { return number_of(place); });
  }
  return result;
}

void LoopKernel::seek(std::int64_t outer, std::int64_t chunk, std::int64_t* offsets) const {
  const Tiling& tiling = program_.tiling;
  std::fill_n(offsets, walks_.size(), 0);
  move(tiling.axis, chunk * tiling.chunk, offsets);
  for (int axis = tiling.axis - 1; axis > 0; --axis) {
    move(axis, outer % tiling.domain[axis], offsets);
    outer /= tiling.domain[axis];
  }
}

void LoopKernel::move(int axis, std::int64_t steps, std::int64_t* offsets) const {
  for (const Stream& stream : program_.streams) *offsets++ += steps * stream.access.strides[axis];
}

void LoopKernel::execute(const std::vector<Resolved>& operations, std::int64_t points,
                         std::byte* scratch) const {
  auto** pointers = reinterpret_cast<std::byte**>(scratch + pointers_);
  const auto* offsets = reinterpret_cast<const std::int64_t*>(scratch + offsets_);
  for (std::size_t i = 0; i < walks_.size(); ++i) {
    const Walk& walk = walks_[i];
    pointers[i] = walk.totals ? scratch + *walk.totals + offsets[i] * sizeof(double)
                              : walk.memory + offsets[i] * walk.element_bytes;
  }
  TileArguments tile{.row_length = program_.tiling.row_length};
  const std::array counts = {points_at(Level::uniform, points, tile.row_length),
                             points_at(Level::row, points, tile.row_length), points};
  for (const auto& [operation, out, in] : operations) {
    tile.out = pointers[out];
    tile.in = {pointers[in[0]], pointers[in[1]], pointers[in[2]], pointers[in[3]]};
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

}  // namespace einloom::cpu
