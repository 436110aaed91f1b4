#include "targets/cpu/loops/loop.h"

#include "plan/loop.h"
#include "targets/cpu/combine.h"
#include "targets/cpu/subnormals.h"

namespace einloom::cpu {
namespace {

const std::byte* take_guard(plan::Loop& loop, const Environment& environment) {
  const std::optional<plan::Access> guard = plan::take_guard(loop, environment.buffers);
  return guard ? environment.address(*guard) : nullptr;
}

}  // namespace

LoopKernel::LoopKernel(plan::Loop loop, const Environment& environment, bool flushes_subnormals)
    : guard_(take_guard(loop, environment)),
      flushes_subnormals_(flushes_subnormals),
      program_(compile_tiles(loop, environment.buffers)),
      tiles_(program_.tiling.tiles()),
      chunks_(program_.tiling.chunks()) {
  for (std::int64_t points : program_.register_points) registers_.push_back(reserve(points * 4));

  const std::int64_t points = element_count(loop.domain);
  std::int64_t most_shares = tiles_;
  for (const Stream& stream : program_.streams) {
    const plan::Buffer& buffer = environment.buffers[stream.access.buffer];
    const int stream_number = static_cast<int>(walks_.size());
    Walk& walk = walks_.emplace_back(Walk{.dtype = buffer.dtype, .elements = buffer.elements});
    const auto outer = std::span(stream.access.strides).first(program_.tiling.axis + 1);
    if (tiles_ > 1 && std::ranges::count(outer, 0) != std::ssize(outer))
      moving_.push_back({stream_number, outer.back() * program_.tiling.chunk});
    if (!buffer.has_memory()) continue;
    walk.memory = environment.address(stream.access);
    walk.element_bytes = static_cast<std::int64_t>(size_of(buffer.dtype));
    if (stream.combine) {
      walk.totals = reserve(buffer.elements * sizeof(double));
      walk.element_bytes = sizeof(double);
      walk.identity = ir::identity_of(*stream.combine, buffer.dtype);
      accumulated_.push_back(stream_number);
      // Merging the shares' totals must stay a small part of the work.
      most_shares = std::clamp<std::int64_t>(points / buffer.elements / 16, 1, most_shares);
    } else if (plan::follows_points(stream.access, program_.tiling.domain) &&
               std::ranges::count(streamed_, walk.memory, &Walk::memory) == 0) {
      streamed_.push_back(walk);
    }
  }
  for (const Walk& walk : walks_) fixed_pointers_.push_back(walk.memory);
  for (std::int32_t& bits : program_.literals)
    fixed_pointers_.push_back(reinterpret_cast<std::byte*>(&bits));
  pointers_ = reserve((fixed_pointers_.size() + registers_.size()) * sizeof(std::byte*));
  offsets_ = reserve(walks_.size() * sizeof(std::int64_t));
  const Tiling& tiling = program_.tiling;
  whole_tile_ = counts_of(tiling.chunk);
  last_tile_ = counts_of(tiling.domain[tiling.axis] - (chunks_ - 1) * tiling.chunk);
  divide(most_shares, static_cast<double>(points) * static_cast<double>(loop.body.size()),
         environment.threads);
  prologue_ = calls_of(program_.prologue);
  body_ = calls_of(program_.body);
}

void LoopKernel::run(Share share) {
  start(share.scratch);
  run_tiles(share.of(tiles_), share.scratch);
}

void LoopKernel::start(std::byte* scratch) {
  auto** pointers = reinterpret_cast<std::byte**>(scratch + pointers_);
  std::ranges::transform(registers_, std::ranges::copy(fixed_pointers_, pointers).out,
                         [&](std::size_t offset) { return scratch + offset; });
  for (const int stream : accumulated_) {
    const Walk& walk = walks_[stream];
    pointers[stream] = scratch + *walk.totals;
    std::fill_n(reinterpret_cast<double*>(pointers[stream]), walk.elements, walk.identity);
  }
  std::fill_n(reinterpret_cast<std::int64_t*>(scratch + offsets_), walks_.size(), 0);
  execute(prologue_, whole_tile_, scratch);
}

void LoopKernel::run_tiles(Range tiles, std::byte* scratch) {
  if (is_skipped()) return;
  std::optional<WithoutSubnormals> flushing;
  if (flushes_subnormals_) flushing.emplace();
  std::int64_t chunk = tiles.begin == 0 ? 0 : tiles.begin % chunks_;
  for (std::int64_t tile = tiles.begin; tile < tiles.end; ++tile, ++chunk) {
    if (chunk == chunks_) chunk = 0;
    const bool jumps = tile == tiles.begin || chunk == 0;
    for (const auto& [stream, step] : moving_) {
      std::int64_t& offset = reinterpret_cast<std::int64_t*>(scratch + offsets_)[stream];
      const std::int64_t distance =
          jumps ? line_offset(stream, tile) + chunk * step - offset : step;
      offset += distance;
      reinterpret_cast<std::byte**>(scratch + pointers_)[stream] +=
          distance * walks_[stream].element_bytes;
    }
    execute(body_, chunk + 1 < chunks_ ? whole_tile_ : last_tile_, scratch);
  }
}

void LoopKernel::merge_totals(std::byte* scratch, int areas, std::size_t stride) {
  for (const int stream : accumulated_) {
    const Walk& walk = walks_[stream];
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
      points.begin / line * chunks_ + divide_up(points.begin % line, tiling.points());
  const std::int64_t end = points.end / line * chunks_ + points.end % line / tiling.points();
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
  switch (place.kind) {
    case Place::Kind::literal: return static_cast<int>(walks_.size()) + place.index;
    case Place::Kind::registers: return static_cast<int>(fixed_pointers_.size()) + place.index;
    default: return place.index;
  }
}

std::vector<TileCall> LoopKernel::calls_of(const std::vector<TileOperation>& operations) const {
  std::vector<TileCall> calls;
  calls.reserve(operations.size());
  for (const TileOperation& operation : operations) {
    TileCall& call = calls.emplace_back(TileCall{.function = operation.function,
                                                 .length = operation.length,
                                                 .level = operation.level,
                                                 .out = number_of(operation.out),
                                                 .mask = operation.mask});
    std::ranges::transform(operation.in, call.in.begin(),
                           [&](Place place) { return number_of(place); });
    if (operation.stream < 0) continue;
    call.stream = operation.stream;
    call.runs = &program_.streams[operation.stream].runs;
    call.first = program_.streams[operation.stream].access.offset;
  }
  return calls;
}

LoopKernel::Counts LoopKernel::counts_of(std::int64_t length) const {
  const auto at = [&](Level level) {
    return points_at(level, length * program_.tiling.inner_points, program_.tiling.row_length);
  };
  return {at(Level::uniform), at(Level::row), at(Level::point)};
}

std::int64_t LoopKernel::line_offset(int stream, std::int64_t tile) const {
  if (tile < chunks_) return 0;
  const Tiling& tiling = program_.tiling;
  std::int64_t offset = 0;
  std::int64_t line = tile / chunks_;
  for (int axis = tiling.axis - 1; axis > 0; line /= tiling.domain[axis--])
    offset += line % tiling.domain[axis] * program_.streams[stream].access.strides[axis];
  return offset;
}

void LoopKernel::execute(const std::vector<TileCall>& calls, const Counts& counts,
                         std::byte* scratch) const {
  const Tile tile{reinterpret_cast<std::byte**>(scratch + pointers_),
                  reinterpret_cast<const std::int64_t*>(scratch + offsets_), counts,
                  program_.tiling.row_length};
  for (const TileCall *call = calls.data(), *end = call + calls.size(); call != end;
       call += call->length)
    call->function({call, &tile});
}

}  // namespace einloom::cpu
