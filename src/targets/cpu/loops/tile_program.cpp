#include "targets/cpu/loops/tile_program.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/dtype.h"
#include "targets/cpu/loops/tile_joining.h"
#include "targets/cpu/loops/tile_registers.h"

namespace einloom::cpu {
namespace {

using plan::Instruction;
using Kind = Instruction::Kind;

// Long enough to hide the cost of a call, and short enough that several fit the first-level cache.
constexpr std::int64_t points_per_tile = 1024;

void list_places(Runs& runs) {
  const std::int64_t reach = (runs.length - 1) * runs.stride;
  const auto [first, last] = std::ranges::minmax(runs.starts);
  if (!std::in_range<std::int32_t>(last - first + std::abs(reach))) return;
  runs.lowest = first + std::min<std::int64_t>(reach, 0);
  for (std::int64_t start : runs.starts) {
    for (std::int64_t i = 0; i < runs.length; ++i)
      runs.places.push_back(static_cast<std::int32_t>(start + i * runs.stride - runs.lowest));
  }
}

/// The runs in which `strides` visit the box of `sizes`.
Runs runs_of(const Shape& sizes, std::span<const std::int64_t> strides) {
  Runs runs;
  auto axis = std::ssize(sizes) - 1;
  for (; axis >= 0; --axis) {
    if (sizes[axis] == 1) continue;
    if (runs.length == 1) runs.stride = strides[axis];
    if (strides[axis] != runs.stride * runs.length) break;
    runs.length *= sizes[axis];
  }
  for (; axis >= 0; --axis) {
    const std::size_t inner = runs.starts.size();
    for (std::size_t i = inner; i < inner * sizes[axis]; ++i)
      runs.starts.push_back(runs.starts[i - inner] + strides[axis]);
  }
  runs.coincide =
      runs.starts.size() > 1 && std::ranges::count(runs.starts, 0) == runs.starts.size();
  const bool fills_vectors = runs.length >= widest_vector / 2 || runs.starts.size() == 1;
  if (!fills_vectors || (runs.stride != 0 && runs.stride != 1)) list_places(runs);
  return runs;
}

struct Value {
  Place place;
  Level level = Level::uniform;
  bool same_in_every_tile = true;
};

/// Gives each value a register of its own; `assign_registers` then shares them.
class Compiler {
 public:
  Compiler(const plan::Loop& loop, std::span<const plan::Buffer> buffers)
      : loop_(loop), buffers_(buffers), program_{Tiling(loop)} {}

  TileProgram run() && {
    std::vector<Value> values(loop_.body.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!loop_.body[i].writes()) values[i] = compute(loop_.body[i], values);
    }
    // Writing comes last, and only from registers, so that every load sees old values.
    std::vector<TileOperation> writes;
    for (const Instruction& line : loop_.body) {
      if (line.writes()) writes.push_back(write(line, values[line.operands[0]]));
    }
    program_.body.insert(program_.body.end(), writes.begin(), writes.end());
    join_operations(program_);
    assign_registers(program_, memory_.store[2]);
    chain_operations(program_);
    return std::move(program_);
  }

 private:
  const Tiling& tiling() const { return program_.tiling; }

  Value compute(const Instruction& line, const std::vector<Value>& values) {
    if (line.kind == Kind::load) return load(line);
    const DType operand_type = loop_.body[line.operands.back()].dtype;
    std::vector<Value> operands;
    operands.reserve(line.operands.size());
    for (int operand : line.operands) operands.push_back(values[operand]);
    if (line.kind == Kind::cast) return cast(operands[0], operand_type, line.dtype);
    if (line.kind == Kind::reduce) {
      return emit(reductions(line).reduce.at(static_cast<int>(line.combine)), Level::row,
                  {spread_to(operands[0], Level::point)});
    }
    const Level level = std::ranges::max(operands, {}, &Value::level).level;
    for (Value& operand : operands) {
      if (operand.level != Level::uniform) operand = spread_to(operand, level);
    }
    return emit(scalar_function(line.scalar, operand_type), level, operands);
  }

  const MemoryFunctions::Reductions& reductions(const Instruction& line) const {
    return line.dtype == DType::f32 ? memory_.of_floats : memory_.of_ints;
  }

  Value emit(TileFunction function, Level level, const std::vector<Value>& operands,
             int stream = -1) {
    TileOperation operation{.function = function, .level = level, .stream = stream};
    bool same_in_every_tile = true;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      operation.in.at(i) = operands[i].place;
      operation.mask.at(i) = operands[i].level == Level::uniform ? 0 : -1;
      same_in_every_tile &= operands[i].same_in_every_tile;
    }
    operation.out = {Place::Kind::registers, static_cast<int>(program_.register_points.size())};
    program_.register_points.push_back(points_at(level, tiling().points(), tiling().row_length));
    (same_in_every_tile ? program_.prologue : program_.body).push_back(operation);
    return {operation.out, level, same_in_every_tile};
  }

  Value spread_to(const Value& value, Level level) {
    if (value.level == level) return value;
    for (const auto& [from, spread] : spreads_) {
      if (from == value.place && spread.level == level) return spread;
    }
    return spreads_.emplace_back(value.place, emit(memory_.spread, level, {value})).second;
  }

  Value convert(const Value& value, Conversion conversion) {
    return emit(conversion_function(conversion), value.level, {value});
  }

  Value encoded(const Value& value, DType dtype) {
    if (dtype == DType::f16) return convert(value, Conversion::encode_f16);
    return dtype == DType::bf16 ? convert(value, Conversion::encode_bf16) : value;
  }

  Value decoded(const Value& value, DType dtype) {
    if (dtype == DType::f16) return convert(value, Conversion::decode_f16);
    return dtype == DType::bf16 ? convert(value, Conversion::decode_bf16) : value;
  }

  Value cast(Value value, DType from, DType to) {
    if (to == DType::boolean) {
      return convert(value, is_float(from) ? Conversion::float_to_bool : Conversion::int_to_bool);
    }
    if (is_float(from) != is_float(to)) {
      value = convert(value, is_float(from) ? Conversion::float_to_int : Conversion::int_to_float);
    }
    return decoded(encoded(value, to), to);
  }

  /// The first of the axes of `Tiling::domain` that make up a row.
  int first_row_axis() const {
    int axis = static_cast<int>(tiling().domain.size());
    for (std::int64_t points = 1; points < tiling().row_length;) points *= tiling().domain[--axis];
    return axis;
  }

  static bool stands_still(std::span<const std::int64_t> strides) {
    return std::ranges::all_of(strides, [](std::int64_t stride) { return stride == 0; });
  }

  /// The stream's memory, as a value that is there already.
  Value add_stream(const Instruction& line) {
    Stream stream{line.access};
    Shape& strides = stream.access.strides;
    strides.insert(strides.begin(), 0);
    if (line.kind == Kind::accumulate) stream.combine = line.combine;

    Level level = Level::point;
    if (!stream.combine && tiling().row_length > 1 &&
        stands_still(std::span(strides).subspan(first_row_axis()))) {
      level = Level::row;
    }
    if (line.kind == Kind::load && stands_still(strides)) level = Level::uniform;

    const int axis = tiling().axis;
    const int end = level == Level::row ? first_row_axis() : static_cast<int>(strides.size());
    Shape box(tiling().domain.begin() + axis, tiling().domain.begin() + end);
    box[0] = tiling().chunk;
    stream.runs = level == Level::uniform ? Runs{widest_vector, 0}
                                          : runs_of(box, std::span(strides).subspan(axis));
    const bool repeats = tiling().tiles() > 1 && stands_still(std::span(strides).first(axis + 1));
    // The prologue reads these before the first store, and uniform values exist only there.
    const bool same_in_every_tile = level == Level::uniform || repeats;
    program_.streams.push_back(std::move(stream));
    return {{Place::Kind::stream, static_cast<int>(program_.streams.size()) - 1},
            level,
            same_in_every_tile};
  }

  bool is_written(plan::BufferId buffer) const {
    return std::ranges::any_of(loop_.body, [&](const Instruction& line) {
      return line.writes() && line.access.buffer == buffer;
    });
  }

  Value load(const Instruction& line) {
    const plan::Buffer& buffer = buffers_[line.access.buffer];
    if (buffer.kind == plan::Buffer::Kind::literal) {
      program_.literals.push_back(is_float(buffer.dtype)
                                      ? std::bit_cast<std::int32_t>(static_cast<float>(buffer.fill))
                                      : static_cast<std::int32_t>(buffer.fill));
      return {{Place::Kind::literal, static_cast<int>(program_.literals.size()) - 1}};
    }
    const Value memory = add_stream(line);
    const int stream = memory.place.index;
    if (buffer.kind == plan::Buffer::Kind::counter)
      return emit(memory_.counter, memory.level, {memory}, stream);
    const std::size_t bytes = size_of(buffer.dtype);
    if (bytes == 4 && memory.level == Level::uniform) {
      const bool needs_copy = is_written(line.access.buffer);
      return needs_copy ? emit(memory_.spread, memory.level, {memory}) : memory;
    }
    if (bytes == 4 && program_.streams[stream].runs.is_contiguous()) return memory;
    return decoded(emit(memory_.load.at(bytes / 2), memory.level, {memory}, stream), buffer.dtype);
  }

  TileOperation write(const Instruction& line, Value value) {
    const Value memory = add_stream(line);
    value = spread_to(encoded(value, line.dtype), memory.level);
    if (value.place.kind == Place::Kind::stream &&
        is_written(program_.streams[value.place.index].access.buffer)) {
      value = emit(memory_.load[2], value.level, {value}, value.place.index);
    }
    const TileFunction function =
        line.kind == Kind::store ? memory_.store.at(size_of(line.dtype) / 2)
                                 : reductions(line).accumulate.at(static_cast<int>(line.combine));
    return {.function = function,
            .level = memory.level,
            .out = memory.place,
            .in = {value.place},
            .stream = memory.place.index};
  }

  const plan::Loop& loop_;
  std::span<const plan::Buffer> buffers_;
  MemoryFunctions memory_ = memory_functions();
  TileProgram program_;
  std::vector<std::pair<Place, Value>> spreads_;
};

}  // namespace

Tiling::Tiling(const plan::Loop& loop) : domain(loop.domain), row_length(loop.row_length) {
  domain.insert(domain.begin(), 1);
  axis = static_cast<int>(domain.size()) - 1;
  while (axis > 0 &&
         (inner_points < row_length || inner_points * domain[axis] <= points_per_tile)) {
    inner_points *= domain[axis--];
  }
  // Chunks of even length, in whole vectors where they are the innermost axis.
  chunk = std::max<std::int64_t>(points_per_tile / inner_points, 1);
  chunk = divide_up(domain[axis], chunks());
  if (inner_points == 1) chunk = std::min(round_up(chunk, widest_vector), domain[axis]);
}

TileProgram compile_tiles(const plan::Loop& loop, std::span<const plan::Buffer> buffers) {
  return Compiler(loop, buffers).run();
}

}  // namespace einloom::cpu
