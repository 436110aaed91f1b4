// The tile operations that move points between memory, rows and lanes.
#include "targets/cpu/combine.h"
#include "targets/cpu/loops/tile.h"
#include "targets/cpu/vector_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/loops/tile_memory.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace einloom::cpu::HWY_NAMESPACE {
namespace {

using ir::Combine;
using Lane = std::int32_t;

/// Calls `visit(first point, offset in memory, length)`. The last tile may end early.
template <class Visit>
HWY_INLINE void for_each_run(TileArguments tile, Visit visit) {
  const std::int64_t* start = tile.runs().starts.data();
  const std::int64_t length = tile.runs().length;
  for (std::int64_t point = 0, count = tile.count(); point < count; point += length) {
    visit(point, *start++, std::min(length, count - point));
  }
}

HWY_INLINE void fill(Lane* to, std::int64_t count, Lane value) {
  const auto values = hn::Set(ints, value);
  if (count < lanes) return store_some(values, to, count);
  for (std::int64_t i = 0; i + lanes < count; i += lanes) hn::StoreU(values, ints, to + i);
  hn::StoreU(values, ints, to + count - lanes);  // which may overlap the one before
}

void gather(TileArguments tile) {
  const std::int32_t* places = tile.runs().places.data();
  const auto* memory = tile.in<Lane>(0) + tile.runs().lowest;
  auto* points = tile.out<Lane>();
  const std::int64_t count = tile.count();
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes)
    hn::StoreU(hn::GatherIndex(ints, memory, hn::LoadU(ints, places + i)), ints, points + i);
  for (; i < count; ++i) points[i] = memory[places[i]];
}

void scatter(TileArguments tile) {
  const std::int32_t* places = tile.runs().places.data();
  const auto* points = tile.in<Lane>(0);
  auto* memory = tile.out<Lane>() + tile.runs().lowest;
  const std::int64_t count = tile.count();
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes)
    hn::ScatterIndex(hn::LoadU(ints, points + i), ints, memory, hn::LoadU(ints, places + i));
  for (; i < count; ++i) memory[places[i]] = points[i];
}

template <class Element>
void load(TileArguments tile) {
  if (sizeof(Element) == sizeof(Lane) && !tile.runs().places.empty()) return gather(tile);
  const hn::Rebind<Element, decltype(ints)> elements;
  const std::int64_t stride = tile.runs().stride;
  const auto* memory = tile.in<Element>(0);
  auto* points = tile.out<Lane>();
  for_each_run(tile, [&](std::int64_t point, std::int64_t start, std::int64_t length) HWY_ATTR {
    const Element* from = memory + start;
    Lane* to = points + point;
    if (stride == 0) return fill(to, length, *from);
    std::int64_t i = 0;
    for (; stride == 1 && i + lanes <= length; i += lanes) {
      if constexpr (sizeof(Element) == sizeof(Lane)) {
        hn::StoreU(hn::LoadU(ints, from + i), ints, to + i);
      } else {
        hn::StoreU(hn::PromoteTo(ints, hn::LoadU(elements, from + i)), ints, to + i);
      }
    }
    if constexpr (sizeof(Element) == sizeof(Lane)) {
      if (stride == 1 && i < length && length > lanes)  // overlapping the vector before
        return hn::StoreU(hn::LoadU(ints, from + length - lanes), ints, to + length - lanes);
      if (stride == 1 && i < length)
        return store_few(hn::LoadN(ints, from + i, length - i), to + i, length - i);
    }
    for (; i < length; ++i) to[i] = from[i * stride];
  });
}

template <class Element>
void store(TileArguments tile) {
  if (sizeof(Element) == sizeof(Lane) && !tile.runs().places.empty()) return scatter(tile);
  const hn::Rebind<Element, decltype(ints)> elements;
  const std::int64_t stride = tile.runs().stride;
  const auto* points = tile.in<Lane>(0);
  auto* memory = tile.out<Element>();
  for_each_run(tile, [&](std::int64_t point, std::int64_t start, std::int64_t length) HWY_ATTR {
    const Lane* from = points + point;
    Element* to = memory + start;
    std::int64_t i = 0;
    for (; stride == 1 && i + lanes <= length; i += lanes) {
      if constexpr (sizeof(Element) == sizeof(Lane)) {
        hn::StoreU(hn::LoadU(ints, from + i), ints, to + i);
      } else {
        hn::StoreU(hn::DemoteTo(elements, hn::LoadU(ints, from + i)), elements, to + i);
      }
    }
    for (; i < length; ++i) to[i * stride] = static_cast<Element>(from[i]);
  });
}

void count_offsets(TileArguments tile) {
  const Ints stride = hn::Set(ints, static_cast<Lane>(tile.runs().stride));
  auto* points = tile.out<Lane>();
  const std::int64_t count = tile.count();
  for_each_run(tile, [&](std::int64_t point, std::int64_t start, std::int64_t length) HWY_ATTR {
    const Ints first = hn::Set(ints, static_cast<Lane>(tile.first() + start));
    for (std::int64_t i = 0; i < length; i += lanes) {
      // Whole vectors are quicker, and the next run overwrites what is too much.
      store_some(first + hn::Iota(ints, i) * stride, points + point + i, count - point - i);
    }
  });
}

void spread(TileArguments tile) {
  const auto* row = tile.in<Lane>(0);
  auto* points = tile.out<Lane>();
  if (tile.mask(0) == 0) return fill(points, tile.count(), *row);
  const std::int64_t length = tile.row_length(), count = tile.count();
  for (std::int64_t i = 0; i < count; i += length) fill(points + i, length, *row++);
}

template <Combine combine, class V>
HWY_INLINE V merged(V a, V b) {
  if constexpr (combine == Combine::sum) return a + b;
  if constexpr (combine == Combine::product) return a * b;
  if constexpr (combine == Combine::min) return smaller(a, b);
  if constexpr (combine == Combine::max) return larger(a, b);
}

template <Combine combine, class V>
HWY_INLINE auto across_lanes(V values) {
  const hn::DFromV<V> tag;
  using T = hn::TFromV<V>;
  if constexpr (combine == Combine::sum) return hn::ReduceSum(tag, values);
  if constexpr (combine == Combine::product) {
    std::array<T, lanes> factors{};
    hn::StoreU(values, tag, factors.data());
    for (int i = 1; i < lanes; ++i) factors[0] = combined(combine, factors[0], factors[i]);
    return factors[0];
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (!hn::AllFalse(tag, hn::IsNaN(values))) return T{NAN};
  }
  return combine == Combine::min ? hn::ReduceMin(tag, values) : hn::ReduceMax(tag, values);
}

template <Combine combine, class T>
HWY_INLINE T reduced(const T* values, std::int64_t count) {
  const hn::ScalableTag<T> tag;
  // Any of the values is neutral for the extremes.
  const T neutral = combine == Combine::sum ? 0 : combine == Combine::product ? 1 : values[0];
  auto total = hn::Set(tag, neutral);
  std::int64_t i = 0;
  // Four vectors merge with each other first, which shortens the chain of waits and of roundings.
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    const auto pair = [&](std::int64_t at) HWY_ATTR {
      return merged<combine>(hn::LoadU(tag, values + at), hn::LoadU(tag, values + at + lanes));
    };
    total = merged<combine>(total, merged<combine>(pair(i), pair(i + 2 * lanes)));
  }
  for (; i < count; i += lanes)
    total = merged<combine>(total, load_some(values + i, count - i, neutral));
  return across_lanes<combine>(total);
}

/// Four rows of up to two vectors at a time, which share the work of merging lanes.
template <Combine combine, class T>
void reduce_short_rows(const T* points, std::int64_t length, std::int64_t count, T* results) {
  const hn::ScalableTag<T> tag;
  using V = hn::Vec<decltype(tag)>;
  const T* end = points + count * length;
  const auto in_last = hn::FirstN(tag, length > lanes ? length - lanes : length);
  const auto of_row = [&](std::int64_t row) HWY_ATTR __attribute__((always_inline)) {
    const T* first = points + std::min(row, count - 1) * length;
    const T* last = length > lanes ? first + lanes : first;
    const T neutral = combine == Combine::sum ? 0 : combine == Combine::product ? 1 : *first;
    const V rest = hn::IfThenElse(in_last, load_some(last, end - last), hn::Set(tag, neutral));
    return length > lanes ? merged<combine>(hn::LoadU(tag, first), rest) : rest;
  };
  for (std::int64_t row = 0; row < count; row += 4) {
    const auto totals = merge_lanes(of_row(row), of_row(row + 1), of_row(row + 2), of_row(row + 3),
                                    [](V a, V b) HWY_ATTR { return merged<combine>(a, b); });
    store_some(totals, results + row, count - row);
  }
}

template <Combine combine, class T>
void reduce_rows(TileArguments tile) {
  const auto* points = tile.in<T>(0);
  auto* results = tile.out<T>();
  const std::int64_t length = tile.row_length(), count = tile.count();
  if (length <= 2 * lanes) return reduce_short_rows<combine>(points, length, count, results);
  for (std::int64_t row = 0; row < count; ++row)
    results[row] = reduced<combine>(points + row * length, length);
}

/// The sums of the tile's columns, where each run is a row: the gradient of a bias.
void add_columns(TileArguments tile) {
  const hn::ScalableTag<double> doubles;
  const auto* points = tile.in<float>(0);
  const std::int64_t width = tile.runs().length;
  const std::int64_t count = tile.count();
  for (std::int64_t column = 0; column < width; column += lanes) {
    const std::int64_t left = width - column;
    Floats sum = hn::Zero(floats);
    std::int64_t i = column;
    for (; left >= lanes && i + 3 * width < count; i += 4 * width) {
      const auto row = [&](int r) HWY_ATTR { return hn::LoadU(floats, points + i + r * width); };
      sum += (row(0) + row(1)) + (row(2) + row(3));
    }
    for (; i < count; i += width) sum += load_some(points + i, left);
    double* totals = tile.out<double>() + column;
    const auto add = [&](auto half, std::int64_t at) HWY_ATTR {
      if (left - at >= lanes / 2) {
        hn::StoreU(hn::LoadU(doubles, totals + at) + half, doubles, totals + at);
      } else if (left > at) {
        store_few(hn::LoadN(doubles, totals + at, left - at) + half, totals + at, left - at);
      }
    };
    add(hn::PromoteLowerTo(doubles, sum), 0);
    add(hn::PromoteUpperTo(doubles, sum), lanes / 2);
  }
}

void accumulate_squares(TileArguments tile) {
  for_each_run(tile, [&](std::int64_t point, std::int64_t start, std::int64_t length) HWY_ATTR {
    const float* from = tile.in<float>(0) + point;
    const auto add = [](Floats x, Floats sum) HWY_ATTR { return hn::MulAdd(x, x, sum); };
    Floats a = hn::Zero(floats), b = a, c = a, d = a;
    std::int64_t i = 0;
    for (; i + 4 * lanes <= length; i += 4 * lanes) {
      a = add(hn::LoadU(floats, from + i), a);
      b = add(hn::LoadU(floats, from + i + lanes), b);
      c = add(hn::LoadU(floats, from + i + 2 * lanes), c);
      d = add(hn::LoadU(floats, from + i + 3 * lanes), d);
    }
    for (; i < length; i += lanes) a = add(load_some(from + i, length - i, 0.0F), a);
    tile.out<double>()[start] += hn::ReduceSum(floats, (a + b) + (c + d));
  });
}

template <Combine combine, class T>
void accumulate(TileArguments tile) {
  constexpr DType dtype = std::is_floating_point_v<T> ? DType::f32 : DType::i32;
  const std::int64_t stride = tile.runs().stride;
  if (dtype == DType::f32 && combine == Combine::sum && stride == 1 && tile.runs().coincide)
    return add_columns(tile);
  for_each_run(tile, [&](std::int64_t point, std::int64_t start, std::int64_t length) HWY_ATTR {
    const T* from = tile.in<T>(0) + point;
    double* totals = tile.out<double>() + start;
    if (stride == 0) {
      *totals = combined_totals(combine, dtype, *totals, reduced<combine>(from, length));
      return;
    }
    std::int64_t i = 0;
    if constexpr (dtype == DType::f32 && combine == Combine::sum) {
      const hn::ScalableTag<double> doubles;
      const hn::Rebind<float, decltype(doubles)> half;
      for (; stride == 1 && i + lanes / 2 <= length; i += lanes / 2) {
        hn::StoreU(
            hn::LoadU(doubles, totals + i) + hn::PromoteTo(doubles, hn::LoadU(half, from + i)),
            doubles, totals + i);
      }
    }
    for (; i < length; ++i)
      totals[i * stride] = combined_totals(combine, dtype, totals[i * stride], from[i]);
  });
}

template <class T>
MemoryFunctions::Reductions reductions() {
  using enum Combine;
  return {{reduce_rows<sum, T>, reduce_rows<product, T>, reduce_rows<min, T>, reduce_rows<max, T>},
          {accumulate<sum, T>, accumulate<product, T>, accumulate<min, T>, accumulate<max, T>}};
}

MemoryFunctions choose_memory_functions() {
  return {.load = {load<std::uint8_t>, load<std::uint16_t>, load<Lane>},
          .store = {store<std::uint8_t>, store<std::uint16_t>, store<Lane>},
          .counter = count_offsets,
          .spread = spread,
          .of_floats = reductions<float>(),
          .of_ints = reductions<Lane>(),
          .accumulate_squares = accumulate_squares};
}

}  // namespace
}  // namespace einloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace einloom::cpu {

HWY_EXPORT(choose_memory_functions);

MemoryFunctions memory_functions() { return HWY_DYNAMIC_DISPATCH(choose_memory_functions)(); }

}  // namespace einloom::cpu
#endif
