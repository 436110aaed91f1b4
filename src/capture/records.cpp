// The recorder links this file too, so it needs only the standard library.
#include "capture/records.h"

#include <cstring>

namespace einloom::capture {
namespace {

/// Calls `visit(offset in the value, offset in logical order, bytes)` for each adjacent run.
template <class Visit>
void for_each_run(const TensorRecord& tensor, Visit visit) {
  if (element_count(tensor) == 0) return;
  const auto& [ne, nb] = std::pair(tensor.ne, tensor.nb);
  const std::int64_t blocks = ne[0] / tensor.block_elements;
  const std::int64_t runs = nb[0] == tensor.block_bytes ? 1 : blocks;
  const std::int64_t run_bytes = blocks / runs * tensor.block_bytes;
  std::int64_t dense = 0;
  for (std::int64_t i3 = 0; i3 < ne[3]; ++i3)
    for (std::int64_t i2 = 0; i2 < ne[2]; ++i2)
      for (std::int64_t i1 = 0; i1 < ne[1]; ++i1)
        for (std::int64_t i0 = 0; i0 < runs; ++i0, dense += run_bytes)
          visit(i0 * nb[0] + i1 * nb[1] + i2 * nb[2] + i3 * nb[3], dense, run_bytes);
}

}  // namespace

std::int64_t element_count(const TensorRecord& tensor) {
  return tensor.ne[0] * tensor.ne[1] * tensor.ne[2] * tensor.ne[3];
}

std::int64_t span_bytes(const TensorRecord& tensor) {
  if (element_count(tensor) == 0) return 0;
  std::int64_t bytes = tensor.block_elements == 1
                           ? tensor.block_bytes + (tensor.ne[0] - 1) * tensor.nb[0]
                           : tensor.ne[0] * tensor.nb[0] / tensor.block_elements;
  for (int axis = 1; axis < 4; ++axis) bytes += (tensor.ne[axis] - 1) * tensor.nb[axis];
  return bytes;
}

std::array<std::int64_t, 4> dense_strides(const TensorRecord& tensor) {
  const std::int64_t row = tensor.ne[0] / tensor.block_elements * tensor.block_bytes;
  return {tensor.block_bytes, row, row * tensor.ne[1], row * tensor.ne[1] * tensor.ne[2]};
}

std::vector<std::byte> gather(const TensorRecord& tensor, std::span<const std::byte> value) {
  std::vector<std::byte> dense(dense_strides(tensor)[3] * tensor.ne[3]);
  for_each_run(tensor, [&](std::int64_t from, std::int64_t to, std::int64_t bytes) {
    std::memcpy(dense.data() + to, value.data() + from, bytes);
  });
  return dense;
}

void scatter(const TensorRecord& tensor, std::span<const std::byte> dense,
             std::span<std::byte> value) {
  for_each_run(tensor, [&](std::int64_t to, std::int64_t from, std::int64_t bytes) {
    std::memcpy(value.data() + to, dense.data() + from, bytes);
  });
}

bool computes_nothing(const TensorRecord& tensor) {
  const std::string& op = tensor.op;
  return op == "NONE" || op == "VIEW" || op == "RESHAPE" || op == "PERMUTE" || op == "TRANSPOSE" ||
         op == "SLEEP";
}

bool is_custom(const TensorRecord& tensor) {
  return tensor.op.starts_with("MAP_") || tensor.op == "CUSTOM";
}

const std::string& op_description(const TensorRecord& tensor) {
  return tensor.function.empty() ? tensor.op : tensor.function;
}

std::string type_text(const TensorRecord& tensor) {
  int rank = 4;
  while (rank > 1 && tensor.ne[rank - 1] == 1) --rank;
  std::string text = tensor.type;
  for (int axis = 0; axis < rank; ++axis)
    text += (axis == 0 ? "[" : " ") + std::to_string(tensor.ne[axis]);
  return text + "]";
}

std::string site_text(const GraphRecord& graph, const TensorRecord& tensor) {
  if (tensor.stack == none || graph.stacks[tensor.stack].empty()) return "";
  const Frame& frame = graph.stacks[tensor.stack].front();
  return frame.line > 0 ? frame.file + ":" + std::to_string(frame.line) : frame.function;
}

std::string group_text(const TensorRecord& tensor) {
  std::string text;
  for (const std::string& group : tensor.groups) text += (text.empty() ? "" : "/") + group;
  return text;
}

}  // namespace einloom::capture
