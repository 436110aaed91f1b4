// einloom export FILE -o OUT
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <set>

#include "base/dtype.h"
#include "base/error.h"
#include "base/quantized.h"
#include "base/shape.h"
#include "capture/printable.h"
#include "capture/ranges.h"
#include "capture/reader.h"
#include "storage/interchange.h"
#include "verbs.h"

namespace einloom::tools {
namespace {

using capture::TensorRecord;

struct ExportOptions {
  std::string path;
  std::string output;
  std::string graphs;
  std::string nodes;
  std::vector<std::string> names;

  bool is_npy() const { return output.ends_with(".npy"); }
};

std::vector<std::byte> as_f32(const TensorRecord& tensor, const std::vector<std::byte>& dense) {
  const std::int64_t count = element_count(tensor);
  std::vector<std::byte> floats(count * sizeof(float));
  if (tensor.type != "bf16") {
    quantized_format(tensor.type)
        .decode(dense.data(), reinterpret_cast<float*>(floats.data()), count);
    return floats;
  }
  for (std::int64_t index = 0; index < count; ++index)
    store_element(floats.data(), index, DType::f32, load_element(dense.data(), index, DType::bf16));
  return floats;
}

class Selection {
 public:
  Selection(const capture::Reader& reader, const ExportOptions& options)
      : reader_(reader), options_(options) {
    if (!options.nodes.empty()) nodes_ = capture::parse_range("--nodes", options.nodes);
    for (const std::int64_t number : choose_graphs(reader, "--graphs", options.graphs))
      add_graph(reader.graph(number));
    for (const std::string& name : options.names) {
      if (!matched_.contains(name)) {
        fail("{}: no chosen tensor with a value is called {:?}. `einloom info --nodes` lists them",
             options.path, name);
      }
    }
    if (tensors.empty()) fail("{}: no chosen tensor has a value", options.path);
  }

  std::vector<ExportedTensor> tensors;

 private:
  void add_graph(const capture::GraphRecord& graph) {
    for (int index = 0; index < std::ssize(graph.tensors); ++index) {
      const TensorRecord& tensor = graph.tensors[index];
      if (tensor.initial != capture::no_value && options_.nodes.empty())
        add(fmt::format("graph{}.leaf{}", graph.number, index), tensor, tensor.initial);
    }
    for (int index = 0; index < std::ssize(graph.nodes); ++index) {
      const capture::NodeRecord& node = graph.nodes[index];
      const TensorRecord& tensor = graph.tensors[node.tensor];
      const bool has_value = node.output != capture::no_value || element_count(tensor) == 0;
      if (has_value && nodes_.contains(index))
        add(fmt::format("graph{}.node{}", graph.number, index), tensor, node.output);
    }
  }

  bool is_named(const std::string& name) {
    bool is_match = options_.names.empty();
    for (const std::string& pattern : options_.names) {
      if (pattern != name && fnmatch(pattern.c_str(), name.c_str(), 0) != 0) continue;
      matched_.insert(pattern);
      is_match = true;
    }
    return is_match;
  }

  void add(const std::string& place, const TensorRecord& tensor, capture::ValueId value) {
    if (!is_named(tensor.name)) return;
    const bool widens = tensor.block_elements > 1 || (tensor.type == "bf16" && options_.is_npy());
    Shape shape(tensor.ne.rbegin(), tensor.ne.rend());
    while (shape.size() > 1 && shape.front() == 1) shape.erase(shape.begin());
    tensors.push_back({tensor.name.empty() ? place : place + "." + capture::printable(tensor.name),
                       widens ? "f32" : tensor.type, shape,
                       [&reader = reader_, tensor, value, widens] {
                         std::vector<std::byte> dense = gather(tensor, reader.value(value, tensor));
                         return widens ? as_f32(tensor, dense) : std::move(dense);
                       }});
  }

  const capture::Reader& reader_;
  const ExportOptions& options_;
  capture::Range nodes_;
  std::set<std::string> matched_;
};

void export_tensors(const ExportOptions& options) {
  if (!options.is_npy() && !options.output.ends_with(".safetensors"))
    fail("{}: the name must end in .npy or .safetensors, which chooses the format", options.output);
  const capture::Reader reader(options.path);
  const std::vector<ExportedTensor> tensors = Selection(reader, options).tensors;
  if (!options.is_npy()) {
    write_safetensors(options.output, tensors);
  } else if (tensors.size() == 1) {
    write_npy(options.output, tensors.front());
  } else {
    fail(
        "{}: npy holds one tensor, and {} are chosen ({}, {}{}). Choose one with --graphs and "
        "--nodes, or write .safetensors",
        options.output, tensors.size(), tensors[0].name, tensors[1].name,
        tensors.size() > 2 ? ", ..." : "");
  }
  for (const ExportedTensor& tensor : tensors)
    fmt::println("{}  {}{}", tensor.name, tensor.type, to_text(tensor.shape));
}

}  // namespace

void add_export(CLI::App& app) {
  const auto options = std::make_shared<ExportOptions>();
  CLI::App* verb = app.add_subcommand("export", "Write a capture's tensors for NumPy or PyTorch");
  verb->add_option("FILE", options->path, "The capture")->required();
  verb->add_option("-o,--output", options->output, "A .npy or .safetensors file")->required();
  verb->add_option("--graphs", options->graphs, "Only from these graphs: 3, 3-5 or 3-");
  verb->add_option("--nodes", options->nodes, "Only these nodes: 3, 3-5 or 3-");
  verb->add_option("--name", options->names, "Only nodes and leaves so named; * and ? are wild")
      ->allow_extra_args(false);
  verb->callback([options] { export_tensors(*options); });
}

}  // namespace einloom::tools
