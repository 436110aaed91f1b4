#include "ops/windows.h"

#include <algorithm>
#include <cmath>

namespace einloom {

Shape spatial_axes(const Call& call, std::string_view what, const Tensor& x) {
  call.check(x);
  if (x.rank() < 3 || x.rank() > 5) {
    call.fail("{} must have two leading axes and one to three spatial ones, but is {}", what,
              to_text(x));
  }
  return {x.shape().begin() + 2, x.shape().end()};
}

Shape per_axis(const Call& call, std::string_view what, const Shape& given, std::size_t axes,
               std::int64_t least, std::int64_t most) {
  if (given.size() != 1 && given.size() != axes) {
    call.fail("the {} {} does not fit {} spatial axes", what, to_text(given), axes);
  }
  if (std::ranges::min(given) < least || std::ranges::max(given) > most) {
    call.fail("the {} {} must be between {} and 2^{}", what, to_text(given), least,
              std::ilogb(most));
  }
  return given.size() == axes ? given : Shape(axes, given[0]);
}

void check_fits(const Call& call, const ir::Window& window) {
  for (std::size_t i = 0; i < window.input.size(); ++i) {
    const std::int64_t reach = (window.kernel[i] - 1) * window.dilation[i] + 1;
    if (window.input[i] < 1 || reach > window.input[i] + 2 * window.padding[i]) {
      call.fail("a window of {} with dilation {} does not fit an image of {} with padding {}",
                to_text(window.kernel), to_text(window.dilation), to_text(window.input),
                to_text(window.padding));
    }
  }
}

}  // namespace einloom
