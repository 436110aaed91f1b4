#include "targets/cpu/loops/tile_registers.h"

#include <algorithm>

namespace einloom::cpu {
namespace {

using Operations = std::vector<TileOperation>;

bool reads(const TileOperation& operation, Place place) {
  return std::ranges::count(operation.in, place) > 0;
}

void replace(Operations::iterator first, Operations::iterator last, Place from, Place to) {
  for (; first != last; ++first) {
    if (first->out == from) first->out = to;
    std::ranges::replace(first->in, from, to);
  }
}

void bypass_stores(TileProgram& program, TileFunction plain_store) {
  Operations& body = program.body;
  for (auto store = body.begin(); store != body.end(); ++store) {
    const Place value = store->in[0];
    const Place memory = store->out;
    if (store->function != plain_store || value.kind != Place::Kind::registers) continue;
    const Stream& stream = program.streams[memory.index];
    const auto producer = std::ranges::find(body, value, &TileOperation::out);
    if (!stream.runs.is_contiguous() || producer == body.end()) continue;

    const auto is_old_contents = [&](Place place) {
      return place.kind == Place::Kind::stream && place != memory &&
             program.streams[place.index].access.buffer == stream.access.buffer;
    };
    const auto reads_old_contents = [&](const TileOperation& operation) {
      return std::ranges::any_of(operation.in, is_old_contents);
    };
    if (std::any_of(producer + 1, body.end(), reads_old_contents)) continue;
    replace(producer, body.end(), value, memory);
    store->function = nullptr;
  }
  std::erase_if(body, [](const TileOperation& operation) { return operation.function == nullptr; });
}

/// The prologue's registers last for the whole loop, so only the body's are shared.
void share_registers(TileProgram& program) {
  Operations& body = program.body;
  std::vector<std::int64_t> points(program.register_points.size());
  for (const TileOperation& operation : program.prologue) {
    points[operation.out.index] = program.register_points[operation.out.index];
  }
  std::vector<Place> written;
  for (auto operation = body.begin(); operation != body.end(); ++operation) {
    const Place result = operation->out;
    if (result.kind != Place::Kind::registers) continue;
    // An operand's register may take the result if both have the same size: then point i is
    // computed from point i alone.
    const auto is_free = [&](Place place) {
      return points[place.index] == program.register_points[result.index] &&
             std::none_of(operation + 1, body.end(),
                          [&](auto& later) { return reads(later, place); });
    };
    if (const auto free = std::ranges::find_if(written, is_free); free != written.end()) {
      replace(operation, body.end(), result, *free);
    } else {
      written.push_back(result);
      points[result.index] = program.register_points[result.index];
    }
  }
  program.register_points = std::move(points);
}

}  // namespace

void assign_registers(TileProgram& program, TileFunction plain_store) {
  bypass_stores(program, plain_store);
  share_registers(program);
}

}  // namespace einloom::cpu
