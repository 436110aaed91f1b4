// The input is the record of a graph. It goes through the checks that stand between a capture and
// ggml, and each small node that passes them is judged by the reference, on made-up values.
#include <algorithm>
#include <random>

#include "base/error.h"
#include "capture/codec.h"
#include "capture/validate.h"
#include "fuzz/target.h"
#include "inspect/referee/parts.h"
#include "inspect/referee/referee.h"
#include "inspect/scene.h"

namespace einloom::fuzz {
namespace {

using capture::GraphRecord;
using capture::NodeRecord;
using capture::none;
using capture::TensorRecord;

bool is_small(const TensorRecord& tensor) {
  return element_count(tensor) <= 2048 && span_bytes(tensor) <= 1 << 16;
}

/// Zeros for an even id, which pass as indices, and else any bytes.
inspect::View made_up(const TensorRecord& tensor, capture::ValueId id) {
  if (!is_small(tensor)) return {tensor, nullptr};
  inspect::Bytes bytes(span_bytes(tensor));
  std::minstd_rand random(id);
  if (id % 2 != 0) std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random()); });
  return {tensor, std::make_shared<const inspect::Bytes>(std::move(bytes))};
}

void examine(const GraphRecord& graph, const NodeRecord& node) {
  const TensorRecord& tensor = graph.tensors[node.tensor];
  if (computes_nothing(tensor) || element_count(tensor) == 0) return;
  bool has_values = is_small(tensor);
  inspect::Operation operation = inspect::make_operation(graph, tensor, [&](std::size_t i) {
    has_values &= is_small(graph.tensors[tensor.sources[i]]);
    return made_up(graph.tensors[tensor.sources[i]], node.inputs[i]);
  });
  if (!has_values || !find_stray_index(operation).empty()) return;
  operation.result = made_up(tensor, node.output);
  const inspect::Precision precision = precision_of(operation, node.device);
  for (const inspect::Operation& part : split_into_parts(operation)) judge(part, precision);
}

void read(std::string_view input) {
  GraphRecord graph, again;
  decode(bytes_of(input), graph);
  decode(encode(graph), again);
  ensure(again == graph, "a record is read as it was written");
  validate(graph);
  for (const NodeRecord& node : graph.nodes) examine(graph, node);
}

/// A graph of one node and its sources.
GraphRecord alone(const GraphRecord& whole, NodeRecord node) {
  GraphRecord graph{.ggml_version = whole.ggml_version};
  const auto add = [&](TensorRecord tensor) {
    tensor.name = "";
    tensor.view_source = tensor.buffer = tensor.copy_of = tensor.stack = none;
    graph.tensors.push_back(std::move(tensor));
    return static_cast<int>(graph.tensors.size()) - 1;
  };
  TensorRecord result = whole.tensors[node.tensor];
  for (int& source : result.sources) {
    if (source == none) continue;
    TensorRecord leaf = whole.tensors[source];
    leaf.op = "NONE";
    leaf.sources = {};
    source = add(leaf);
  }
  node.tensor = add(result);
  graph.nodes = {node};
  return graph;
}

Seeds seeds() {
  Seeds seeds;
  const auto add = [&](const GraphRecord& graph) {
    const std::vector<std::byte> bytes = encode(graph);
    seeds.emplace_back(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  add(capture::Reader(data_path("capture/version-1.einloom")).graph(0));
  for (const testing::OpFamily& family : testing::op_families()) {
    testing::Scene scene;
    family.build(scene);
    const GraphRecord graph = capture::Reader(scene.capture(scratch_path("seed"))).graph(0);
    for (const NodeRecord& node : graph.nodes) add(alone(graph, node));
  }
  return seeds;
}

}  // namespace

const Target capture_target{"capture", read, seeds};

}  // namespace einloom::fuzz
