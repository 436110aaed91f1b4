#include "inspect/page/page.h"

#include <algorithm>

#include "base/error.h"
#include "inspect/page/content.h"
#include "inspect/page/token_ids.h"
#include "inspect/page/values.h"

namespace einloom::inspect::page {
namespace {

/// The files of assets/, which CMake joins.
constexpr char page_template[] = {
#include <page_template.inc>
};
constexpr std::string_view content_marker = R"("@CONTENT@")";

std::vector<GraphContent> read_graphs(const capture::Reader& reader, const std::string& range) {
  std::vector<GraphContent> graphs;
  std::size_t nodes = 0;
  for (const std::int64_t number : choose_graphs(reader, "--graphs", range)) {
    GraphContent& content = graphs.emplace_back();
    content.graph = reader.graph(number);
    content.verdicts.resize(content.graph.nodes.size());
    nodes += content.graph.nodes.size();
    if (nodes > most_page_nodes) {
      fail("{}: a page takes {} nodes, and graphs {} to {} have {}. Choose fewer with --graphs",
           reader.path(), most_page_nodes, graphs[0].graph.number, number, nodes);
    }
  }
  if (graphs.empty()) fail("{} holds no graph", reader.path());
  return graphs;
}

void arrange(Content& content) {
  Layouts layouts;
  for (GraphContent& graph : content.graphs) {
    graph.dependencies = find_dependencies(graph.graph);
    graph.outline = fold(outline_groups(graph.graph, graph.dependencies), graph.graph);
    graph.wirings = wire(graph.outline, graph.dependencies);
    for (const Wiring& wiring : graph.wirings) graph.layouts.push_back(layouts.add(wiring));
  }
  content.layouts = layouts.compute();
}

void judge(Content& content, const capture::Reader& reader, CheckOptions options) {
  options.on_verdict = [&](const Verdict& verdict) {
    GraphContent& graph = *std::ranges::lower_bound(content.graphs, verdict.finding.graph, {},
                                                    [](const auto& of) { return of.graph.number; });
    graph.verdicts[verdict.finding.node] = verdict;
  };
  content.report = check(reader.path(), options);
  content.judged_device = options.device;
  for (GraphContent& graph : content.graphs) graph.times.resize(graph.graph.nodes.size());
  const auto may_replay = [&](const GraphContent& of) {
    return has_chosen_ggml(reader, of.graph, options);
  };
  if (!std::ranges::all_of(content.graphs, may_replay)) {
    content.report.notes.emplace_back(
        "there are no times, since another ggml than einloom's made the capture. Name its "
        "libraries with --ggml DIR.");
    return;
  }
  Stopwatch stopwatch(reader, options);
  content.timed_device = stopwatch.device();
  for (GraphContent& graph : content.graphs) graph.times = stopwatch.time(graph.graph);
}

void summarize_values(Content& content, const capture::Reader& reader) {
  Summaries summaries;
  for (GraphContent& graph : content.graphs) graph.summaries = summaries.add(graph.graph);
  content.summaries = summaries.compute(reader);
}

}  // namespace

const OutputKind page_output{"a page of `einloom view`", [](std::string_view file) {
                               const std::string_view head = file.substr(0, 1024);
                               return head.starts_with("<!doctype html>") &&
                                      head.find("<title>einloom</title>") != head.npos;
                             }};

Page make_page(const std::string& path, CheckOptions options, bool shows_token_ids) {
  const capture::Reader reader(path);
  Content content{.title = path.substr(path.rfind('/') + 1),
                  .run = reader.run(),
                  .graphs = read_graphs(reader, options.graphs)};
  arrange(content);  // first, since it is quick and may find that Graphviz is missing
  judge(content, reader, std::move(options));
  summarize_values(content, reader);
  if (!shows_token_ids) withhold_token_ids(content);
  std::string html(page_template, sizeof page_template);
  html.replace(html.find(content_marker), content_marker.size(), to_json(content));
  return {std::move(html), std::move(content.report)};
}

}  // namespace einloom::inspect::page
