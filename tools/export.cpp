// einloom export FILE -o OUT
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/shape.h"
#include "capture/printable.h"
#include "capture/ranges.h"
#include "capture/reader.h"
#include "ggml_option.h"
#include "inspect/page/dot_file.h"
#include "inspect/page/trace_file.h"
#include "model_option.h"
#include "node_output.h"
#include "print_json.h"
#include "selection_option.h"
#include "storage/interchange.h"
#include "storage/safetensors.h"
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
  inspect::CheckOptions replay;
  bool json = false;

  bool is_npy() const { return output.ends_with(".npy"); }
  bool holds_tensors() const { return is_npy() || output.ends_with(".safetensors"); }
  bool is_dot() const { return output.ends_with(".dot") || output.ends_with(".gv"); }
  bool is_trace() const { return output.ends_with(".json"); }
  capture::Range node_range() const {
    return nodes.empty() ? capture::Range() : capture::parse_range("--nodes", nodes);
  }
};

class Selection {
 public:
  Selection(const capture::Reader& reader, const ExportOptions& options)
      : reader_(reader), options_(options), nodes_(options.node_range()) {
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
      if (has_value(tensor, node.output) && nodes_.contains(index))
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
    tensors.push_back(exported_tensor(reader_, tensor, value, options_.is_npy()));
    tensors.back().name =
        tensor.name.empty() ? place : place + "." + capture::printable(tensor.name);
  }

  const capture::Reader& reader_;
  const ExportOptions& options_;
  capture::Range nodes_;
  std::set<std::string> matched_;
};

void export_tensors(const capture::Reader& reader, const ExportOptions& options) {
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
  Json list = Json::array();
  for (const ExportedTensor& tensor : tensors) {
    list.push_back({{"name", tensor.name}, {"type", tensor.type}, {"shape", tensor.shape}});
    if (!options.json) fmt::println("{}  {}{}", tensor.name, tensor.type, to_text(tensor.shape));
  }
  if (options.json) print_json({{"output", options.output}, {"tensors", list}});
}

/// The text of a file about graphs, and how many nodes it has.
struct GraphsFile {
  std::string text;
  std::int64_t nodes = 0;
};

GraphsFile dot_file(const capture::Reader& reader, const std::vector<std::int64_t>& numbers,
                    capture::Range nodes) {
  GraphsFile file;
  for (const std::int64_t number : numbers) {
    const capture::GraphRecord graph = reader.graph(number);
    file.text += inspect::page::to_dot(graph, nodes);
    for (int node = 0; node < std::ssize(graph.nodes); ++node) file.nodes += nodes.contains(node);
  }
  return file;
}

GraphsFile trace_file(const capture::Reader& reader, const std::vector<std::int64_t>& numbers,
                      capture::Range nodes, const inspect::CheckOptions& replay) {
  inspect::page::Stopwatch stopwatch(reader, replay);
  inspect::page::TraceFile trace(stopwatch.device());
  std::int64_t timed = 0;
  for (const std::int64_t number : numbers) {
    const capture::GraphRecord graph = reader.graph(number);
    const inspect::page::Times times = stopwatch.time(graph, nodes);
    trace.add(graph, times);
    for (const std::optional<double>& seconds : times) timed += seconds.has_value();
  }
  return {trace.text(), timed};
}

void export_graphs(const capture::Reader& reader, const ExportOptions& options,
                   const Output& output) {
  const std::vector<std::int64_t> numbers = choose_graphs(reader, "--graphs", options.graphs);
  const auto [text, nodes] =
      options.is_dot() ? dot_file(reader, numbers, options.node_range())
                       : trace_file(reader, numbers, options.node_range(), options.replay);
  if (nodes == 0)
    fail("{}: no node {}", options.path,
         options.is_dot() ? "is chosen" : "that is chosen can be replayed");
  output.write(text);
  if (options.json)
    return print_json({{"output", options.output}, {"graphs", numbers.size()}, {"nodes", nodes}});
  fmt::println("Wrote {}: {} nodes", options.output, nodes);
}

/// A model's weights are safetensors too, but have other names.
bool has_exported_names(std::string_view file) {
  const std::vector<SafetensorsEntry> entries =
      read_safetensors(std::as_bytes(std::span(file)), "");
  return std::ranges::all_of(entries, [](const SafetensorsEntry& entry) {
    return fnmatch("graph[0-9]*.node[0-9]*", entry.name.c_str(), 0) == 0 ||
           fnmatch("graph[0-9]*.leaf[0-9]*", entry.name.c_str(), 0) == 0;
  });
}

OutputKind kind_of(const ExportOptions& options) {
  if (options.is_npy()) return npy_output;
  if (options.is_dot()) return inspect::page::dot_output;
  if (options.is_trace()) return inspect::page::trace_output;
  return {"a file of tensors that einloom exported", has_exported_names};
}

void run(const ExportOptions& options) {
  if (!options.holds_tensors() && !options.is_dot() && !options.is_trace()) {
    fail(
        "{}: the name must end in .npy or .safetensors for tensors, .dot for the graph or .json "
        "for a trace of times",
        options.output);
  }
  if (!options.names.empty() && !options.holds_tensors())
    fail("--name chooses tensors. For {}, choose with --graphs and --nodes", options.output);
  if (!options.replay.device.empty() && !options.is_trace())
    fail("--device times the nodes for a .json trace, and {} has no times", options.output);
  const Output output(options.output, kind_of(options));
  const capture::Reader reader(options.path);
  options.holds_tensors() ? export_tensors(reader, options)
                          : export_graphs(reader, options, output);
}

}  // namespace

void add_export(CLI::App& app) {
  const auto options = std::make_shared<ExportOptions>();
  CLI::App* verb = app.add_subcommand(
      "export", "Write a capture's tensors, its graphs, or a trace of its ops' times");
  verb->add_option("FILE", options->path, "The capture")->required();
  add_model_option(*verb);
  verb->add_option("-o,--output", options->output,
                   "A .npy, .safetensors, .dot (Graphviz) or .json (Perfetto) file")
      ->required();
  verb->add_option("--graphs", options->graphs, graphs_help);
  verb->add_option("--nodes", options->nodes, "Only these nodes: 3, 3-5 or 3-");
  verb->add_option("--name", options->names, "Only tensors with this name; * and ? are wildcards")
      ->allow_extra_args(false);
  verb->add_option("--device", options->replay.device,
                   "The device that times the ops of a .json trace [ggml:CPU]");
  add_ggml_option(*verb, options->replay);
  verb->add_flag("--json", options->json, "Print one JSON object");
  add_epilogue(
      *verb, {.example = "run.einloom -o tensors.safetensors --graphs 0", .page = "recording.md"});
  verb->callback([options] { run(*options); });
}

}  // namespace einloom::tools
