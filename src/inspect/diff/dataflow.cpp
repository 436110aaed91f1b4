#include "inspect/diff/dataflow.h"

#include <set>

#include "inspect/diff/ancestry.h"
#include "inspect/diff/distance.h"

namespace einloom::inspect {

using capture::none;

namespace {

/// Visits `start`, and in order the readers of each tensor for which `visit` returns true.
void walk_readers(const Dataflow& flow, int start, const std::function<bool(int)>& visit) {
  for (std::set<int> waiting = {start}; !waiting.empty();) {
    const int index = waiting.extract(waiting.begin()).value();
    if (visit(index)) waiting.insert(flow[index].readers.begin(), flow[index].readers.end());
  }
}

}  // namespace

Dataflow::Dataflow(const capture::Reader& reader, std::span<const std::int64_t> graphs) {
  std::map<capture::ValueId, int> handed_on;
  for (const std::int64_t number : graphs) add_graph(reader.graph(number), handed_on);
}

int Dataflow::add(const capture::GraphRecord& graph, int node, int tensor,
                  std::vector<int> sources) {
  const capture::TensorRecord& record = graph.tensors[tensor];
  const int index = size();
  for (const int source : sources) {
    tensors_[source].readers.push_back(index);
    tensors_[source].is_result = false;
  }
  const bool computes = !only_rearranges(record);
  tensors_.push_back({.graph = graph.number,
                      .node = node,
                      .tensor = tensor,
                      .op = op_description(record),
                      .shape = essential_shape(record),
                      .holds_integers = holds_integers(record),
                      .computes = computes,
                      .root = computes || sources.empty() ? index : tensors_[sources[0]].root,
                      .sources = std::move(sources)});
  return indices_[graph.number][tensor] = index;
}

void Dataflow::add_graph(const capture::GraphRecord& graph,
                         std::map<capture::ValueId, int>& handed_on) {
  std::vector<int>& indices = indices_[graph.number];
  indices.assign(graph.tensors.size(), none);
  // For each tensor that owns memory, the last node that wrote into a view of it.
  std::vector<int> writers(graph.tensors.size(), none);
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    const capture::NodeRecord& record = graph.nodes[node];
    const capture::TensorRecord& result = graph.tensors[record.tensor];
    std::vector<int> sources;
    for (std::size_t i = 0; i < result.sources.size(); ++i) {
      if (result.sources[i] == none || result.sources[i] == record.tensor) continue;
      const int source = original_of(graph, result.sources[i]);
      const capture::TensorRecord& read = graph.tensors[source];
      if (indices[source] == none) {
        const auto maker =
            handed_on.find(read.initial != capture::no_value ? read.initial : record.inputs[i]);
        add(graph, node, source,
            maker == handed_on.end() ? std::vector<int>() : std::vector{maker->second});
      }
      sources.push_back(indices[source]);
      const int writer = writers[read.view_source == none ? source : read.view_source];
      if (writer != none && writer != indices[source]) sources.push_back(writer);
    }
    const int index = add(graph, node, record.tensor, std::move(sources));
    const int owner = computes_nothing(result) ? none : result.view_source;
    if (owner != none) writers[owner] = index;
    const bool writes_cache = owner != none && graph.tensors[owner].op == "NONE";
    tensors_[index].is_result = !writes_cache || node + 1 == std::ssize(graph.nodes);
  }
  for (const capture::NodeRecord& record : graph.nodes) {
    if (record.output != capture::no_value) handed_on[record.output] = indices[record.tensor];
  }
}

void Dataflow::follow(int start, const std::function<bool(int)>& visit) const {
  for (std::set<int> waiting = {start}; !waiting.empty();) {
    const int index = waiting.extract(waiting.begin()).value();
    if (!visit(index)) return;
    waiting.insert(tensors_[index].readers.begin(), tensors_[index].readers.end());
  }
}

std::vector<int> Dataflow::uses(int index) const {
  std::vector<int> found;
  walk_readers(*this, index, [&](int next) {
    const bool is_use = next != index && tensors_[next].computes;
    if (is_use) found.push_back(next);
    return !is_use;
  });
  return found;
}

int Dataflow::first_use(int index) const {
  const std::vector<int> all = uses(index);
  return all.empty() ? none : all.front();
}

std::vector<int> Dataflow::results_showing(int index) const {
  std::vector<int> results;
  walk_readers(*this, tensors_[index].root, [&](int shown) {
    if (tensors_[shown].root != tensors_[index].root) return false;
    if (tensors_[shown].is_result) results.push_back(shown);
    return true;
  });
  return results;
}

std::vector<bool> Dataflow::with_ancestors(std::vector<bool> marked) const {
  for (int index = size() - 1; index >= 0; --index) {
    if (!marked[index]) continue;
    for (const int source : tensors_[index].sources) marked[source] = true;
  }
  return marked;
}

std::vector<bool> Dataflow::with_descendants(std::vector<bool> marked) const {
  for (int index = 0; index < size(); ++index) {
    if (!marked[index]) continue;
    for (const int reader : tensors_[index].readers) marked[reader] = true;
  }
  return marked;
}

std::vector<bool> Dataflow::leading_to(int index) const {
  std::vector<bool> marked(size());
  for (const int source : tensors_[index].sources) marked[source] = true;
  return with_ancestors(std::move(marked));
}

}  // namespace einloom::inspect
