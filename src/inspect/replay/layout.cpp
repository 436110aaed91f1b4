#include "inspect/replay/layout.h"

#include <algorithm>
#include <map>
#include <set>

#include "inspect/referee/precision.h"

namespace einloom::inspect {
namespace {

using capture::none;
using capture::TensorRecord;

std::set<int> written_buffers(const Excerpt& excerpt) {
  std::set<int> buffers;
  for (const int node : excerpt.computing_nodes()) {
    const TensorRecord& result = excerpt.result(node);
    if (result.view_source == none && result.buffer != none) buffers.insert(result.buffer);
  }
  return buffers;
}

/// The owners of indices that another result would replace before they are used. No allocator does
/// that, but a forged capture might.
std::set<int> endangered_indices(const Excerpt& excerpt) {
  std::set<int> owners;
  for (const int node : excerpt.computing_nodes()) {
    const std::optional<IndexUse> use = index_use(excerpt.graph, excerpt.result(node));
    if (!use) continue;
    const int owner = excerpt.owner(use->tensor);
    for (int writer = node; writer >= 0 && excerpt.graph.nodes[writer].tensor != owner; --writer) {
      const TensorRecord& result = excerpt.result(writer);
      if (!computes_nothing(result) && overlap(result, excerpt.graph.tensors[owner]))
        owners.insert(owner);
    }
  }
  return owners;
}

/// The owners that keep their recorded places, in the order in which the nodes come to them. All
/// inputs are written at the start, so one that took over the memory of an earlier tensor, as a
/// scheduler's copy may, cannot stay there.
std::vector<int> sharing_owners(const Excerpt& excerpt) {
  const std::vector<TensorRecord>& tensors = excerpt.graph.tensors;
  const std::set<int> buffers = written_buffers(excerpt);
  std::set<int> settled = endangered_indices(excerpt);
  std::vector<int> owners;
  const auto visit = [&](int tensor) {
    if (tensor == none) return;
    const int owner = excerpt.owner(tensor);
    const TensorRecord& record = tensors[owner];
    if (!buffers.contains(record.buffer) || span_bytes(record) == 0 ||
        !settled.insert(owner).second)
      return;
    const auto is_under = [&](int earlier) { return overlap(tensors[earlier], record); };
    if (record.op != "NONE" || std::ranges::none_of(owners, is_under)) owners.push_back(owner);
  };
  for (const capture::NodeRecord& node : excerpt.graph.nodes) {
    std::ranges::for_each(tensors[node.tensor].sources, visit);
    visit(node.tensor);
  }
  return owners;
}

}  // namespace

MemoryLayout recorded_layout(const Excerpt& excerpt, std::string_view device) {
  const std::int64_t alignment = is_host(device) ? 32 : 256;
  const auto aligned = [&](std::int64_t bytes) { return divide_up(bytes, alignment) * alignment; };
  std::map<int, std::multimap<std::int64_t, int>> owners_by_place;
  for (const int owner : sharing_owners(excerpt)) {
    const TensorRecord& tensor = excerpt.graph.tensors[owner];
    owners_by_place[tensor.buffer].emplace(tensor.buffer_offset, owner);
  }
  MemoryLayout layout;
  for (const auto& [buffer, owners] : owners_by_place) {
    std::int64_t previous = owners.begin()->first;
    std::int64_t offset = 0;
    std::int64_t size = 0;
    for (const auto& [recorded, owner] : owners) {
      offset = std::min(offset + aligned(recorded - previous), aligned(size));
      previous = recorded;
      size = std::max(size, offset + span_bytes(excerpt.graph.tensors[owner]));
      layout.placements.push_back({owner, static_cast<int>(layout.block_sizes.size()), offset});
    }
    layout.block_sizes.push_back(aligned(size));
  }
  return layout;
}

std::vector<Overlap> find_overlaps(const Excerpt& excerpt) {
  const std::vector<TensorRecord>& tensors = excerpt.graph.tensors;
  const std::vector<int> owners = sharing_owners(excerpt);
  std::vector<Overlap> overlaps;
  for (const int node : excerpt.computing_nodes()) {
    const auto own = std::ranges::find(owners, excerpt.graph.nodes[node].tensor);
    for (auto earlier = owners.begin(); own != owners.end() && earlier != own; ++earlier) {
      if (overlap(tensors[*earlier], tensors[*own])) overlaps.push_back({node, *earlier});
    }
  }
  return overlaps;
}

Excerpt with_only(Excerpt excerpt, Overlap overlap) {
  capture::GraphRecord& graph = excerpt.graph;
  for (int index = 0; index < std::ssize(graph.tensors); ++index) {
    int& buffer = graph.tensors[index].buffer;
    const bool stays = index == overlap.covered || index == graph.nodes[overlap.node].tensor;
    if (!stays && buffer != none && !graph.buffers[buffer].repacked) buffer = none;
  }
  settle_places(excerpt);
  return excerpt;
}

}  // namespace einloom::inspect
