// The checks that the ops on images `[b c spatial...]` share.
#pragma once

#include "ops/primitives.h"

namespace einloom {

/// Keeps the arithmetic on windows, and the positions within an image, far from overflow.
inline constexpr std::int64_t max_window_size = 1 << 20;

/// The one to three spatial axes of `x`, which a message calls `what`.
Shape spatial_axes(const Call& call, std::string_view what, const Tensor& x);
/// A size for each of `axes`, from one for all or one for each. `most` is a power of 2.
Shape per_axis(const Call& call, std::string_view what, const Shape& given, std::size_t axes,
               std::int64_t least, std::int64_t most = max_window_size);
/// Throws unless the padded input has room for a window.
void check_fits(const Call& call, const ir::Window& window);

}  // namespace einloom
