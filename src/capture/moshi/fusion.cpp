#include "capture/moshi/fusion.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace einloom::capture::moshi {
namespace {

using Floats = std::vector<float>;

Floats floats_of(const Elements& elements) {
  const std::vector<std::byte> bytes = elements();
  Floats floats(bytes.size() / sizeof(float));
  std::ranges::copy(bytes, reinterpret_cast<std::byte*>(floats.data()));
  return floats;
}

/// The elements of `small`, repeated to the shape of `large`.
Floats repeated(const Floats& values, const TensorRecord& small, const TensorRecord& large) {
  Floats result(element_count(large));
  for (std::int64_t index = 0; index < std::ssize(result); ++index) {
    std::int64_t from = 0;
    for (std::int64_t axis = 0, rest = index, stride = 1; axis < 4; ++axis) {
      from += rest % large.ne[axis] % small.ne[axis] * stride;
      rest /= large.ne[axis];
      stride *= small.ne[axis];
    }
    result[index] = values[from];
  }
  return result;
}

struct FusedPair {
  bool is_explained_by(const Floats& norms) const {
    const Floats products = floats_of(product),
                 gains = repeated(floats_of(gain), gain_layout, norm);
    for (std::size_t i = 0; i < norms.size(); ++i)
      if (norms[i] * gains[i] != products[i] && !std::isnan(products[i])) return false;
    return true;
  }

  std::vector<std::byte> operator()() const {
    const Floats products = floats_of(product),
                 gains = repeated(floats_of(gain), gain_layout, norm);
    Floats norms = floats_of(input);
    for (std::size_t row = 0; row < norms.size(); row += norm.ne[0]) {
      double power = 0;
      for (const double x : std::span(norms).subspan(row, norm.ne[0])) power += x * x / norm.ne[0];
      const double root = std::sqrt(power + std::bit_cast<float>(norm.op_params[0]));
      // A gain of zero leaves no trace of the norm.
      for (std::size_t i = row; i < row + norm.ne[0]; ++i)
        norms[i] = gains[i] == 0 ? static_cast<float>(norms[i] / root) : products[i] / gains[i];
    }
    const auto bytes = std::as_bytes(std::span(norms));
    return {bytes.begin(), bytes.end()};
  }

  TensorRecord norm, gain_layout;
  Elements input, gain, product;
};

}  // namespace

void recover_fused_norms(Translation& translation) {
  auto& [graph, elements] = translation;
  // A fused norm has no other reader. Pairs made of pairs would double in size at each step.
  const std::vector<Elements> stored = elements;
  for (std::size_t node = 0; node + 1 < graph.nodes.size(); ++node) {
    const int norm = graph.nodes[node].tensor, product = graph.nodes[node + 1].tensor;
    const std::vector<int>& factors = graph.tensors[product].sources;
    if (graph.tensors[norm].op != "RMS_NORM" || graph.tensors[product].op != "MUL" ||
        std::ranges::count(factors, norm) != 1) {
      continue;
    }
    const int input = graph.tensors[norm].sources[0], gain = factors[factors[0] == norm ? 1 : 0];
    bool is_usable = graph.tensors[input].ne == graph.tensors[norm].ne &&
                     graph.tensors[product].ne == graph.tensors[norm].ne;
    for (const int tensor : {input, norm, gain, product})
      is_usable &= graph.tensors[tensor].type == "f32" && elements[tensor] != nullptr;
    if (!is_usable) continue;
    const FusedPair pair{graph.tensors[norm], graph.tensors[gain], stored[input], stored[gain],
                         stored[product]};
    if (pair.is_explained_by(floats_of(elements[norm]))) continue;
    elements[norm] = pair;
    graph.nodes[node].note =
        "ggml fused it with the next node and never wrote its result, which is worked out from "
        "that node's.";
  }
}

}  // namespace einloom::capture::moshi
