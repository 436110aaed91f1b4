// The transforms of Winograd's F(2×2, 3×3), as Lavin and Gray (2016) apply it to convolutions.
//
// A tile is 2×2 outputs, which read 4×4 inputs. Those inputs and the 3×3 weights each become 16
// terms, and the 16 products of the terms give the outputs, in place of 36 products. An output
// depends only on the inputs of its own window, so a NaN goes no further than it otherwise would.
#pragma once

#include "targets/cpu/kernel.h"
#include "targets/cpu/products/panel.h"

namespace einloom::cpu {

inline constexpr int winograd_terms = 16;

/// A panel for each term.
struct Terms {
  Matrix first;
  std::int64_t step = 0;

  Matrix operator[](int term) const { return {first.data + term * step, first.row_stride}; }
};

/// Channels-last images, and the tiles that lie over them, which count through all images.
struct TiledImages {
  float* data = nullptr;
  std::int64_t height = 0, width = 0, channels = 0;
  std::int64_t tile_rows = 0, tile_columns = 0;  // of one image
  std::int64_t top = 0, left = 0;  // the pixel at which the first tile starts; negative in padding
};

struct WinogradTransforms {
  /// Each has a row of the terms for each of `tiles`, and a column for each of `channels`.
  using OfImages = void (*)(TiledImages images, Range tiles, Range channels, Terms terms);
  /// `taps` has nine rows for each of the terms' `rows`, and both have `columns`.
  using OfWeights = void (*)(ConstMatrix taps, std::int64_t rows, std::int64_t columns,
                             Terms terms);

  OfImages from_inputs, to_outputs;
  OfWeights from_weights, from_flipped_weights;
};

/// For this processor.
WinogradTransforms winograd_transforms();

}  // namespace einloom::cpu
