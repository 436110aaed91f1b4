// einloom serve-capture FILE, which reads a capture for python/einloom.
//
// A request is a line: "graphs", "nodes GRAPH", "result GRAPH NODE" or "source GRAPH NODE
// POSITION". The reply is a line of JSON, which is {"error": ...} or for a value is followed by its
// "bytes".
#include <algorithm>
#include <iostream>
#include <optional>
#include <sstream>

#include "base/error.h"
#include "ggml_option.h"
#include "model_option.h"
#include "node_output.h"
#include "verbs.h"

namespace einloom::tools {
namespace {

/// The inputs of a view are not stored again. They are what their producers left.
capture::ValueId source_value(const capture::GraphRecord& graph, std::size_t index,
                              std::size_t position) {
  const capture::NodeRecord& node = graph.nodes.at(index);
  const capture::TensorRecord& tensor = graph.tensors[node.tensor];
  if (node.inputs.at(position) != capture::no_value || !computes_nothing(tensor))
    return node.inputs[position];
  const int source = tensor.sources[position];
  const auto owner = [&](int of) {
    return graph.tensors[of].view_source == capture::none ? of : graph.tensors[of].view_source;
  };
  for (std::size_t earlier = index; earlier-- > 0;) {
    const capture::NodeRecord& other = graph.nodes[earlier];
    if (other.tensor == source) return other.output;
    if (owner(other.tensor) == owner(source) && !computes_nothing(graph.tensors[other.tensor]))
      return capture::no_value;  // overwritten in place since then
  }
  return graph.tensors[source].initial;
}

void add_value_facts(Json& described, const capture::TensorRecord& tensor, capture::ValueId value) {
  described["type"] = tensor.type;
  described["shape"] = exported_shape(tensor);
  described["has_value"] = has_value(tensor, value);
}

class CaptureServer {
 public:
  explicit CaptureServer(const std::string& path) : reader_(path) {}

  void answer(const std::string& request) {
    std::istringstream words(request);
    std::string kind;
    std::int64_t number = 0;
    std::size_t index = 0, position = 0;
    words >> kind >> number >> index >> position;
    if (kind == "graphs") return print_json({{"graphs", reader_.graph_numbers()}});
    load(number);
    if (kind == "nodes") return print_json({{"nodes", describe_nodes()}});
    const capture::NodeRecord& node = graph_->nodes.at(index);
    if (kind == "result") return print_value(index, node.tensor, node.output);
    print_value(index, graph_->tensors[node.tensor].sources.at(position),
                source_value(*graph_, index, position));
  }

 private:
  void load(std::int64_t number) {
    if (graph_ && graph_->number == number) return;
    if (!std::ranges::binary_search(reader_.graph_numbers(), number))
      fail("{}: it has no graph {}", reader_.path(), number);
    graph_ = reader_.graph(number);
  }

  Json describe_nodes() const {
    Json nodes = Json::array();
    for (std::size_t index = 0; index < graph_->nodes.size(); ++index) {
      const capture::NodeRecord& node = graph_->nodes[index];
      const capture::TensorRecord& tensor = graph_->tensors[node.tensor];
      Json described = describe_node(*graph_, index);
      add_value_facts(described, tensor, node.output);
      for (std::size_t position = 0; position < tensor.sources.size(); ++position) {
        if (tensor.sources[position] == capture::none) continue;
        add_value_facts(described["sources"][position], graph_->tensors[tensor.sources[position]],
                        source_value(*graph_, index, position));
      }
      nodes.push_back(std::move(described));
    }
    return nodes;
  }

  void print_value(std::size_t index, int place, capture::ValueId value) const {
    const capture::TensorRecord& tensor = graph_->tensors.at(place);
    if (!has_value(tensor, value)) {
      fail("{}: graph {}, node {}: the value of {:?} was not recorded", reader_.path(),
           graph_->number, index, tensor.name);
    }
    const ExportedTensor exported = exported_tensor(reader_, tensor, value, /*for_numpy=*/true);
    const std::vector<std::byte> bytes = exported.read();
    print_json({{"type", exported.type}, {"bytes", bytes.size()}});
    if (!bytes.empty()) std::fwrite(bytes.data(), 1, bytes.size(), stdout);
  }

  capture::Reader reader_;
  std::optional<capture::GraphRecord> graph_;
};

void serve_capture(const std::string& path) {
  CaptureServer server(path);
  for (std::string request; std::getline(std::cin, request); std::fflush(stdout)) {
    try {
      server.answer(request);
    } catch (const Error& error) {
      print_json({{"error", error.what()}});
    }
  }
}

}  // namespace

void add_capture_server(CLI::App& app) {
  const auto path = std::make_shared<std::string>();
  CLI::App* verb = app.add_subcommand("serve-capture")->group("");
  verb->add_option("FILE", *path)->required();
  add_model_option(*verb);
  add_ggml_option(*verb);
  verb->callback([path] { serve_capture(*path); });
}

}  // namespace einloom::tools
