#include "inspect/runs/changes.h"

#include <algorithm>
#include <set>

#include "base/dtype.h"
#include "capture/validate.h"

namespace einloom::inspect {
namespace {

using capture::none;
using capture::TensorRecord;

void set_input(Excerpt& excerpt, int owner, Bytes bytes) {
  excerpt.inputs[owner] = [kept = std::make_shared<const Bytes>(std::move(bytes))] {
    return *kept;
  };
}

void set_elements(Excerpt& excerpt, int tensor, const Values& values) {
  const View view = excerpt.input(tensor);
  const DType type = *storable_type(view.type());
  Bytes bytes = excerpt.inputs[excerpt.owner(tensor)]();
  for (std::int64_t i = 0; i < std::ssize(values); ++i)
    store_element(&bytes[view.byte_offset(i)], 0, type, values[i]);
  set_input(excerpt, excerpt.owner(tensor), std::move(bytes));
}

/// The offset in `after` of the element that lay `bytes` into `before`.
std::int64_t rescaled(std::int64_t bytes, const TensorRecord& before, const TensorRecord& after) {
  std::int64_t result = 0;
  for (int i = 3; i >= 0; --i) {
    if (before.nb[i] == 0) continue;
    result += bytes / before.nb[i] * after.nb[i];
    bytes %= before.nb[i];
  }
  return result + bytes;
}

/// Makes a stand-in end with its last view, and begin less than 256 bytes before its first.
void trim(Excerpt& excerpt, int stand_in) {
  TensorRecord& owner = excerpt.graph.tensors[stand_in];
  std::int64_t start = span_bytes(owner);
  std::int64_t end = 0;
  for (const TensorRecord& view : excerpt.graph.tensors) {
    if (view.view_source != stand_in) continue;
    start = std::min(start, view.view_offset / view_alignment * view_alignment);
    end = std::max(end, view.view_offset + span_bytes(view));
  }
  for (TensorRecord& view : excerpt.graph.tensors) {
    if (view.view_source == stand_in) view.view_offset -= start;
  }
  const Bytes bytes = excerpt.inputs[stand_in]();
  set_input(excerpt, stand_in, {bytes.begin() + start, bytes.begin() + end});
  owner.ne[0] = end - start;
  owner.nb = dense_strides(owner);
  owner.buffer_offset += start;
}

/// Each stray index becomes the lowest that its row lacks, since experts and written rows must not
/// repeat.
void rein_in_indices(Excerpt& excerpt, const TensorRecord& node) {
  const std::optional<IndexUse> use = index_use(excerpt.graph, node);
  if (!use || !excerpt.inputs[excerpt.owner(use->tensor)]) return;
  Values indices = excerpt.input(use->tensor).decode();
  const auto count = static_cast<double>(use->count);
  const std::size_t length = excerpt.graph.tensors[use->tensor].ne[0];
  for (std::size_t start = 0; start < indices.size(); start += length) {
    const std::span<double> row = std::span(indices).subspan(start, length);
    std::set<double> taken(row.begin(), row.end());
    double next = 0;
    for (double& index : row) {
      if (index < count) continue;
      while (!taken.insert(next).second) ++next;
      index = next < count || !node.op.starts_with("GET_ROWS") ? next : 0;
    }
  }
  set_elements(excerpt, use->tensor, indices);
}

bool is_well_formed(const capture::GraphRecord& graph) {
  try {
    validate(graph);
    for (const capture::NodeRecord& node : graph.nodes) {
      const TensorRecord& result = graph.tensors[node.tensor];
      const auto shape_of = [&](std::size_t i) {
        return View(graph.tensors[result.sources[i]], nullptr);
      };
      if (!computes_nothing(result)) {
        make_operation(graph, result, shape_of);
      } else if (result.op != "VIEW" && !result.sources.empty() && result.sources[0] != none &&
                 shape_of(0).elements() != element_count(result)) {
        return false;
      }
    }
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool has_same_layout(const TensorRecord& a, const TensorRecord& b) {
  return a.type == b.type && a.ne == b.ne && a.nb == b.nb && a.view_offset == b.view_offset;
}

void remove_tensor(Excerpt& excerpt, int removed) {
  excerpt.graph.tensors.erase(excerpt.graph.tensors.begin() + removed);
  excerpt.inputs.erase(excerpt.inputs.begin() + removed);
  const auto renumber = [&](int& index) { index -= index > removed ? 1 : 0; };
  for (capture::NodeRecord& node : excerpt.graph.nodes) renumber(node.tensor);
  for (TensorRecord& tensor : excerpt.graph.tensors) {
    std::ranges::for_each(tensor.sources, renumber);
    renumber(tensor.view_source);
  }
}

}  // namespace

// A view of a stand-in keeps its strides. Any other tensor that owns memory stays contiguous, and
// its views follow it.
std::optional<Excerpt> sliced(const Excerpt& excerpt, const Axis& axis, std::int64_t start,
                              std::int64_t count) {
  const std::vector<TensorRecord>& before = excerpt.graph.tensors;
  const std::vector<bool> stand_ins = find_stand_ins(excerpt);
  Excerpt result = excerpt;
  std::vector<TensorRecord>& after = result.graph.tensors;
  std::vector<std::int64_t> skipped(before.size());  // in bytes
  for (const auto [tensor, index] : axis.dimensions) {
    after[tensor].ne[index] = count;
    skipped[tensor] +=
        start / (index == 0 ? before[tensor].block_elements : 1) * before[tensor].nb[index];
  }
  for (int index = 0; index < std::ssize(after); ++index) {
    TensorRecord& tensor = after[index];
    if (tensor.view_source != none || tensor.ne == before[index].ne) continue;
    if (excerpt.inputs[index])
      set_input(
          result, index,
          gather(tensor,
                 std::span<const std::byte>(excerpt.inputs[index]()).subspan(skipped[index])));
    tensor.nb = dense_strides(tensor);
  }
  std::set<int> loose;
  for (std::size_t index = 0; index < after.size(); ++index) {
    TensorRecord& view = after[index];
    const int owner = view.view_source;
    if (owner == none) continue;
    if (stand_ins[owner]) {
      view.view_offset += skipped[index];
      if (view.ne != before[index].ne) loose.insert(owner);
      continue;
    }
    for (std::int64_t& stride : view.nb) stride = rescaled(stride, before[owner], after[owner]);
    view.view_offset = rescaled(view.view_offset, before[owner], after[owner]);
  }
  for (const int stand_in : loose) trim(result, stand_in);
  settle_places(result);
  if (!is_well_formed(result.graph)) return std::nullopt;
  for (const int node : result.computing_nodes()) rein_in_indices(result, result.result(node));
  return result;
}

std::optional<Excerpt> without_views(const Excerpt& excerpt, int stand_in) {
  const std::vector<TensorRecord>& before = excerpt.graph.tensors;
  const Bytes memory = excerpt.inputs[stand_in]();
  Excerpt result = excerpt;
  std::vector<int> owners;
  for (int index = 0; index < std::ssize(before); ++index) {
    const TensorRecord& view = before[index];
    if (view.view_source != stand_in) continue;
    const auto twin = std::ranges::find_if(
        owners, [&](int owner) { return has_same_layout(before[owner], view); });
    TensorRecord& tensor = result.graph.tensors[index];
    tensor.nb = dense_strides(tensor);
    tensor.view_offset = 0;
    tensor.view_source = twin == owners.end() ? none : *twin;
    if (twin != owners.end()) continue;
    if (view.op != "NONE") return std::nullopt;
    owners.push_back(index);
    set_input(result, index, gather(view, std::span(memory).subspan(view.view_offset)));
  }
  remove_tensor(result, stand_in);
  settle_places(result);
  if (!is_well_formed(result.graph)) return std::nullopt;
  return result;
}

Excerpt scaled(Excerpt excerpt, int tensor, double factor) {
  Values values = excerpt.input(tensor).decode();
  for (double& value : values) value *= factor;
  set_elements(excerpt, tensor, values);
  return excerpt;
}

}  // namespace einloom::inspect
