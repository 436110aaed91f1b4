// Makes a tile operation of a function of vectors.
// Compiled once for each instruction set, hence the guard that toggles.
#if defined(EINLOOM_TILE_MAP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EINLOOM_TILE_MAP_INL_H
#undef EINLOOM_TILE_MAP_INL_H
#else
#define EINLOOM_TILE_MAP_INL_H
#endif

#include <utility>

#include "targets/cpu/loops/tile.h"
#include "targets/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace einloom::cpu::HWY_NAMESPACE {

/// Applies `function` to the listed operands of the tile.
template <class T, std::size_t... operand>
HWY_INLINE void map_vectors(TileArguments tile, const auto& function,
                            std::index_sequence<operand...> /*operands*/) {
  const hn::ScalableTag<T> tag;
  std::array<const T*, most_operands> in{};
  std::array<std::int64_t, most_operands> step{};
  T uniform[most_operands][lanes];
  const auto find = [&](std::size_t i) HWY_ATTR __attribute__((always_inline)) {
    in[i] = tile.in<T>(i);
    step[i] = lanes & tile.mask(i);
    if (step[i] != 0) return;
    hn::StoreU(hn::Set(tag, *in[i]), tag, uniform[i]);
    in[i] = uniform[i];
  };
  (find(operand), ...);
  T* out = tile.out<T>();
  std::int64_t left = tile.count();
  for (; left >= 2 * lanes; left -= 2 * lanes, out += 2 * lanes) {
    const auto first = function(hn::LoadU(tag, in[operand])...);
    const auto second = function(hn::LoadU(tag, in[operand] + step[operand])...);
    hn::StoreU(hn::BitCast(tag, first), tag, out);
    hn::StoreU(hn::BitCast(tag, second), tag, out + lanes);
    ((in[operand] += 2 * step[operand]), ...);
  }
  for (; left > 0; left -= lanes, out += lanes) {
    store_some(hn::BitCast(tag, function(load_some(in[operand], left)...)), out, left);
    ((in[operand] += step[operand]), ...);
  }
}

/// The tile operation for a function of `arity` vectors of T.
template <class T, int arity, class Function>
TileFunction vectorized(Function /*stateless*/) {
  return [](TileArguments tile)
             HWY_ATTR { map_vectors<T>(tile, Function(), std::make_index_sequence<arity>()); };
}

}  // namespace einloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
