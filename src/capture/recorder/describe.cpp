#include "capture/recorder/describe.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <unordered_map>

#include "capture/recorder/memory.h"

namespace einloom::capture {
namespace {

class Describer {
 public:
  explicit Describer(const OriginOf& origin_of) : origin_of_(origin_of) {}

  void add_node(const ggml_tensor* tensor) {
    const int index = add(tensor);
    std::size_t count = GGML_MAX_SRC;
    while (count > 0 && tensor->src[count - 1] == nullptr) --count;
    std::vector<int> sources(count);
    for (std::size_t i = 0; i < count; ++i) sources[i] = index_of(tensor->src[i]);

    TensorRecord& record = result_.graph.tensors[index];
    record.sources = std::move(sources);
    record.op = ggml_op_name(tensor->op);
    if (record.op != ggml_op_desc(tensor)) record.function = ggml_op_desc(tensor);
    if (!is_custom(record)) record.op_params = std::to_array(tensor->op_params);
    result_.graph.nodes.push_back(
        {.tensor = index, .inputs = std::vector<ValueId>(count), .note = note_for(tensor)});
  }

  Description finish() {
    place_tensors_without_buffer();
    return std::move(result_);
  }

 private:
  /// What no earlier node computes is a leaf. Its own sources may be long gone.
  int index_of(const ggml_tensor* tensor) {
    if (tensor == nullptr) return none;
    const auto known = indices_.find(tensor);
    return known != indices_.end() ? known->second : add(tensor);
  }

  int add(const ggml_tensor* tensor) {
    TensorRecord record{.name = {tensor->name, strnlen(tensor->name, GGML_MAX_NAME)},
                        .type = ggml_type_name(tensor->type),
                        .block_elements = ggml_blck_size(tensor->type),
                        .block_bytes = static_cast<std::int64_t>(ggml_type_size(tensor->type)),
                        .ne = std::to_array(tensor->ne),
                        .flags = tensor->flags,
                        .view_source = index_of(tensor->view_src),
                        .view_offset = static_cast<std::int64_t>(tensor->view_offs)};
    std::ranges::copy(tensor->nb, record.nb.begin());
    place(tensor, record);
    if (const TensorOriginPtr origin = origin_of_(tensor)) {
      record.stack = stack_of(*origin);
      record.groups = origin->groups;
    }
    result_.graph.tensors.push_back(std::move(record));
    result_.tensors.push_back(tensor);
    return indices_[tensor] = static_cast<int>(result_.tensors.size()) - 1;
  }

  int stack_of(const TensorOrigin& origin) {
    auto& stacks = result_.graph.stacks;
    const auto fresh = static_cast<int>(stacks.size());
    // The same line runs once for each layer.
    std::string key(reinterpret_cast<const char*>(origin.return_addresses.data()),
                    origin.return_addresses.size() * sizeof(void*));
    for (const Frame& frame : origin.frames)
      key += frame.file + ':' + std::to_string(frame.line) + ':' + frame.function;
    const auto [entry, is_new] = stacks_.try_emplace(std::move(key), fresh);
    if (is_new) stacks.push_back(frames_of(origin));
    return entry->second;
  }

  void place(const ggml_tensor* tensor, TensorRecord& record) {
    ggml_backend_buffer_t buffer = buffer_of(tensor);
    if (buffer == nullptr || tensor->data == nullptr) return;
    auto& buffers = result_.graph.buffers;
    const auto [entry, is_new] = buffers_.try_emplace(buffer, static_cast<int>(buffers.size()));
    if (is_new) {
      buffers.push_back({ggml_backend_buffer_name(buffer),
                         static_cast<std::int64_t>(ggml_backend_buffer_get_size(buffer)),
                         ggml_backend_buffer_get_usage(buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS,
                         is_repacked(buffer)});
    }
    const std::int64_t offset =
        address_of(tensor->data) - address_of(ggml_backend_buffer_get_base(buffer));
    if (offset < 0 || offset + span_bytes(record) > buffers[entry->second].size) return;
    record.buffer = entry->second;
    record.buffer_offset = offset;
  }

  /// One buffer stands for the memory of all contexts, so that overlaps show there too.
  void place_tensors_without_buffer() {
    std::multimap<std::int64_t, TensorRecord*> by_address;
    for (std::size_t index = 0; index < result_.tensors.size(); ++index) {
      const ggml_tensor* tensor = result_.tensors[index];
      if (buffer_of(tensor) == nullptr && tensor->data != nullptr)
        by_address.emplace(address_of(tensor->data), &result_.graph.tensors[index]);
    }
    if (by_address.empty()) return;
    BufferRecord host{.name = "host"};
    std::int64_t closed_gaps = 0;
    for (const auto& [address, record] : by_address) {
      // Whole multiples, to keep each tensor's alignment.
      constexpr std::int64_t alignment = 256;
      closed_gaps += std::max<std::int64_t>(address - closed_gaps - host.size, 0) & -alignment;
      record->buffer = static_cast<int>(result_.graph.buffers.size());
      record->buffer_offset = address - closed_gaps;
      host.size = std::max(host.size, record->buffer_offset + span_bytes(*record));
    }
    result_.graph.buffers.push_back(host);
  }

  static std::int64_t address_of(const void* pointer) {
    return reinterpret_cast<std::intptr_t>(pointer);
  }

  static std::string note_for(const ggml_tensor* node) {
    if (const char* reason = why_unreadable(node)) return std::string("Its result ") + reason + ".";
    for (int index = 0; index < GGML_MAX_SRC; ++index) {
      const char* reason = node->src[index] == nullptr ? nullptr : why_unreadable(node->src[index]);
      if (reason != nullptr) return "Its source " + std::to_string(index) + " " + reason + ".";
    }
    return "";
  }

  const OriginOf& origin_of_;
  Description result_;
  std::unordered_map<const ggml_tensor*, int> indices_;
  std::unordered_map<ggml_backend_buffer_t, int> buffers_;
  std::unordered_map<std::string, int> stacks_;
};

}  // namespace

Description describe(std::span<ggml_tensor* const> nodes, const OriginOf& origin_of) {
  Describer describer(origin_of);
  for (const ggml_tensor* node : nodes) describer.add_node(node);
  return describer.finish();
}

}  // namespace einloom::capture
