#include "inspect/page/content.h"

#include <fmt/ranges.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "capture/printable.h"
#include "ggml_ops/nodes.h"

namespace einloom::inspect::page {
namespace {

using capture::none;
using capture::printable;
using Json = nlohmann::json;

constexpr std::array verdict_names = {"right", "wrong", "unchecked"};
constexpr std::array scope_names = {"group", "repeat", "block", "part"};

/// With no more digits than the page shows. JSON has no infinity and no NaN, which become strings.
Json number(double x) {
  if (std::isnan(x)) return "NaN";
  if (std::isinf(x)) return x > 0 ? "Infinity" : "-Infinity";
  return std::strtod(fmt::format("{:.7g}", x).c_str(), nullptr);
}

Json texts(const std::vector<std::string>& lines) {
  Json list = Json::array();
  for (const std::string& line : lines) list.push_back(printable(line));
  return list;
}

void add_verdict(Json& node, const Verdict& verdict) {
  node["verdict"] = verdict_names[static_cast<int>(verdict.kind)];
  const Finding& finding = verdict.finding;
  if (!finding.reason.empty()) node["reason"] = printable(finding.reason);
  if (verdict.kind != Verdict::Kind::right) node["notes"] = texts(finding.notes);
  for (const Cause& cause : finding.causes) node["causes"].push_back(printable(cause.text));
  if (!finding.comparison) return;
  const Comparison& seen = *finding.comparison;
  node["nmse"] = number(seen.normalized_error());
  node["used"] = number(seen.tolerance_used);
  if (seen.wrong == 0) return;
  node["fault"] = {{"first", seen.first},
                   {"last", seen.last},
                   {"place", seen.worst.place},
                   {"actual", number(seen.worst.actual)},
                   {"expected", number(seen.worst.expected)},
                   {"allowed", number(seen.worst.allowed)}};
}

/// The source that is a weight, or `none`. Not every program marks its weights' memory, and a
/// scheduler's copy of a weight is never marked.
int find_weight(const capture::GraphRecord& graph, const capture::TensorRecord& node) {
  if (computes_nothing(node) || node.sources.empty()) return none;
  for (const int source : node.sources) {
    const int buffer = source == none ? none : graph.tensors[source].buffer;
    if (buffer != none && graph.buffers[buffer].holds_weights) return source;
  }
  const int first = node.sources[0];
  if (first == none || graph.tensors[first].op != "NONE" || graph.tensors[first].copy_of != none)
    return none;
  const bool takes_weight = node.op == "GET_ROWS" || has_kind(node.op, ggml_ops::Kind::product) ||
                            has_kind(node.op, ggml_ops::Kind::convolution);
  return takes_weight ? first : none;
}

/// The page numbers a graph's nodes first, and then its leaves.
class TensorList {
 public:
  explicit TensorList(const GraphContent& content)
      : content_(content), graph_(content.graph), ids_(find_producers(graph_)) {
    for (int tensor = 0; tensor < std::ssize(ids_); ++tensor) {
      if (ids_[tensor] != none) continue;
      ids_[tensor] = graph_.nodes.size() + leaves_.size();
      leaves_.push_back(tensor);
    }
  }

  Json json() const {
    Json list = Json::array();
    for (std::size_t node = 0; node < graph_.nodes.size(); ++node) list.push_back(node_json(node));
    for (const int leaf : leaves_) list.push_back(tensor_json(leaf));
    return list;
  }

 private:
  Json tensor_json(int index) const {
    const capture::TensorRecord& tensor = graph_.tensors[index];
    Json json = {
        {"name", printable(tensor.name)}, {"type", printable(tensor.type)}, {"ne", tensor.ne}};
    if (tensor.nb != dense_strides(tensor)) json["nb"] = tensor.nb;
    if (tensor.stack != none) json["stack"] = tensor.stack;
    if (!tensor.groups.empty()) json["group"] = printable(group_text(tensor));
    if (content_.summaries[index] != none) json["summary"] = content_.summaries[index];
    return json;
  }

  Json node_json(std::size_t index) const {
    const capture::NodeRecord& node = graph_.nodes[index];
    const capture::TensorRecord& tensor = graph_.tensors[node.tensor];
    Json json = tensor_json(node.tensor);
    json["op"] = printable(op_description(tensor));
    const std::string parameters =
        ggml_ops::parameters_text(tensor, ggml_ops::parse_version(graph_.ggml_version));
    if (!parameters.empty()) json["parameters"] = parameters;
    json["device"] = printable(node.device);
    json["reads"] = content_.dependencies[index];
    json["sources"] = Json::array();
    for (const int source : tensor.sources) {
      if (source != none && source != node.tensor) json["sources"].push_back(ids_[source]);
    }
    if (const int weight = find_weight(graph_, tensor); weight != none)
      json["weight"] = ids_[weight];
    if (computes_nothing(tensor)) json["isView"] = true;
    if (!node.note.empty()) json["notes"] = texts({node.note});
    if (const auto& seconds = content_.times[index]) json["seconds"] = number(*seconds);
    json["verdict"] = node.state == capture::NodeState::skipped ? "skipped" : "omitted";
    if (const auto& verdict = content_.verdicts[index]) add_verdict(json, *verdict);
    return json;
  }

  const GraphContent& content_;
  const capture::GraphRecord& graph_;
  std::vector<int> ids_, leaves_;
};

Json scope_json(const GraphContent& content, std::size_t index) {
  const Scope& scope = content.outline[index];
  Json items = Json::array();
  for (const Item item : scope.items) items.push_back(item.is_scope ? -item.index : item.index);
  return {{"kind", scope_names[static_cast<int>(scope.kind)]},
          {"label", printable(scope.label)},
          {"items", items},
          {"inputs", content.wirings[index].inputs},
          {"undrawn", content.wirings[index].undrawn},
          {"layout", content.layouts[index]}};
}

Json stack_json(const std::vector<capture::Frame>& stack) {
  Json frames = Json::array();
  for (const capture::Frame& frame : stack) {
    const std::string line = frame.line > 0 ? fmt::format("{}:{}", frame.file, frame.line) : "";
    frames.push_back({{"function", printable(frame.function)}, {"line", printable(line)}});
  }
  return frames;
}

Json graph_json(const GraphContent& content) {
  Json scopes = Json::array(), stacks = Json::array();
  for (std::size_t scope = 0; scope < content.outline.size(); ++scope)
    scopes.push_back(scope_json(content, scope));
  for (const auto& stack : content.graph.stacks) stacks.push_back(stack_json(stack));
  return {{"number", content.graph.number},
          {"ggml", printable(content.graph.ggml_version)},
          {"nodeCount", content.graph.nodes.size()},
          {"tensors", TensorList(content).json()},
          {"scopes", std::move(scopes)},
          {"stacks", std::move(stacks)}};
}

Json layout_json(const Layout& layout) {
  Json edges = Json::array();
  for (const Layout::Edge& edge : layout.edges)
    edges.push_back(Json::array({edge.from, edge.to, edge.crossings}));
  return {{"rows", layout.rows}, {"centres", layout.centres}, {"edges", std::move(edges)}};
}

Json summary_json(const Summary& summary) {
  if (summary.is_withheld) return {{"isWithheld", true}};
  return {{"lowest", number(summary.lowest)}, {"highest", number(summary.highest)},
          {"mean", number(summary.mean)},     {"deviation", number(summary.deviation)},
          {"zeros", summary.zeros},           {"nans", summary.nans},
          {"infinities", summary.infinities}, {"histogram", summary.histogram},
          {"heatMap", summary.heat_map},      {"width", summary.width}};
}

template <class Element>
Json list_json(const std::vector<Element>& elements, Json (*convert)(const Element&)) {
  Json list = Json::array();
  for (const Element& element : elements) list.push_back(convert(element));
  return list;
}

}  // namespace

std::string to_json(const Content& content) {
  const std::optional<Finding>& nan = content.report.first_nan;
  const Json json = {{"title", printable(content.title)},
                     {"command", printable(fmt::to_string(fmt::join(content.run.command, " ")))},
                     {"ending", printable(content.run.ending)},
                     {"notes", texts(content.report.notes)},
                     {"judgedDevice", printable(content.judged_device)},
                     {"timedDevice", printable(content.timed_device)},
                     {"firstNan", nan ? Json{{"graph", nan->graph}, {"node", nan->node}} : Json()},
                     {"graphs", list_json(content.graphs, graph_json)},
                     {"layouts", list_json(content.layouts, layout_json)},
                     {"summaries", list_json(content.summaries, summary_json)}};
  std::string text;
  for (const char c : json.dump()) {
    if (c == '<') {
      text += "\\u003c";
    } else {
      text += c;
    }
  }
  return text;
}

}  // namespace einloom::inspect::page
