#include "runtime/index_check.h"

#include <cmath>
#include <set>

#include "base/error.h"
#include "ops/primitives.h"

namespace einloom {
namespace {

// Indices are reduced as f32, which every device can do. This is below them all.
constexpr double no_index = -0x1p32;
constexpr double largest_exact_index = 0x1p24;

/// The tensor whose elements `value` only rearranges or repeats.
ir::Value source_of_view(const ir::Graph& graph, ir::Value value) {
  for (;; value = graph.producer(value).inputs[0]) {
    const ir::Op op = graph.producer(value).op;
    if (op != ir::Op::reshape && op != ir::Op::permute && op != ir::Op::expand) return value;
  }
}

}  // namespace

Tensor IndexCheck::trace(Builder& builder, std::vector<Tensor>& outputs) {
  const ir::Graph& graph = builder.graph();
  std::vector<ir::Value> roots = graph.roots();
  for (const Tensor& output : outputs) {
    if (output.defined()) roots.push_back(builder.value(output));
  }
  const std::vector<bool> needed = ir::needed_by(graph, roots);

  std::vector<Tensor> worst;  // of each site
  std::set<std::tuple<ir::NodeId, int, std::int64_t>> seen;
  for (std::size_t id = 0; id < needed.size(); ++id) {
    if (!needed[id] || graph.nodes[id].op != ir::Op::checked_index) continue;
    const ir::Node mark = graph.nodes[id];  // a copy, since the graph grows
    const ir::Value source = source_of_view(graph, mark.inputs[0]);
    const std::int64_t size = mark.get<ir::Bound>().size;
    if (mark.type().elements() == 0 || !seen.emplace(source.node, source.result, size).second)
      continue;
    const OriginScope scope(builder, mark.origin);
    const Tensor indices = builder.tensor(source);
    const std::int64_t last = std::min<std::int64_t>(size - 1, INT32_MAX);
    worst.push_back(max(where(indices < 0 || indices > last, indices.as(DType::f32), no_index)));
    sites_.push_back({mark.origin, size});
  }
  if (sites_.empty()) return {};

  // The first site wins, since what it read may have spoilt later indices.
  const OriginScope scope(builder, sites_.front().origin);
  Tensor index = worst.front();
  Tensor site = full_like(index, 0);
  for (std::size_t i = 1; i < worst.size(); ++i) {
    const Tensor found = index > no_index;
    site = where(found, site, static_cast<double>(i));
    index = where(found, index, worst[i]);
  }
  first_output_ = outputs.size();
  outputs.insert(outputs.end(), {index, site});
  return index <= no_index;
}

void IndexCheck::report(const Compiled& compiled) const {
  if (sites_.empty()) return;
  const double index = compiled.scalar(first_output_);
  if (index <= no_index) return;
  const Site& site = sites_.at(static_cast<std::size_t>(compiled.scalar(first_output_ + 1)));
  throw Error(located(
      site.origin,
      fmt::format("the index {}{:.0f} is out of range for an axis of size {}. If it stands for "
                  "padding, pass IndexOptions{{.ignore_out_of_range = true}}",
                  std::abs(index) >= largest_exact_index ? "of about " : "", index, site.size)));
}

std::vector<ir::Update> updates_if(Builder& builder, const Tensor& in_range) {
  const ir::Graph& graph = builder.graph();
  std::vector<ir::Update> updates = graph.updates;
  if (!in_range.defined()) return updates;
  const std::vector<Declared> declared = builder.declared();
  for (ir::Update& update : updates) {
    const ir::Node& source = graph.producer(source_of_view(graph, update.value));
    if (source.op == ir::Op::scatter && source.get<ir::Combine>() == ir::Combine::replace) continue;
    const OriginScope scope(builder, graph.producer(builder.value(in_range)).origin);
    const Tensor current = std::ranges::find(declared, update.input, &Declared::input)->tensor;
    update.value = builder.value(where(in_range, builder.tensor(update.value), current));
  }
  return updates;
}

}  // namespace einloom
