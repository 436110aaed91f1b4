// The way of a call: it is solved and lowered once, into a small graph of its own, and that graph
// is copied into the trace at every call that is alike.
#include <unordered_map>

#include "ops/notation/request.h"

namespace einloom::detail {
namespace {

using lowering::Request;

struct Prepared {
  notation::Solution solution;
  std::optional<ir::Graph> graph;  // with an input for each operand that is no number
};

/// The calls that one thread has made lately. When it is full it starts afresh.
class Cache {
 public:
  std::shared_ptr<Prepared> find(const std::string& key) const {
    const auto found = entries_.find(key);
    return found == entries_.end() ? nullptr : found->second;
  }

  void insert(std::string key, std::shared_ptr<Prepared> entry) {
    // A node, or an axis with its uses, takes about this many bytes.
    constexpr std::size_t item_bytes = 512;
    constexpr std::size_t capacity = std::size_t{4} << 20;
    const std::size_t items = 1 + entry->graph->nodes.size() + entry->solution.axes.size();
    const std::size_t bytes = key.size() + items * item_bytes;
    if (bytes > capacity) return;
    if (bytes_ + bytes > capacity) {
      entries_.clear();
      bytes_ = 0;
    }
    bytes_ += bytes;
    entries_.emplace(std::move(key), std::move(entry));
  }

 private:
  // Shared, since a factory may call the notation, and so clear the cache, in the middle of a call.
  std::unordered_map<std::string, std::shared_ptr<Prepared>> entries_;
  std::size_t bytes_ = 0;
};

ir::Graph lower_apart(const Request& request, const notation::Solution& solution,
                      std::vector<Operand> operands, OriginPtr origin) {
  const auto apart = std::make_shared<Builder>();
  const OriginScope scope(*apart, std::move(origin));
  for (Operand& operand : operands) {
    if (!operand.number) operand.tensor = apart->argument(type_of(operand.tensor));
  }
  return apart->finish(
      lowering::lower(request.operation(), solution, operands, request.settings(solution)));
}

// The key has the type of every operand but those that factories make.
bool takes(const ir::Graph& graph, const std::vector<Tensor>& tensors) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (graph.inputs[i].type.dtype != tensors[i].dtype()) return false;
  }
  return true;
}

}  // namespace

std::vector<Tensor> call_notation(std::string_view operation, const Pattern& pattern,
                                  Arguments arguments, std::optional<std::size_t> outputs) {
  thread_local Cache cache;
  const Request request(operation, pattern, arguments);
  std::string key;
  key.reserve(256);
  request.identify(key);
  std::shared_ptr<Prepared> prepared = cache.find(key);
  const bool is_new = !prepared;
  if (is_new) {
    if (!request.has_plain_lowering()) request.reject("this operation has an entry of its own");
    prepared = std::make_shared<Prepared>(Prepared{request.solve()});
  }
  if (outputs) request.expect_outputs(prepared->solution, *outputs);

  const std::vector<Operand> operands = request.operands(prepared->solution);
  std::vector<Tensor> tensors;
  tensors.reserve(operands.size());
  for (const Operand& operand : operands) {
    if (!operand.number) tensors.push_back(operand.tensor);
  }
  const Call call = request.open(operands);
  if (!prepared->graph || !takes(*prepared->graph, tensors)) {
    prepared->graph = lower_apart(request, prepared->solution, operands, call.builder().origin());
  }
  if (is_new) cache.insert(std::move(key), prepared);
  return call.numbered(call.builder().add_graph(*prepared->graph, tensors));
}

Tensor call_for_one(std::string_view operation, const Pattern& pattern,
                    std::initializer_list<Argument> arguments) {
  return std::move(call_notation(operation, pattern, arguments, 1)[0]);
}

}  // namespace einloom::detail
