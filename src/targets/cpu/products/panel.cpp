#include "targets/cpu/products/panel.h"

#include <algorithm>
#include <utility>

#ifdef __x86_64__
#include "targets/cpu/products/avx2_block.h"
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/products/panel.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace einloom::cpu::HWY_NAMESPACE {
namespace {

// A block of the result stays in registers, beside one row of the panel.
constexpr int most_block_vectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int block_rows(int vectors) { return 2 * vectors <= most_block_vectors ? 8 : 6; }

/// Tests for what is picked would cost a small product 3%, so each case has its own code.
enum class Picks { nothing, rows, rows_and_columns };

/// Adds the products of `a_rows` and the panel to `sums`. A turn is two steps along the depth.
template <bool picks_columns, int rows, int vectors>
HWY_INLINE void add_products(const float* const (&a_rows)[rows], std::int64_t a_step,
                             const ConstMatrix& panel, const Product& product,
                             Floats (&sums)[rows][vectors]) {
  const std::int64_t panel_step = panel.row_stride;
  const float* panel_row = panel.data;
  const std::int64_t* picked_column = product.picked_columns;
  std::int64_t column = 0, turns = product.depth / 2;
  const auto step = [&]() HWY_ATTR __attribute__((always_inline)) {
    if constexpr (picks_columns) column = *picked_column++;
    Floats line[vectors];
    HWY_UNROLL(4)
    for (int v = 0; v < vectors; ++v) line[v] = hn::LoadU(floats, panel_row + v * lanes);
    HWY_UNROLL(8)
    for (int r = 0; r < rows; ++r) {
      const Floats factor = splat(a_rows[r][column]);
      HWY_UNROLL(4)
      for (int v = 0; v < vectors; ++v) sums[r][v] = hn::MulAdd(factor, line[v], sums[r][v]);
    }
    panel_row += panel_step;
    column += a_step;
  };
  if (product.depth % 2 != 0) step();

  Lookahead* lookahead = product.lookahead;
#if HWY_TARGET == HWY_AVX2 && HWY_ARCH_X86_64
  if constexpr (rows == 6 && vectors == 2) {
    Avx2Walk walk;
    HWY_UNROLL(8)
    for (int r = 0; r < rows; ++r) walk.rows[r] = a_rows[r];
    walk.column = column;
    walk.next_column = picks_columns ? reinterpret_cast<std::intptr_t>(picked_column) : a_step;
    walk.panel_row = panel_row;
    walk.panel_step = panel_step * std::int64_t{sizeof(float)};
    while (turns > 0 && lookahead != nullptr && !lookahead->empty()) {
      const Lookahead::Addresses ahead = lookahead->take(turns);
      turns -= walk.turns = ahead.count;
      walk.ahead = ahead.first;
      walk.ahead_step = ahead.step;
      add_turns<picks_columns, true>(sums, walk);
    }
    walk.turns = turns;
    if (turns > 0) add_turns<picks_columns, false>(sums, walk);
    return;
  }
#endif
  while (turns > 0 && lookahead != nullptr && !lookahead->empty()) {
    Lookahead::Addresses ahead = lookahead->take(turns);
    turns -= ahead.count;
    for (; ahead.count > 0; --ahead.count, ahead.first += ahead.step) {
      __builtin_prefetch(ahead.first, 0, 2);
      step();
      step();
    }
  }
  for (; turns > 0; --turns) {
    step();
    step();
  }
}

/// The rows from `top` up to `end`, in blocks. A short last one computes its last row again.
template <int rows, int vectors, Picks picks>
HWY_NOINLINE void multiply_blocks(const ConstMatrix& given_a, const ConstMatrix& given_panel,
                                  const Matrix& given_result, const Product& given,
                                  std::int64_t top, std::int64_t end) {
  // Copies, which the stores cannot seem to change.
  const ConstMatrix a = given_a, panel = given_panel;
  const Matrix result = given_result;
  const Product product = given;
  const PickedRows picked = picks == Picks::nothing ? PickedRows{} : product.picked;
  const std::int64_t last = product.columns - (vectors - 1) * lanes;
  const auto multiply_block = [&](bool is_whole) HWY_ATTR __attribute__((always_inline)) {
    const float* a_rows[rows];
    Floats sums[rows][vectors];
    HWY_UNROLL(8)
    for (int r = 0; r < rows; ++r) {
      const std::int64_t row = is_whole ? top + r : std::min(top + r, end - 1);
      a_rows[r] = picked.a != nullptr ? a.data + picked.a[row] : a.row(row);
      HWY_UNROLL(4)
      for (int v = 0; v < vectors; ++v) {
        sums[r][v] = hn::Zero(floats);
        if (picked.result != nullptr)
          __builtin_prefetch(result.data + picked.result[row] + v * lanes);
      }
    }
    add_products<picks == Picks::rows_and_columns>(a_rows, a.column_stride, panel, product, sums);

    const auto put = [&](bool adds) HWY_ATTR __attribute__((always_inline)) {
      float* line = result.row(top);
      HWY_UNROLL(8)
      for (int r = 0; r < rows; ++r, line += result.row_stride) {
        if (!is_whole && top + r >= end) continue;
        if (picked.result != nullptr) line = result.data + picked.result[top + r];
        HWY_UNROLL(4)
        for (int v = 0; v < vectors; ++v) {
          float* to = line + v * lanes;
          const std::int64_t count = is_whole || v + 1 < vectors ? lanes : last;
          store_some(adds ? sums[r][v] + load_some(to, count) : sums[r][v], to, count);
        }
      }
    };
    product.accumulate ? put(true) : put(false);
  };
  for (; last >= lanes && top + rows <= end; top += rows) multiply_block(true);
  for (; top < end; top += rows) multiply_block(false);
}

template <int vectors, Picks picks>
void multiply_strip(const ConstMatrix& a, const ConstMatrix& panel, const Matrix& result,
                    const Product& product) {
  constexpr int tall = block_rows(vectors);
  // Blocks of four take the rest, with a tall one's rows too if they then come out even.
  std::int64_t rest = product.rows % tall;
  if (rest > 4) rest = 0;
  if (tall == 6 && rest == 2 && product.rows > tall) rest = 8;
  const std::int64_t split = product.rows - rest;
  if (split > 0) multiply_blocks<tall, vectors, picks>(a, panel, result, product, 0, split);
  if (rest > 0) multiply_blocks<4, vectors, picks>(a, panel, result, product, split, product.rows);
}

template <Picks picks>
constexpr std::array strips_of = {multiply_strip<1, picks>, multiply_strip<2, picks>,
                                  multiply_strip<std::min(3, most_block_vectors), picks>,
                                  multiply_strip<most_block_vectors, picks>};

void multiply_panel(ConstMatrix a, ConstMatrix panel, Matrix result, Product product) {
  const bool picks_rows = product.picked.a != nullptr || product.picked.result != nullptr;
  const auto& strips = product.picked_columns != nullptr ? strips_of<Picks::rows_and_columns>
                       : picks_rows                      ? strips_of<Picks::rows>
                                                         : strips_of<Picks::nothing>;
  while (product.columns > 0) {
    const std::int64_t vectors =
        std::min<std::int64_t>(divide_up(product.columns, lanes), most_block_vectors);
    strips[vectors - 1](a, panel, result, product);
    product.columns -= vectors * lanes;
    panel.data += vectors * lanes;
    result.data += vectors * lanes;
  }
}

/// A vector whose nth group of four lanes comes from `lines[4 * n]`.
template <int... group>
HWY_INLINE Floats fours_of(const float* const* lines, std::int64_t at,
                           std::integer_sequence<int, 0, group...> /*groups*/) {
  const hn::BlockDFromD<decltype(floats)> four;
  Floats fours = hn::ResizeBitCast(floats, hn::LoadU(four, lines[0] + at));
  ((fours = hn::InsertBlock<group>(fours, hn::LoadU(four, lines[4 * group] + at))), ...);
  return fours;
}

/// The first `rows` values of `count` lines, which start `stride` apart, become the columns of one
/// vector of `to`. The other lanes get zeros.
void transpose(const float* from, std::int64_t stride, std::int64_t count, std::int64_t rows,
               Matrix to) {
  const float* lines[lanes];
  for (int i = 0; i < lanes; ++i) lines[i] = from + std::min<std::int64_t>(i, count - 1) * stride;
  const auto is_real = hn::FirstN(floats, count);
  std::int64_t row = 0;
  for (; row + 4 <= rows; row += 4) {
    const auto line = [&](int i) HWY_ATTR {
      return fours_of(lines + i, row, std::make_integer_sequence<int, lanes / 4>());
    };
    const auto put = [&](int i, Floats values) HWY_ATTR {
      hn::StoreU(hn::IfThenElseZero(is_real, values), floats, to.row(row + i));
    };
    for_each_transposed(line(0), line(1), line(2), line(3), put);
  }
  for (; row < rows; ++row) {
    for (int i = 0; i < lanes; ++i) to.row(row)[i] = i < count ? lines[i][row] : 0;
  }
}

void pack_panel(ConstMatrix source, std::int64_t rows, std::int64_t columns, Matrix to) {
  if (source.column_stride == 1 || columns == 1) {
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t column = 0; column < columns; column += lanes) {
        hn::StoreU(load_some(source.row(row) + column, columns - column), floats,
                   to.row(row) + column);
      }
    }
    return;
  }
  for (std::int64_t column = 0; column < columns; column += lanes) {
    transpose(source.data + column * source.column_stride, source.column_stride,
              std::min(lanes, columns - column), rows, {to.data + column, to.row_stride});
  }
}

void put_matrix(ConstMatrix source, std::int64_t rows, std::int64_t columns, Matrix to, bool adds) {
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; column += lanes) {
      float* place = to.row(row) + column;
      const Floats values = load_some(source.row(row) + column, columns - column);
      store_some(adds ? values + load_some(place, columns - column) : values, place,
                 columns - column);
    }
  }
}

}  // namespace
}  // namespace einloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace einloom::cpu {

HWY_EXPORT(pack_panel);
HWY_EXPORT(put_matrix);
HWY_EXPORT(multiply_panel);

void pack(ConstMatrix source, std::int64_t rows, std::int64_t columns, Matrix to) {
  HWY_DYNAMIC_DISPATCH(pack_panel)(source, rows, columns, to);
}

void put_rows(ConstMatrix source, std::int64_t rows, std::int64_t columns, Matrix to, bool adds) {
  HWY_DYNAMIC_DISPATCH(put_matrix)(source, rows, columns, to, adds);
}

void multiply(ConstMatrix a, ConstMatrix panel, Matrix result, Product product) {
  HWY_DYNAMIC_DISPATCH(multiply_panel)(a, panel, result, product);
}

}  // namespace einloom::cpu
#endif
