#include "ops/fingerprint.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "ops/builder.h"

namespace einloom {

// As f32, since the last digits of a computed double may differ between C libraries.
void Fingerprint::add(double number) {
  add(std::isnan(number) ? 1 : std::bit_cast<std::uint32_t>(static_cast<float>(number)));
}

void Fingerprint::add(const Tensor& tensor) {
  add(tensor.defined() ? Builder::of(tensor).fingerprint_of(tensor) : 0);
}

void Fingerprint::add(const Operand& operand) {
  operand.number ? add(*operand.number) : add(operand.tensor);
}

void Fingerprint::add(const Array& array) {
  add(array.dtype());
  add(array.shape());
  const std::span<const std::byte> bytes = array.bytes();
  for (std::size_t start = 0; start < bytes.size(); start += sizeof(std::uint64_t)) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[start], std::min(sizeof word, bytes.size() - start));
    add(word);
  }
}

}  // namespace einloom
