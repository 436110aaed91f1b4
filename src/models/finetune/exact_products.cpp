#include "models/finetune/exact_products.h"

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <vector>

#include "base/parallel.h"
#include "base/shape.h"

namespace einloom::models {
namespace {

struct ProductRow {
  const float* input;
  float* result;
};

template <class Element>
Element* address_in(const ggml_tensor& tensor, std::int64_t i1, std::int64_t i2, std::int64_t i3) {
  return reinterpret_cast<Element*>(static_cast<char*>(tensor.data) + i1 * tensor.nb[1] +
                                    i2 * tensor.nb[2] + i3 * tensor.nb[3]);
}

/// By the matrix that they meet.
std::map<const char*, std::vector<ProductRow>> rows_of_product(const ggml_tensor& node) {
  const ggml_tensor &matrices = *node.src[0], &inputs = *node.src[1];
  std::map<const char*, std::vector<ProductRow>> rows;
  for (std::int64_t row = 0; row < ggml_nrows(&node); ++row) {
    const std::int64_t i1 = row % node.ne[1], i2 = row / node.ne[1] % node.ne[2],
                       i3 = row / node.ne[1] / node.ne[2];
    const std::int64_t matrix = node.op == GGML_OP_MUL_MAT_ID
                                    ? address_in<std::int32_t>(*node.src[2], i2, 0, 0)[i1]
                                    : i2 * matrices.ne[2] / node.ne[2];
    if (matrix < 0) continue;
    rows[address_in<char>(matrices, 0, matrix, i3 * matrices.ne[3] / node.ne[3])].push_back(
        {address_in<float>(inputs, i1 % inputs.ne[1], i2, i3),
         address_in<float>(node, i1, i2, i3)});
  }
  return rows;
}

/// The rows lie side by side, so that the sums are vectors.
void multiply_exactly(const ggml_tensor& matrices, const char* matrix,
                      std::span<const ProductRow> rows) {
  constexpr std::size_t lanes = 16, outputs_at_once = 256;
  const std::size_t width = matrices.ne[0], outputs = matrices.ne[1];
  std::vector<std::array<float, lanes>> inputs(divide_up(std::ssize(rows), lanes) * width);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (std::size_t i = 0; i < width; ++i)
      inputs[row / lanes * width + i][row % lanes] = rows[row].input[i];
  }
  for_each_in_parallel(divide_up(matrices.ne[1], outputs_at_once), [&](std::size_t part) {
    std::vector<float> weights(width);
    const std::size_t end = std::min(outputs, (part + 1) * outputs_at_once);
    for (std::size_t output = part * outputs_at_once; output < end; ++output) {
      ggml_get_type_traits(matrices.type)
          ->to_float(matrix + output * matrices.nb[1], weights.data(), matrices.ne[0]);
      for (std::size_t first = 0; first < rows.size(); first += lanes) {
        std::array<float, lanes> sums{};
        for (std::size_t i = 0; i < width; ++i) {
          for (std::size_t lane = 0; lane < lanes; ++lane)
            sums[lane] += weights[i] * inputs[first / lanes * width + i][lane];
        }
        for (std::size_t row = first; row < std::min(rows.size(), first + lanes); ++row)
          rows[row].result[output] = sums[row - first];
      }
    }
  });
}

}  // namespace

bool make_products_exact(ggml_tensor* node, bool ask, void* /*context*/) {
  if (ask) {
    return (node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID) &&
           (node->flags & GGML_TENSOR_FLAG_COMPUTE) != 0 &&
           ggml_get_type_traits(node->src[0]->type)->to_float != nullptr &&
           node->src[1]->type == GGML_TYPE_F32 && node->src[1]->nb[0] == sizeof(float);
  }
  for (const auto& [matrix, rows] : rows_of_product(*node))
    multiply_exactly(*node->src[0], matrix, rows);
  return true;
}

}  // namespace einloom::models
