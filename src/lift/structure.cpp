// Walking a ggml graph into records.
#include <algorithm>
#include <unordered_map>

#include "ggml_ops/linked.h"
#include "ggml_ops/table.h"
#include "lift/graph.h"

namespace einloom::lift {
namespace {

using capture::none;
using capture::TensorRecord;

/// Lists tensors after those that they need, as `ggml_build_forward_expand` does.
class Walk {
 public:
  Walk(std::vector<TensorRecord>& records, std::vector<ggml_tensor*>& tensors)
      : records_(records), tensors_(tensors) {}

  int visit(ggml_tensor* last) {
    enter(last);
    while (!stack_.empty()) {
      Visit& top = stack_.back();
      if (top.next <= GGML_MAX_SRC) {
        const int next = top.next++;
        enter(next < GGML_MAX_SRC ? top.tensor->src[next] : top.tensor->view_src);
      } else {
        add(top.tensor);
        stack_.pop_back();
      }
    }
    return position(last);
  }

  /// `none` also for the result of a cast while it is being added, which is its own source.
  int position(const ggml_tensor* tensor) const {
    const auto found = tensor == nullptr ? positions_.end() : positions_.find(tensor);
    return found == positions_.end() ? none : found->second;
  }

 private:
  struct Visit {
    ggml_tensor* tensor;
    int next = 0;  // among the sources, and after them the viewed tensor
  };

  void enter(ggml_tensor* tensor) {
    if (tensor != nullptr && positions_.emplace(tensor, none).second) {
      stack_.push_back({tensor});
    }
  }

  void add(ggml_tensor* tensor) {
    const auto own = static_cast<int>(records_.size());
    TensorRecord record{.op = ggml_op_name(tensor->op),
                        .type = ggml_type_name(tensor->type),
                        .block_elements = ggml_blck_size(tensor->type),
                        .block_bytes = static_cast<std::int64_t>(ggml_type_size(tensor->type)),
                        .ne = std::to_array(tensor->ne),
                        .op_params = std::to_array(tensor->op_params),
                        .flags = tensor->flags & GGML_TENSOR_FLAG_PARAM};
    if (record.op != ggml_op_desc(tensor)) record.function = ggml_op_desc(tensor);
    std::ranges::copy(tensor->nb, record.nb.begin());
    if (const int viewed = position(tensor->view_src); viewed != none) {
      const TensorRecord& shown = records_[viewed];
      record.view_source = shown.view_source == none ? viewed : shown.view_source;
      record.view_offset = shown.view_offset + static_cast<std::int64_t>(tensor->view_offs);
    }
    std::span<ggml_tensor* const> sources = tensor->src;
    while (!sources.empty() && sources.back() == nullptr)
      sources = sources.first(sources.size() - 1);
    record.sources.reserve(sources.size());
    for (const ggml_tensor* source : sources) record.sources.push_back(position(source));
    records_.push_back(std::move(record));
    tensors_.push_back(tensor);
    positions_[tensor] = own;
  }

  std::vector<TensorRecord>& records_;
  std::vector<ggml_tensor*>& tensors_;
  std::unordered_map<const ggml_tensor*, int> positions_;
  std::vector<Visit> stack_;
};

}  // namespace

Graph::Graph(std::span<ggml_tensor* const> results, const GraphOptions& options) {
  ggml_ops::require_matching_ggml();
  Walk walk(records_, tensors_);
  const int ordered = options.order == nullptr ? 0 : ggml_graph_n_nodes(options.order);
  for (int i = 0; i < ordered; ++i) {
    // Back ends skip the branches that `ggml_build_forward_select` did not choose.
    ggml_tensor* node = ggml_graph_node(options.order, i);
    if ((node->flags & GGML_TENSOR_FLAG_COMPUTE) != 0) walk.visit(node);
  }
  for (ggml_tensor* tensor : options.listed) walk.visit(tensor);
  for (ggml_tensor* result : results) results_.push_back(walk.visit(result));
  if (options.parameters) {
    for (TensorRecord& record : records_) record.flags = 0;
    for (const ggml_tensor* parameter : *options.parameters) {
      const int position = walk.position(parameter);
      if (position != none) records_[position].flags = GGML_TENSOR_FLAG_PARAM;
    }
  }
  find_leaves();
}

int Graph::owner(int position) const {
  return records_[position].view_source == none ? position : records_[position].view_source;
}

void Graph::find_leaves() {
  std::vector<Leaf> uses(records_.size());  // of each owner
  std::vector<bool> replaced(records_.size());
  const auto read = [&](int position) {
    const int owner = this->owner(position);
    if (!replaced[owner]) uses[owner].is_read = true;
  };
  const auto write = [&](int position) {
    const int owner = this->owner(position);
    const ggml_tensor* tensor = tensors_[position];
    if (ggml_is_contiguous(tensor) && ggml_nbytes(tensor) == ggml_nbytes(tensors_[owner])) {
      replaced[owner] = true;
    }
    read(position);
    uses[owner].is_written = true;
  };
  for (int position = 0; position < std::ssize(records_); ++position) {
    const TensorRecord& record = records_[position];
    if (computes_nothing(record)) continue;
    for (std::size_t i = 0; i < record.sources.size(); ++i) {
      if (record.sources[i] != none && !ggml_ops::ignores_values(record.op, i)) {
        read(record.sources[i]);
      }
    }
    if (record.view_source != none) write(position);
    for (const int source : ggml_ops::overwritten_sources(record.op)) write(record.sources[source]);
  }
  for (const int result : results_) read(result);

  for (int position = 0; position < std::ssize(records_); ++position) {
    const TensorRecord& record = records_[position];
    if (!computes_nothing(record) || record.view_source != none) continue;
    leaves_.push_back(
        {tensors_[position], record.flags != 0, uses[position].is_read, uses[position].is_written});
  }
}

std::string Graph::key() const {
  std::string key;
  const auto add = [&](const auto& list) {
    key += static_cast<char>(list.size());
    key.append(reinterpret_cast<const char*>(list.data()), std::span(list).size_bytes());
  };
  key += std::to_string(results_.size()) + ':';
  add(results_);
  for (const TensorRecord& record : records_) {
    add(record.op);
    add(record.type);
    add(std::array<std::int64_t, 3>{record.flags, record.view_source, record.view_offset});
    add(record.ne);
    add(record.nb);
    add(record.op_params);
    add(record.sources);
  }
  return key;
}

}  // namespace einloom::lift
