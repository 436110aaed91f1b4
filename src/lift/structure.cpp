// Walking a ggml graph into records.
#include <algorithm>
#include <unordered_map>

#include "lift/graph.h"
#include "lift/lift.h"

namespace einloom::lift {
namespace {

static_assert(std::has_unique_object_representations_v<Record>);

/// Lists tensors after those that they need, as `ggml_build_forward_expand` does.
class Walk {
 public:
  Walk(std::vector<Record>& records, std::vector<ggml_tensor*>& tensors)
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
    return found == positions_.end() ? Record::none : found->second;
  }

 private:
  struct Visit {
    ggml_tensor* tensor;
    int next = 0;  // among the sources, and after them the viewed tensor
  };

  void enter(ggml_tensor* tensor) {
    if (tensor != nullptr && positions_.emplace(tensor, Record::none).second) {
      stack_.push_back({tensor});
    }
  }

  void add(ggml_tensor* tensor) {
    const auto own = static_cast<int>(records_.size());
    const int viewed = position(tensor->view_src);
    Record record{.op = tensor->op,
                  .type = tensor->type,
                  .is_parameter = (tensor->flags & GGML_TENSOR_FLAG_PARAM) != 0,
                  .owner = own};
    if (viewed != Record::none) {
      record.owner = records_[viewed].owner;
      record.offset = records_[viewed].offset + static_cast<std::int64_t>(tensor->view_offs);
    }
    std::ranges::copy(tensor->ne, record.ne.begin());
    std::ranges::copy(tensor->nb, record.nb.begin());
    std::ranges::copy(tensor->op_params, record.parameters.begin());
    std::ranges::transform(tensor->src, record.sources.begin(),
                           [&](const ggml_tensor* source) { return position(source); });
    records_.push_back(record);
    tensors_.push_back(tensor);
    positions_[tensor] = own;
  }

  std::vector<Record>& records_;
  std::vector<ggml_tensor*>& tensors_;
  std::unordered_map<const ggml_tensor*, int> positions_;
  std::vector<Visit> stack_;
};

}  // namespace

std::span<const int> overwritten_sources(ggml_op op) {
  static constexpr int moments[] = {2, 3};
  return op == GGML_OP_OPT_STEP_ADAMW ? moments : std::span<const int>();
}

Graph::Graph(std::span<ggml_tensor* const> results, const GraphOptions& options) {
  Walk walk(records_, tensors_);
  const int ordered = options.order == nullptr ? 0 : ggml_graph_n_nodes(options.order);
  for (int i = 0; i < ordered; ++i) {
    // Back ends skip the branches that `ggml_build_forward_select` did not choose.
    ggml_tensor* node = ggml_graph_node(options.order, i);
    if ((node->flags & GGML_TENSOR_FLAG_COMPUTE) != 0) walk.visit(node);
  }
  for (ggml_tensor* result : results) results_.push_back(walk.visit(result));
  if (options.parameters) {
    for (Record& record : records_) record.is_parameter = 0;
    for (const ggml_tensor* parameter : *options.parameters) {
      const int position = walk.position(parameter);
      if (position != Record::none) records_[position].is_parameter = 1;
    }
  }
  find_leaves();
}

void Graph::find_leaves() {
  std::vector<Leaf> uses(records_.size());  // of each owner
  std::vector<bool> replaced(records_.size());
  const auto read = [&](int position) {
    const int owner = records_[position].owner;
    if (!replaced[owner]) uses[owner].is_read = true;
  };
  const auto write = [&](int position) {
    const int owner = records_[position].owner;
    const ggml_tensor* tensor = tensors_[position];
    if (ggml_is_contiguous(tensor) && ggml_nbytes(tensor) == ggml_nbytes(tensors_[owner])) {
      replaced[owner] = true;
    }
    read(position);
    uses[owner].is_written = true;
  };
  for (int position = 0; position < std::ssize(records_); ++position) {
    const Record& record = records_[position];
    if (!record.computes()) continue;
    for (std::size_t i = 0; i < record.sources.size(); ++i) {
      if (record.sources[i] != Record::none && !ignores_values(ggml_op_name(record.op), i)) {
        read(record.sources[i]);
      }
    }
    if (record.owner != position) write(position);
    for (const int source : overwritten_sources(record.op)) write(record.sources[source]);
  }
  for (const int result : results_) read(result);

  for (int position = 0; position < std::ssize(records_); ++position) {
    const Record& record = records_[position];
    if (record.computes() || record.owner != position) continue;
    leaves_.push_back({tensors_[position], record.is_parameter != 0, uses[position].is_read,
                       uses[position].is_written});
  }
}

std::string Graph::key() const {
  const auto text = [](const auto& list) {
    return std::string_view(reinterpret_cast<const char*>(list.data()),
                            std::span(list).size_bytes());
  };
  std::string key = std::to_string(results_.size()) + ':';
  return std::move(key.append(text(results_)).append(text(records_)));
}

}  // namespace einloom::lift
