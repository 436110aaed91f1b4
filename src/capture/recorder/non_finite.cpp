#include "capture/recorder/non_finite.h"

#include <cstring>

namespace einloom::capture {
namespace {

template <class Bits>
void scan(std::span<const std::byte> dense, Bits infinity, NonFinite& found) {
  constexpr Bits sign = Bits{1} << (8 * sizeof(Bits) - 1);
  for (std::size_t at = 0; at < dense.size(); at += sizeof(Bits)) {
    Bits bits;
    std::memcpy(&bits, dense.data() + at, sizeof bits);
    if ((bits & infinity) != infinity) continue;
    found.plus_infinity |= bits == infinity;
    found.minus_infinity |= bits == (infinity | sign);
    found.nan |= (bits & ~sign) != infinity;
  }
}

}  // namespace

void NonFinite::add(const TensorRecord& tensor, std::span<const std::byte> value) {
  const std::string& type = tensor.type;
  if (value.empty() || (type != "f32" && type != "f16" && type != "bf16")) return;
  std::vector<std::byte> dense;
  if (tensor.nb != dense_strides(tensor)) value = dense = gather(tensor, value);
  if (type == "f32") return scan<std::uint32_t>(value, 0x7f800000, *this);
  scan<std::uint16_t>(value, type == "f16" ? 0x7c00 : 0x7f80, *this);
}

}  // namespace einloom::capture
