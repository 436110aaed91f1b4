#include "inspect/referee/product.h"

#include <algorithm>

namespace einloom::inspect {
namespace {

struct Matrices {
  const double* left;
  const double* right;
  /// Starts as zeros.
  double* result;
  std::int64_t rows, columns, depth;
};

template <int lanes>
struct VectorOf {
  using Plain [[gnu::vector_size(lanes * sizeof(double))]] = double;
  /// In memory, where it lies among doubles.
  using Stored [[gnu::vector_size(lanes * sizeof(double)), gnu::aligned(8), gnu::may_alias]] =
      double;
};

template <int lanes>
class ProductKernel {
 public:
  [[gnu::always_inline]] static void run(const Matrices& m) {
    if (m.rows < 4 || m.columns < 4) {  // too few to repay packing
      for (std::int64_t row = 0; row < m.rows; ++row) {
        for (std::int64_t column = 0; column < m.columns; ++column) {
          m.result[row * m.columns + column] =
              dot(m.left + row * m.depth, m.right + column * m.depth, m.depth);
        }
      }
      return;
    }
    alignas(64) Panel panel;
    for (std::int64_t start = 0; start < m.depth; start += panel_depth) {
      const std::int64_t count = std::min(panel_depth, m.depth - start);
      for (std::int64_t column = 0; column < m.columns; column += width) {
        pack(m, column, start, count, panel);
        for (std::int64_t row = 0; row < m.rows; row += height)
          add_block(m, row, column, start, count, panel);
      }
    }
  }

 private:
  using Vector = typename VectorOf<lanes>::Plain;
  using Stored = typename VectorOf<lanes>::Stored;

  // A block of the result stays in registers, and a panel in the first-level cache.
  static constexpr int vectors = 3;
  static constexpr std::int64_t width = std::int64_t{vectors} * lanes;
  static constexpr std::int64_t height = lanes == 8 ? 8 : 4;
  static constexpr std::int64_t panel_depth = 128;
  using Panel = double[panel_depth][width];

  [[gnu::always_inline]] static const Stored& at(const double* first) {
    return *reinterpret_cast<const Stored*>(first);
  }

  [[gnu::always_inline]] static double dot(const double* a, const double* b, std::int64_t count) {
    Vector even{};
    Vector odd{};
    std::int64_t i = 0;
    for (; i + lanes + lanes <= count; i += lanes + lanes) {
      even += at(a + i) * at(b + i);
      odd += at(a + i + lanes) * at(b + i + lanes);
    }
    even += odd;
    double sum = 0;
    for (int lane = 0; lane < lanes; ++lane) sum += even[lane];
    for (; i < count; ++i) sum += a[i] * b[i];
    return sum;
  }

  /// Transposes a piece of the right factor. At its edge the last column repeats.
  [[gnu::always_inline]] static void pack(const Matrices& m, std::int64_t column,
                                          std::int64_t start, std::int64_t count, Panel& panel) {
    for (std::int64_t first = 0; first < width; first += lanes) {
      const double* lines[lanes];
      for (int c = 0; c < lanes; ++c)
        lines[c] = m.right + std::min(column + first + c, m.columns - 1) * m.depth + start;
      for (std::int64_t k = 0; k < count; ++k) {
        for (int c = 0; c < lanes; ++c) panel[k][first + c] = lines[c][k];
      }
    }
  }

  [[gnu::always_inline]] static void add_block(const Matrices& m, std::int64_t row,
                                               std::int64_t column, std::int64_t start,
                                               std::int64_t count, const Panel& panel) {
    const double* lines[height];
    for (int r = 0; r < height; ++r)
      lines[r] = m.left + std::min(row + r, m.rows - 1) * m.depth + start;
    Vector sums[height][vectors] = {};
    for (std::int64_t k = 0; k < count; ++k) {
#pragma GCC unroll 8
      for (int r = 0; r < height; ++r) {
#pragma GCC unroll 3
        for (std::int64_t v = 0; v < vectors; ++v)
          sums[r][v] += lines[r][k] * at(&panel[k][v * lanes]);
      }
    }
    const std::int64_t columns = std::min(width, m.columns - column);
#pragma GCC unroll 8
    for (int r = 0; r < height; ++r) {
      if (row + r >= m.rows) continue;
      double* to = m.result + (row + r) * m.columns + column;
#pragma GCC unroll 3
      for (std::int64_t v = 0; v < vectors; ++v) {
        const Vector sum = sums[r][v];
        if ((v + 1) * lanes <= columns) {
          *reinterpret_cast<Stored*>(to + v * lanes) += sum;
        } else {
          for (std::int64_t c = v * lanes; c < columns; ++c) to[c] += sum[c - v * lanes];
        }
      }
    }
  }
};

}  // namespace

std::vector<double> matrix_product(std::span<const double> left, std::span<const double> right,
                                   const Shape& shape, int lanes) {
  std::vector<double> result(element_count(shape));
  if (result.empty()) return result;
  const std::int64_t rows = shape[shape.size() - 2];
  const std::int64_t columns = shape.back();
  const std::int64_t batch = std::ssize(result) / (rows * columns);
  const std::int64_t depth = std::ssize(left) / (batch * rows);
  with_vectors(
      [&](auto constant) __attribute__((always_inline)) {
        for (std::int64_t i = 0; i < batch; ++i) {
          ProductKernel<constant>::run({left.data() + i * rows * depth,
                                        right.data() + i * columns * depth,
                                        result.data() + i * rows * columns, rows, columns, depth});
        }
      },
      lanes);
  return result;
}

}  // namespace einloom::inspect
