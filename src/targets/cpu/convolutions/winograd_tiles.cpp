#include "targets/cpu/convolutions/winograd_tiles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/convolutions/winograd_tiles.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/vector_math-inl.h"

#define INLINED HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace einloom::cpu::HWY_NAMESPACE {
namespace {

// Each transform along one axis, from `in` values to `out`.

struct FromInputs {
  static constexpr int in = 4, out = 4;
  HWY_INLINE static void apply(const Floats* x, Floats* y) {
    y[0] = x[0] - x[2];
    y[1] = x[1] + x[2];
    y[2] = x[2] - x[1];
    y[3] = x[1] - x[3];
  }
};

struct FromWeights {
  static constexpr int in = 3, out = 4;
  HWY_INLINE static void apply(const Floats* x, Floats* y) {
    const Floats ends = (x[0] + x[2]) * splat(0.5F);
    y[0] = x[0];
    y[1] = hn::MulAdd(x[1], splat(0.5F), ends);
    y[2] = hn::NegMulAdd(x[1], splat(0.5F), ends);
    y[3] = x[2];
  }
};

struct ToOutputs {
  static constexpr int in = 4, out = 2;
  HWY_INLINE static void apply(const Floats* x, Floats* y) {
    y[0] = x[0] + x[1] + x[2];
    y[1] = x[1] - x[2] - x[3];
  }
};

/// `load` and `store` take a row and a column.
template <class Transform>
HWY_INLINE void along_both_axes(const auto& load, const auto& store) {
  constexpr int in = Transform::in, out = Transform::out;
  Floats halfway[out][in];
  HWY_UNROLL(4)
  for (int j = 0; j < in; ++j) {
    Floats x[in], y[out];
    HWY_UNROLL(4)
    for (int i = 0; i < in; ++i) x[i] = load(i, j);
    Transform::apply(x, y);
    HWY_UNROLL(4)
    for (int i = 0; i < out; ++i) halfway[i][j] = y[i];
  }
  HWY_UNROLL(4)
  for (int i = 0; i < out; ++i) {
    Floats y[out];
    Transform::apply(halfway[i], y);
    HWY_UNROLL(4)
    for (int j = 0; j < out; ++j) store(i, j, y[j]);
  }
}

/// Pixels outside the image are read as zeros, and not written.
template <class Transform, bool writes_images>
void transform_images(TiledImages images, Range tiles, Range channels, Terms terms) {
  constexpr int side = writes_images ? Transform::out : Transform::in;
  const std::int64_t line = images.width * images.channels;
  std::int64_t column = tiles.begin % images.tile_columns;
  std::int64_t row = tiles.begin / images.tile_columns % images.tile_rows;
  std::int64_t image = tiles.begin / images.tile_columns / images.tile_rows;
  for (std::int64_t tile = 0; tile < tiles.size(); ++tile) {
    const std::int64_t top = images.top + 2 * row, left = images.left + 2 * column;
    const std::int64_t corner =
        (image * images.height + top) * line + left * images.channels + channels.begin;
    bool has_row[side], has_column[side];
    HWY_UNROLL(4)
    for (int i = 0; i < side; ++i) {
      has_row[i] = top + i >= 0 && top + i < images.height;
      has_column[i] = left + i >= 0 && left + i < images.width;
    }

    const auto transform = [&](std::int64_t c, std::int64_t count, bool is_inside) INLINED {
      const auto is_there = [&](int i, int j)
                                INLINED { return is_inside || (has_row[i] && has_column[j]); };
      const auto pixel = [&](int i, int j) INLINED {
        return images.data + (corner + c + i * line + j * images.channels);
      };
      const auto term = [&](int i, int j) INLINED { return terms[4 * i + j].row(tile) + c; };
      if constexpr (writes_images) {
        along_both_axes<Transform>([&](int i, int j)
                                       INLINED { return hn::LoadU(floats, term(i, j)); },
                                   [&](int i, int j, Floats y) INLINED {
                                     if (is_there(i, j)) store_some(y, pixel(i, j), count);
                                   });
      } else {
        along_both_axes<Transform>(
            [&](int i, int j)
                INLINED { return is_there(i, j) ? load_some(pixel(i, j), count) : splat(0); },
            [&](int i, int j, Floats y) INLINED { hn::StoreU(y, floats, term(i, j)); });
      }
    };
    std::int64_t c = 0;
    if (has_row[0] && has_row[side - 1] && has_column[0] && has_column[side - 1]) {
      for (; c + lanes <= channels.size(); c += lanes) transform(c, lanes, true);
    }
    for (; c + lanes <= channels.size(); c += lanes) transform(c, lanes, false);
    if (c < channels.size()) transform(c, channels.size() - c, false);

    if (++column < images.tile_columns) continue;
    column = 0;
    if (++row < images.tile_rows) continue;
    row = 0;
    ++image;
  }
}

template <bool flips>
void from_weights(ConstMatrix taps, std::int64_t rows, std::int64_t columns, Terms terms) {
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t c = 0; c < columns; c += lanes) {
      along_both_axes<FromWeights>(
          [&](int i, int j) INLINED {
            return hn::LoadU(floats, taps.row(9 * row + (flips ? 8 - 3 * i - j : 3 * i + j)) + c);
          },
          [&](int i, int j, Floats y)
              INLINED { hn::StoreU(y, floats, terms[4 * i + j].row(row) + c); });
    }
  }
}

WinogradTransforms choose_winograd_transforms() {
  return {.from_inputs = transform_images<FromInputs, false>,
          .to_outputs = transform_images<ToOutputs, true>,
          .from_weights = from_weights<false>,
          .from_flipped_weights = from_weights<true>};
}

}  // namespace
}  // namespace einloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#undef INLINED

#if HWY_ONCE
namespace einloom::cpu {

HWY_EXPORT(choose_winograd_transforms);

WinogradTransforms winograd_transforms() {
  return HWY_DYNAMIC_DISPATCH(choose_winograd_transforms)();
}

}  // namespace einloom::cpu
#endif
