#include "models/finetune/graph/sizes.h"

#include <algorithm>

#include "base/error.h"

namespace einloom::models {

void require_same_structure(std::span<const GraphTensor> a, std::span<const GraphTensor> b) {
  const auto are_alike = [](const GraphTensor& x, const GraphTensor& y) {
    return x.kind == y.kind && x.tensor.op == y.tensor.op && x.tensor.type == y.tensor.type &&
           x.sources == y.sources && x.viewed == y.viewed;
  };
  const auto [here, there] = std::ranges::mismatch(a, b, are_alike);
  if (here == a.end() && there == b.end()) return;
  fail("its graph has other ops for other batches, from {:?} on",
       std::string_view((here == a.end() ? there : here)->tensor.name));
}

GraphSizes::Numbers GraphSizes::numbers_of(const ggml_tensor& tensor) {
  Numbers numbers;
  auto* next = std::ranges::copy(tensor.ne, numbers.data()).out;
  next = std::ranges::copy(tensor.nb, next).out;
  *next++ = static_cast<std::int64_t>(tensor.view_offs);
  std::ranges::copy(tensor.op_params, next);
  return numbers;
}

GraphSizes::GraphSizes(std::span<const Snapshot> snapshots) {
  const Snapshot& test = snapshots.back();
  for (std::size_t i = 0; i < test.tensors.size(); ++i) {
    for (std::size_t batch = 0; Numbers& corner : corners_.emplace_back())
      corner = numbers_of(snapshots[batch++].tensors[i].tensor);
    const ggml_tensor& tensor = test.tensors[i].tensor;
    if (numbers_at(i, test.rows, test.width) == numbers_of(tensor)) continue;
    fail("its {} {:?} does not grow in proportion to the batch", ggml_op_desc(&tensor),
         std::string_view(tensor.name));
  }
}

GraphSizes::Numbers GraphSizes::numbers_at(std::size_t tensor, std::int64_t rows,
                                           std::int64_t width) const {
  const auto& [first, wider, taller, both] = corners_[tensor];
  const std::int64_t more_rows = rows - batches[0][0], more_width = width - batches[0][1];
  Numbers numbers;
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const std::int64_t few = first[i] + more_width * (wider[i] - first[i]);
    const std::int64_t many = taller[i] + more_width * (both[i] - taller[i]);
    numbers[i] = few + more_rows * (many - few);
  }
  return numbers;
}

void GraphSizes::resize(std::span<ggml_tensor> tensors, std::int64_t rows,
                        std::int64_t width) const {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    ggml_tensor& tensor = tensors[i];
    const Numbers numbers = numbers_at(i, rows, width);
    const auto* next = numbers.data();
    for (std::int64_t& size : tensor.ne) size = *next++;
    for (std::size_t& stride : tensor.nb) stride = *next++;
    tensor.view_offs = *next++;
    for (std::int32_t& word : tensor.op_params) word = static_cast<std::int32_t>(*next++);
  }
}

}  // namespace einloom::models
