// The tile operations that take several steps. This file is compiled without contraction, so each
// step is rounded as it would be in an operation of its own.
#include "targets/cpu/loops/tile.h"
#include "targets/cpu/vector_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/loops/tile_compounds.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/loops/tile_map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace einloom::cpu::HWY_NAMESPACE {
namespace {

using ir::Scalar;

template <Scalar scalar>
HWY_INLINE Floats apply(Floats a, Floats b) {
  if constexpr (scalar == Scalar::add) return a + b;
  if constexpr (scalar == Scalar::subtract) return a - b;
  return a * b;
}

Floats uniform_operand(TileArguments tile, int operand) { return splat(*tile.in<float>(operand)); }

/// Loads are what this costs, so the uniform factors of a weighted sum stay in registers.
template <Scalar scalar>
void of_two_products(TileArguments tile) {
  const auto whole = [](Floats a, Floats b, Floats c, Floats d)
                         HWY_ATTR { return apply<scalar>(a * b, c * d); };
  if (tile.mask(0) != 0) return map_vectors<float>(tile, whole, std::make_index_sequence<4>());
  const Floats a = uniform_operand(tile, 0);
  if (tile.mask(2) != 0) {
    return map_vectors<float>(
        tile, [&](Floats b, Floats c, Floats d) HWY_ATTR { return whole(a, b, c, d); },
        std::index_sequence<1, 2, 3>());
  }
  const Floats c = uniform_operand(tile, 2);
  map_vectors<float>(
      tile, [&](Floats b, Floats d) HWY_ATTR { return whole(a, b, c, d); },
      std::index_sequence<1, 3>());
}

template <Scalar scalar>
TileFunction of_products(bool first, bool second) {
  if (first && second) return of_two_products<scalar>;
  if (first) {
    return vectorized<float, 3>([](Floats a, Floats b, Floats c)
                                    HWY_ATTR { return apply<scalar>(a * b, c); });
  }
  return vectorized<float, 3>([](Floats a, Floats b, Floats c)
                                  HWY_ATTR { return apply<scalar>(a, b * c); });
}

TileFunction choose_of_products(Scalar scalar, bool first, bool second) {
  if (scalar == Scalar::add) return of_products<Scalar::add>(first, second);
  if (scalar == Scalar::subtract) return of_products<Scalar::subtract>(first, second);
  return of_products<Scalar::multiply>(first, second);
}

void bounded_by_square(TileArguments tile) {
  const Floats b = uniform_operand(tile, 1), c = uniform_operand(tile, 2);
  map_vectors<float>(
      tile, [&](Floats a) HWY_ATTR { return hn::IfThenElse(a * a < b, a, c); },
      std::index_sequence<0>());
}

void weighted_square(TileArguments tile) {
  const Floats a = uniform_operand(tile, 0), c = uniform_operand(tile, 2);
  map_vectors<float>(
      tile, [&](Floats b, Floats d) HWY_ATTR { return a * b + c * d * d; },
      std::index_sequence<1, 3>());
}

/// The divider is the limit, and all else is done while it works. Each result is stored, and in
/// order, so it does not matter which places coincide.
template <bool guards>
void adamw(TileArguments first) {
  const auto step = [&](int index) { return first.later(index + (guards ? 2 : 0)); };
  const auto uniform = [&](int index, int operand)
                           HWY_ATTR { return uniform_operand(step(index), operand); };
  const Floats old_mean = uniform(0, 0), new_mean = uniform(0, 2), old_square = uniform(1, 0),
               new_square = uniform(1, 2), floor = uniform(2, 2), old_weight = uniform(3, 0),
               step_size = uniform(3, 2);
  const Floats limit = guards ? uniform(-1, 1) : floor, instead = guards ? uniform(-1, 2) : floor;
  const float *gradients = first.in<float>(guards ? 0 : 3), *means = step(0).template in<float>(1),
              *squares = step(1).template in<float>(1), *weights = step(3).template in<float>(1);
  const auto out = [&](int index) { return step(index).template out<float>(); };
  float *bounded = guards ? out(-1) : nullptr, *next_means = out(0), *next_squares = out(1),
        *quotients = out(2), *next_weights = out(3);

  Floats total = splat(0);
  const auto update = [&](std::int64_t at, std::int64_t left) HWY_ATTR
      __attribute__((always_inline)) {
        Floats gradient = load_some(gradients + at, left);
        if constexpr (guards) {
          total += gradient * gradient;
          gradient = hn::IfThenElse(gradient * gradient < limit, gradient, instead);
          store_some(gradient, bounded + at, left);
        }
        const Floats mean = old_mean * load_some(means + at, left) + new_mean * gradient;
        store_some(mean, next_means + at, left);
        const Floats square =
            old_square * load_some(squares + at, left) + new_square * gradient * gradient;
        store_some(square, next_squares + at, left);
        const Floats quotient = mean / (square_root(square) + floor);
        store_some(quotient, quotients + at, left);
        store_some(old_weight * load_some(weights + at, left) - step_size * quotient,
                   next_weights + at, left);
      };
  const std::int64_t count = first.count();
  std::int64_t at = 0;
  for (; at + lanes <= count; at += lanes) update(at, lanes);
  if (at < count) update(at, count - at);
  if constexpr (guards) *first.out<double>() += hn::ReduceSum(floats, total);
}

TileFunction choose_adamw(bool guards) { return guards ? adamw<true> : adamw<false>; }

TileFunction choose_compound(Compound compound) {
  switch (compound) {
    case Compound::bounded_by_square: return bounded_by_square;
    case Compound::weighted_square: return weighted_square;
    case Compound::relu_of_sum:
      return vectorized<float, 2>([](Floats a, Floats b) HWY_ATTR { return relu(a + b); });
    case Compound::choice_by_less:
      return vectorized<float, 4>([](Floats a, Floats b, Floats c, Floats d)
                                      HWY_ATTR { return hn::IfThenElse(a < b, c, d); });
    case Compound::quotient_by_root: break;
  }
  // The divider works in the shadow of the root's multiplications.
  return vectorized<float, 3>([](Floats a, Floats b, Floats c)
                                  HWY_ATTR { return a / (square_root(b) + c); });
}

}  // namespace
}  // namespace einloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace einloom::cpu {

HWY_EXPORT(choose_of_products);
HWY_EXPORT(choose_adamw);
HWY_EXPORT(choose_compound);

TileFunction function_of_products(ir::Scalar scalar, std::array<bool, 2> is_product) {
  return HWY_DYNAMIC_DISPATCH(choose_of_products)(scalar, is_product[0], is_product[1]);
}

TileFunction adamw_function(bool guards) { return HWY_DYNAMIC_DISPATCH(choose_adamw)(guards); }

TileFunction compound_function(Compound compound) {
  return HWY_DYNAMIC_DISPATCH(choose_compound)(compound);
}

}  // namespace einloom::cpu
#endif
