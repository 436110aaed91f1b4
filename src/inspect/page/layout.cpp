#include "inspect/page/layout.h"

#include <algorithm>
#include <cmath>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "base/module.h"
#include "inspect/page/subprocess.h"

namespace einloom::inspect::page {
namespace {

constexpr double pixels_per_inch = 100;

struct Point {
  int x = 0, y = 0;
};

Point read_point(std::istream& words) {
  double x = 0, y = 0;
  words >> x >> y;
  return {static_cast<int>(std::lround(x * pixels_per_inch)),
          -static_cast<int>(std::lround(y * pixels_per_inch))};
}

/// Where a line that runs downwards is at the height `y`.
int crossing(const std::vector<Point>& line, int y) {
  const auto below = std::ranges::find_if(line, [&](Point point) { return point.y >= y; });
  if (below == line.end()) return line.back().x;
  if (below == line.begin()) return below->x;
  const Point above = below[-1];
  return above.x + (below->x - above.x) * (y - above.y) / (below->y - above.y);
}

/// One graph of dot's "plain" format.
class PlainGraph {
 public:
  void add_box(std::istream& words) {
    std::size_t box = 0;
    words >> box;
    ensure(box == boxes_.size(), "dot lists boxes in the order in which they were given");
    boxes_.push_back(read_point(words));
  }

  void add_edge(std::istream& words) {
    Line& line = lines_.emplace_back();
    std::size_t count = 0;
    words >> line.from >> line.to >> count;
    while (count-- > 0) line.points.push_back(read_point(words));
  }

  Layout layout() const {
    std::vector<int> heights(boxes_.size());
    std::ranges::transform(boxes_, heights.begin(), &Point::y);
    std::ranges::sort(heights);
    heights.erase(std::unique(heights.begin(), heights.end()), heights.end());
    Layout layout;
    for (const Point box : boxes_) {
      layout.rows.push_back(std::ranges::lower_bound(heights, box.y) - heights.begin());
      layout.centres.push_back(box.x);
    }
    for (const Line& line : lines_) {
      Layout::Edge edge{line.from, line.to};
      for (int row = layout.rows.at(line.from) + 1; row < layout.rows.at(line.to); ++row)
        edge.crossings.push_back(crossing(line.points, heights[row]));
      layout.edges.push_back(std::move(edge));
    }
    return layout;
  }

 private:
  struct Line {
    int from = 0, to = 0;
    std::vector<Point> points;
  };

  std::vector<Point> boxes_;
  std::vector<Line> lines_;
};

std::string run_dot(const std::string& graphs) {
  try {
    // The limits on iterations keep a tangled scope from taking minutes.
    return run_program({dependency_path("bin/dot", EINLOOM_DOT), "-q", "-Tplain",
                        "-Gsplines=polyline", "-Gnodesep=0.2", "-Granksep=0.3", "-Gnslimit=20",
                        "-Nshape=box", "-Nfixedsize=true", "-Nlabel=", "-Nheight=0.4", "-Edir=none",
                        fmt::format("-Nwidth={}", box_width / pixels_per_inch)},
                       graphs);
  } catch (const Error& error) {
    fail("the page is laid out by Graphviz, which must be installed: {}", error.what());
  }
}

}  // namespace

int Layouts::add(const Wiring& wiring) {
  std::string graph = "digraph {";
  for (int box = 0; box < wiring.boxes; ++box) graph += fmt::format("{};", box);
  for (const auto& [from, to] : wiring.edges) graph += fmt::format("{}->{};", from, to);
  const auto [place, is_new] = places_.try_emplace(graph, places_.size());
  if (is_new) graphs_ += graph + "}\n";
  return place->second;
}

std::vector<Layout> Layouts::compute() const {
  std::vector<Layout> layouts;
  std::istringstream lines(run_dot(graphs_));
  PlainGraph graph;
  for (std::string line, kind; std::getline(lines, line);) {
    std::istringstream words(line);
    words >> kind;
    if (kind == "node") graph.add_box(words);
    if (kind == "edge") graph.add_edge(words);
    if (kind == "stop") layouts.push_back(std::exchange(graph, {}).layout());
  }
  ensure(layouts.size() == places_.size(), "dot lays out every graph");
  return layouts;
}

}  // namespace einloom::inspect::page
