#include "inspect/replay/excerpt.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "inspect/referee/comparison.h"

namespace einloom::inspect {
namespace {

using capture::GraphRecord;
using capture::NodeRecord;
using capture::none;
using capture::TensorRecord;

/// What a part of an input's memory held at some moment. Poison if there is no value.
struct Sighting {
  TensorRecord tensor;
  capture::ValueId value;
};

// Where sightings differ, a node has written in between, so the earliest holds. One view's gaps may
// be another's elements, and an imported capture has zeros in its gaps, so elements go in last.
Bytes assemble(const capture::Reader& reader, const std::vector<Sighting>& sightings,
               std::int64_t size) {
  const auto bytes_of = [&](const Sighting& seen) {
    return seen.value == capture::no_value ? Bytes(span_bytes(seen.tensor), poison)
                                           : reader.value(seen.value, seen.tensor);
  };
  const auto fills_all = [&](const TensorRecord& tensor) {
    return span_bytes(tensor) == size && tensor.nb == dense_strides(tensor);
  };
  if (!sightings.empty() && fills_all(sightings[0].tensor)) return bytes_of(sightings[0]);
  Bytes memory(size);
  std::vector<Bytes> values;
  for (const Sighting& seen : sightings | std::views::reverse) {
    std::ranges::copy(values.emplace_back(bytes_of(seen)),
                      memory.begin() + offset_in_owner(seen.tensor));
  }
  for (std::size_t i = 0; values.size() > 1 && i < values.size(); ++i) {
    const TensorRecord& tensor = sightings[values.size() - 1 - i].tensor;
    scatter(tensor, gather(tensor, values[i]), std::span(memory).subspan(offset_in_owner(tensor)));
  }
  return memory;
}

class Cutter {
 public:
  Cutter(const GraphRecord& whole, std::span<const int> nodes) : whole_(whole), nodes_(nodes) {
    excerpt_.graph = {.number = whole.number,
                      .entry = whole.entry,
                      .threads = whole.threads,
                      .ggml_version = whole.ggml_version,
                      .ggml_commit = whole.ggml_commit,
                      .has_compute_flag = whole.has_compute_flag,
                      .buffers = whole.buffers,
                      .libraries = whole.libraries};
    for (const int node : nodes) add_node(node);
    add_owners();
    mark_outputs();
    settle_places(excerpt_);
  }

  Excerpt finish(const capture::Reader& reader) && {
    std::vector<std::vector<Sighting>> sightings = collect_sightings();
    excerpt_.inputs.resize(tensors().size());
    for (std::size_t i = 0; i < tensors().size(); ++i) {
      if (tensors()[i].op != "NONE" || tensors()[i].view_source != none) continue;
      excerpt_.inputs[i] = [&reader, seen = std::move(sightings[i]),
                            size = span_bytes(tensors()[i])] {
        return assemble(reader, seen, size);
      };
    }
    return std::move(excerpt_);
  }

 private:
  std::vector<TensorRecord>& tensors() { return excerpt_.graph.tensors; }

  /// Adds the tensor as an input, unless it is there.
  int include(int original) {
    if (original == none) return none;
    const auto [entry, is_new] = indices_.try_emplace(original, static_cast<int>(tensors().size()));
    if (!is_new) return entry->second;
    TensorRecord& tensor = tensors().emplace_back(whole_.tensors[original]);
    tensor.flags =
        tensor.op == "NONE" ? tensor.flags & GGML_TENSOR_FLAG_COMPUTE : GGML_TENSOR_FLAG_COMPUTE;
    tensor.op = "NONE";
    tensor.function.clear();
    tensor.op_params = {};
    tensor.sources.clear();
    tensor.copy_of = tensor.stack = none;
    tensor.initial = capture::no_value;
    return entry->second;
  }

  void add_node(int number) {
    const NodeRecord& node = whole_.nodes[number];
    const TensorRecord& original = whole_.tensors[node.tensor];
    std::vector<int> sources(original.sources.size());
    std::ranges::transform(original.sources, sources.begin(),
                           [&](int source) { return include(source); });
    const int index = include(node.tensor);
    TensorRecord& tensor = tensors()[index];
    tensor.op = original.op;
    tensor.function = original.function;
    tensor.op_params = original.op_params;
    tensor.flags |= original.flags & GGML_TENSOR_FLAG_OUTPUT;
    tensor.sources = sources;
    if (original.stack != none) {
      tensor.stack = static_cast<int>(excerpt_.graph.stacks.size());
      excerpt_.graph.stacks.push_back(whole_.stacks[original.stack]);
    }
    excerpt_.graph.nodes.push_back({.tensor = index,
                                    .device = node.device,
                                    .state = capture::NodeState::finished,
                                    .inputs = std::vector<capture::ValueId>(sources.size()),
                                    .note = node.note});
    excerpt_.origins.push_back(number);
  }

  void add_owners() {
    std::map<int, std::vector<int>> views_by_owner;
    for (int index = 0; index < std::ssize(tensors()); ++index) {
      if (const int owner = tensors()[index].view_source; owner != none)
        views_by_owner[owner].push_back(index);
    }
    for (const auto& [owner, views] : views_by_owner) {
      const int index =
          indices_.contains(owner) ? indices_[owner] : add_stand_in(whole_.tensors[owner], views);
      for (const int view : views) tensors()[view].view_source = index;
    }
  }

  int add_stand_in(const TensorRecord& owner, const std::vector<int>& views) {
    std::int64_t start = span_bytes(owner);
    std::int64_t end = 0;
    for (const int index : views) {
      TensorRecord& view = tensors()[index];
      view.view_offset = std::min(view.view_offset, span_bytes(owner));  // if it is empty
      start = std::min(start, view.view_offset / view_alignment * view_alignment);
      end = std::max(end, view.view_offset + span_bytes(view));
    }
    for (const int view : views) tensors()[view].view_offset -= start;
    TensorRecord stand_in{.name = owner.name,
                          .type = "i8",
                          .block_bytes = 1,
                          .ne = {end - start, 1, 1, 1},
                          .buffer = owner.buffer,
                          .buffer_offset = owner.buffer_offset + start};
    stand_in.nb = dense_strides(stand_in);
    tensors().push_back(std::move(stand_in));
    return static_cast<int>(tensors().size()) - 1;
  }

  void mark_outputs() {
    std::set<int> read_inside;
    std::set<int> read_outside;
    const int end = nodes_.size() == 1 ? nodes_[0] : static_cast<int>(whole_.nodes.size());
    for (int number = nodes_[0]; number < end; ++number) {
      std::set<int>& read = std::ranges::binary_search(nodes_, number) ? read_inside : read_outside;
      const int reader = whole_.nodes[number].tensor;
      for (const int source : whole_.tensors[reader].sources) {
        if (source == none || source == reader) continue;
        if (indices_.contains(source)) read.insert(source);
        if (const int copied = whole_.tensors[source].copy_of; copied != none)
          read_outside.insert(copied);
      }
    }
    for (const int number : nodes_) {
      const int tensor = whole_.nodes[number].tensor;
      if (read_outside.contains(tensor) || !read_inside.contains(tensor)) {
        tensors()[indices_[tensor]].flags |= GGML_TENSOR_FLAG_OUTPUT;
      }
    }
  }

  std::vector<std::vector<Sighting>> collect_sightings() {
    std::vector<std::vector<Sighting>> sightings(tensors().size());
    const auto add = [&](int tensor, capture::ValueId value) {
      const int owner = excerpt_.owner(tensor);
      if (tensors()[owner].op != "NONE" || element_count(tensors()[tensor]) == 0) return;
      sightings[owner].push_back({tensors()[tensor], value});
    };
    for (const int node : excerpt_.computing_nodes()) {
      const NodeRecord& recorded = whole_.nodes[nodes_[node]];
      const TensorRecord& result = excerpt_.result(node);
      for (std::size_t i = 0; i < result.sources.size(); ++i) {
        if (result.sources[i] != none && !ignores_values(result.op, i))
          add(result.sources[i], recorded.inputs[i]);
      }
      add(excerpt_.graph.nodes[node].tensor,
          result.op == "CPY" ? capture::no_value : recorded.before);
    }
    return sightings;
  }

  const GraphRecord& whole_;
  std::span<const int> nodes_;
  Excerpt excerpt_;
  std::map<int, int> indices_;  // by the index in the whole graph
};

bool sorts_at_most(const GraphRecord& graph, const TensorRecord& tensor, std::int64_t count) {
  return sorts(tensor.op) && graph.tensors[tensor.sources[0]].ne[0] <= count;
}

}  // namespace

int Excerpt::owner(int tensor) const {
  const int viewed = graph.tensors[tensor].view_source;
  return viewed == none ? tensor : viewed;
}

std::vector<int> Excerpt::computing_nodes() const {
  std::vector<int> nodes;
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    if (!computes_nothing(result(node))) nodes.push_back(node);
  }
  return nodes;
}

bool Excerpt::keeps(int node) const {
  const int memory = owner(graph.nodes[node].tensor);
  if (graph.tensors[memory].op == "NONE") return true;
  return std::ranges::any_of(std::span(graph.nodes).subspan(node), [&](const NodeRecord& later) {
    const TensorRecord& tensor = graph.tensors[later.tensor];
    return (tensor.flags & GGML_TENSOR_FLAG_OUTPUT) != 0 && owner(later.tensor) == memory &&
           element_count(tensor) >= element_count(result(node));
  });
}

View Excerpt::input(int tensor) const {
  const TensorRecord& record = graph.tensors[tensor];
  return {record, std::make_shared<const Bytes>(inputs[owner(tensor)]()), offset_in_owner(record)};
}

std::int64_t offset_in_owner(const TensorRecord& tensor) {
  return tensor.view_source == none ? 0 : tensor.view_offset;
}

Excerpt cut(const capture::Reader& reader, const GraphRecord& graph, std::span<const int> nodes) {
  return Cutter(graph, nodes).finish(reader);
}

void settle_places(Excerpt& excerpt) {
  GraphRecord& graph = excerpt.graph;
  for (capture::BufferRecord& buffer : graph.buffers) buffer.size = 0;
  for (int index = 0; index < std::ssize(graph.tensors); ++index) {
    TensorRecord& tensor = graph.tensors[index];
    const TensorRecord& owner = graph.tensors[excerpt.owner(index)];
    tensor.buffer = owner.buffer;
    tensor.buffer_offset = owner.buffer == none ? 0 : owner.buffer_offset + offset_in_owner(tensor);
    if (tensor.buffer == none) continue;
    std::int64_t& size = graph.buffers[tensor.buffer].size;
    size = std::max(size, tensor.buffer_offset + span_bytes(tensor));
  }
}

int find_unsafe_node(const Excerpt& excerpt) {
  const GraphRecord& graph = excerpt.graph;
  std::vector<int> writes(graph.tensors.size());
  for (const int node : excerpt.computing_nodes()) {
    if (const std::optional<IndexUse> use = index_use(graph, excerpt.result(node))) {
      const int owner = excerpt.owner(use->tensor);
      const auto fits = [&](double index) {
        return index >= static_cast<double>(use->least) && index < static_cast<double>(use->count);
      };
      const bool is_safe =
          excerpt.inputs[owner]
              ? writes[owner] == 0 && std::ranges::all_of(excerpt.input(use->tensor).decode(), fits)
              : writes[owner] == 1 && graph.tensors[use->tensor].type == "i32" &&
                    sorts_at_most(graph, graph.tensors[owner], use->count);
      if (!is_safe) return node;
    }
    ++writes[excerpt.owner(graph.nodes[node].tensor)];
  }
  return none;
}

}  // namespace einloom::inspect
