#include "inspect/page/dot_file.h"

#include <fmt/format.h>

#include <set>

#include "capture/printable.h"
#include "inspect/page/outline.h"

namespace einloom::inspect::page {
namespace {

using capture::none;

/// For a quoted label, in which dot reads backslashes and HTML's entities.
std::string escaped(std::string_view text) {
  std::string label;
  for (const char c : capture::printable(text)) {
    if (c == '"' || c == '\\') label += '\\';
    label += c;
    if (c == '&') label += "amp;";
  }
  return label;
}

class DotWriter {
 public:
  DotWriter(const capture::GraphRecord& graph, capture::Range nodes)
      : graph_(graph),
        range_(nodes),
        producers_(find_producers(graph)),
        dependencies_(find_dependencies(graph)),
        outline_(outline_groups(graph, dependencies_)) {}

  std::string text() {
    std::string body = scope_text(0, "  ");
    std::string edges;
    for (int node = 0; node < std::ssize(graph_.nodes); ++node) {
      if (range_.contains(node)) edges += edges_to(node);
    }
    for (const int tensor : outsiders_) {
      body += fmt::format("  t{} [label=\"{}\", shape=plain];\n", tensor, tensor_label(tensor));
    }
    return fmt::format("digraph graph{} {{\n  node [shape=box];\n{}{}}}\n", graph_.number, body,
                       edges);
  }

 private:
  std::string tensor_label(int index) const {
    const capture::TensorRecord& tensor = graph_.tensors[index];
    return (tensor.name.empty() ? "" : escaped(tensor.name) + "\\n") + escaped(type_text(tensor));
  }

  std::string scope_text(int scope, const std::string& indent) const {
    std::string text;
    for (const auto [is_scope, index] : outline_[scope].items) {
      if (is_scope) {
        const std::string inside = scope_text(index, indent + "  ");
        if (inside.empty()) continue;
        text += fmt::format("{0}subgraph cluster{1} {{\n{0}  label=\"{2}\";\n{3}{0}}}\n", indent,
                            index, escaped(outline_[index].label), inside);
      } else if (range_.contains(index)) {
        const int tensor = graph_.nodes[index].tensor;
        text += fmt::format("{}t{} [label=\"{} {}\\n{}\"];\n", indent, tensor, index,
                            escaped(op_description(graph_.tensors[tensor])), tensor_label(tensor));
      }
    }
    return text;
  }

  std::string edges_to(int node) {
    const int reader = graph_.nodes[node].tensor;
    std::set<int> sources;
    for (const int other : dependencies_[node]) {
      sources.insert(graph_.nodes[other].tensor);
      if (!range_.contains(other)) outsiders_.insert(graph_.nodes[other].tensor);
    }
    for (const int source : graph_.tensors[reader].sources) {
      if (source == none || producers_[source] != none) continue;
      sources.insert(source);
      outsiders_.insert(source);
    }
    std::string text;
    for (const int source : sources) text += fmt::format("  t{} -> t{};\n", source, reader);
    return text;
  }

  const capture::GraphRecord& graph_;
  capture::Range range_;
  std::vector<int> producers_;
  Dependencies dependencies_;
  Outline outline_;
  /// The leaves, and the nodes outside the range, that are read.
  std::set<int> outsiders_;
};

}  // namespace

const OutputKind dot_output{"a graph that einloom exported", [](std::string_view file) {
                              const std::size_t body = file.find(" {\n  node [shape=box];\n");
                              return file.starts_with("digraph graph") && body < file.find('\n');
                            }};

std::string to_dot(const capture::GraphRecord& graph, capture::Range nodes) {
  return DotWriter(graph, nodes).text();
}

}  // namespace einloom::inspect::page
