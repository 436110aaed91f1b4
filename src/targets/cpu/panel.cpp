#include "targets/cpu/panel.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/panel.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace einloom::cpu::HWY_NAMESPACE {
namespace {

// A block of the result stays in registers, beside one row of the panel.
constexpr int block_rows = 4;
constexpr int most_block_vectors = HWY_REGISTERS >= 32 ? 4 : 3;

template <int vectors>
void multiply_strip(ConstMatrix a, ConstMatrix panel, Matrix result, const Product& product) {
  for (std::int64_t top = 0; top < product.rows; top += block_rows) {
    const std::int64_t rows = std::min<std::int64_t>(block_rows, product.rows - top);
    // A short last block computes its last row again, which saves a version for each height.
    const float* a_rows[block_rows];
    Floats sums[block_rows][vectors];
    HWY_UNROLL(4)
    for (int r = 0; r < block_rows; ++r) {
      a_rows[r] = a.row(top + std::min<std::int64_t>(r, rows - 1));
      HWY_UNROLL(4)
      for (int v = 0; v < vectors; ++v) sums[r][v] = hn::Zero(floats);
    }
    for (std::int64_t k = 0; k < product.depth; ++k) {
      Floats line[vectors];
      HWY_UNROLL(4)
      for (int v = 0; v < vectors; ++v) line[v] = hn::LoadU(floats, panel.row(k) + v * lanes);
      HWY_UNROLL(4)
      for (int r = 0; r < block_rows; ++r) {
        const Floats factor = splat(a_rows[r][k * a.column_stride]);
        HWY_UNROLL(4)
        for (int v = 0; v < vectors; ++v) sums[r][v] = hn::MulAdd(factor, line[v], sums[r][v]);
      }
    }
    HWY_UNROLL(4)
    for (int r = 0; r < block_rows; ++r) {
      if (r >= rows) continue;
      HWY_UNROLL(4)
      for (int v = 0; v < vectors; ++v) {
        float* to = result.row(top + r) + v * lanes;
        const std::int64_t left = v + 1 < vectors ? lanes : product.columns - v * lanes;
        store_some(product.accumulate ? sums[r][v] + load_some(to, left) : sums[r][v], to, left);
      }
    }
  }
}

void multiply_panel(ConstMatrix a, ConstMatrix panel, Matrix result, Product product) {
  constexpr std::array strips = {multiply_strip<1>, multiply_strip<2>, multiply_strip<3>,
                                 multiply_strip<most_block_vectors>};
  while (product.columns > 0) {
    const std::int64_t vectors =
        std::min<std::int64_t>(divide_up(product.columns, lanes), most_block_vectors);
    strips[vectors - 1](a, panel, result, product);
    product.columns -= vectors * lanes;
    panel.data += vectors * lanes;
    result.data += vectors * lanes;
  }
}

/// Four lines of four, which start `stride` apart at `from`, become four columns.
HWY_INLINE void transpose_square(const float* from, std::int64_t stride, Matrix to) {
  const hn::FixedTag<float, 4> four;
  const auto line = [&](int i) HWY_ATTR { return hn::LoadU(four, from + i * stride); };
  const auto low_even = hn::InterleaveLower(four, line(0), line(2));
  const auto low_odd = hn::InterleaveLower(four, line(1), line(3));
  const auto high_even = hn::InterleaveUpper(four, line(0), line(2));
  const auto high_odd = hn::InterleaveUpper(four, line(1), line(3));
  hn::StoreU(hn::InterleaveLower(four, low_even, low_odd), four, to.row(0));
  hn::StoreU(hn::InterleaveUpper(four, low_even, low_odd), four, to.row(1));
  hn::StoreU(hn::InterleaveLower(four, high_even, high_odd), four, to.row(2));
  hn::StoreU(hn::InterleaveUpper(four, high_even, high_odd), four, to.row(3));
}

void pack_panel(ConstMatrix source, std::int64_t rows, std::int64_t columns, Matrix to) {
  if (source.column_stride == 1) {
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t column = 0; column < columns; column += lanes) {
        hn::StoreU(load_some(source.row(row) + column, columns - column), floats,
                   to.row(row) + column);
      }
    }
    return;
  }
  const std::int64_t square_rows = source.row_stride == 1 ? rows / 4 * 4 : 0;
  const std::int64_t square_columns = columns / 4 * 4;
  for (std::int64_t column = 0; column < square_columns; column += 4) {
    for (std::int64_t row = 0; row < square_rows; row += 4) {
      transpose_square(source.row(row) + column * source.column_stride, source.column_stride,
                       {to.row(row) + column, to.row_stride});
    }
  }
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = row < square_rows ? square_columns : 0;
         column < round_up(columns, lanes); ++column) {
      to.row(row)[column] = column < columns ? source.row(row)[column * source.column_stride] : 0;
    }
  }
}

}  // namespace
}  // namespace einloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace einloom::cpu {

HWY_EXPORT(pack_panel);
HWY_EXPORT(multiply_panel);

void pack(ConstMatrix source, std::int64_t rows, std::int64_t columns, Matrix to) {
  HWY_DYNAMIC_DISPATCH(pack_panel)(source, rows, columns, to);
}

void multiply(ConstMatrix a, ConstMatrix panel, Matrix result, Product product) {
  HWY_DYNAMIC_DISPATCH(multiply_panel)(a, panel, result, product);
}

}  // namespace einloom::cpu
#endif
