// What goes into the page: scopes, their layout, and summaries of values.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/random.h"
#include "inspect/page/layout.h"
#include "inspect/page/values.h"
#include "sketch.h"

namespace einloom::testing {
namespace {

using namespace inspect::page;
using Names = std::vector<std::string>;

Outline folded(const Sketch& sketch) {
  return fold(outline_groups(sketch.graph, find_dependencies(sketch.graph)), sketch.graph);
}

/// A scope's label, or a node's number.
Names labels(const Outline& outline, int scope) {
  Names names;
  for (const Item item : outline[scope].items)
    names.push_back(item.is_scope ? outline[item.index].label : std::to_string(item.index));
  return names;
}

TEST(Outline, FoldsEqualLayersAndLeavesOneThatDiffers) {
  Sketch sketch;
  sketch.layers(5);
  sketch.groups = {"layer 4"};
  sketch.negate(sketch.graph.nodes.back().tensor);
  const Outline outline = folded(sketch);
  EXPECT_EQ(labels(outline, 0), Names({"layer 0–3", "layer 4"}));
  EXPECT_EQ(labels(outline, outline[0].items[0].index),
            Names({"layer 0", "layer 1", "layer 2", "layer 3"}));
}

TEST(Outline, FindsLayersInAGraphWithoutGroups) {
  Sketch sketch;
  int x = sketch.leaf("x");
  for (int layer = 0; layer < 6; ++layer) {
    for (int step = 0; step < 12; ++step) x = sketch.negate(x);
    x = sketch.add(x, x);
  }
  const Outline outline = folded(sketch);
  EXPECT_EQ(labels(outline, 0), Names({"block 0–5"}));
}

TEST(Outline, SplitsAGroupOnlyToAvoidACycle) {
  for (const bool reads_other : {false, true}) {
    Sketch sketch;
    sketch.groups = {"a"};
    const int first = sketch.negate(sketch.leaf("x"));
    sketch.groups = {"b"};
    const int other = sketch.negate(first);
    sketch.groups = {"a"};
    sketch.negate(reads_other ? other : first);
    EXPECT_EQ(labels(folded(sketch), 0), reads_other ? Names({"a", "b", "a"}) : Names({"a", "b"}));
  }
}

TEST(Flow, AReaderOfACacheDependsOnItsWriter) {
  Sketch sketch;
  const int cache = sketch.leaf("cache");
  const int write = sketch.add(cache, cache);
  sketch.graph.tensors[write].view_source = cache;
  sketch.negate(cache);
  EXPECT_EQ(find_dependencies(sketch.graph), Dependencies({{}, {0}}));
}

void add_random_nodes(Sketch& sketch, std::uint64_t seed, int count) {
  std::uint64_t drawn = 0;
  const auto below = [&](int limit) {
    return static_cast<int>(random_bits(seed, drawn++) % limit);
  };
  int last = sketch.leaf("x");
  for (int node = 0; node < count; ++node) {
    if (seed % 2 == 1 && below(6) == 0) {
      sketch.groups.resize(below(3));
      for (std::string& group : sketch.groups) group = std::string(1, 'a' + below(3));
    }
    last = below(2) == 0 ? sketch.negate(last) : sketch.add(last - below(last + 1), last);
  }
}

TEST(Layout, RandomGraphsGetSmallScopesWithEveryNodeOnceAndNoBoxOnAnother) {
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    Sketch sketch;
    add_random_nodes(sketch, seed, 400);
    const Outline outline = folded(sketch);
    std::vector<int> seen(sketch.graph.nodes.size());
    for (const Scope& scope : outline) {
      EXPECT_LE(scope.items.size(), 96);
      for (const Item item : scope.items) {
        if (!item.is_scope) ++seen[item.index];
      }
    }
    EXPECT_EQ(std::ranges::count(seen, 1), seen.size());

    Layouts layouts;
    for (const Wiring& wiring : wire(outline, find_dependencies(sketch.graph))) layouts.add(wiring);
    for (const auto& [rows, centres, edges] : layouts.compute()) {
      for (const Layout::Edge& edge : edges)
        ASSERT_EQ(rows[edge.to] - rows[edge.from], edge.crossings.size() + 1);
      for (std::size_t a = 0; a < rows.size(); ++a)
        for (std::size_t b = 0; b < a; ++b)
          ASSERT_TRUE(rows[a] != rows[b] || std::abs(centres[a] - centres[b]) >= box_width);
    }
  }
}

TEST(Layout, EqualLayersShareOne) {
  Sketch sketch;
  sketch.layers(30);
  Layouts layouts;
  for (const Wiring& wiring : wire(folded(sketch), find_dependencies(sketch.graph)))
    layouts.add(wiring);
  EXPECT_EQ(layouts.compute().size(), 4);  // the graph, the repeat, layer 0, and the others
}

Summary summary_of(Sketch& sketch, int tensor) {
  const capture::Reader reader(sketch.save());
  Summaries summaries;
  const std::vector<int> places = summaries.add(reader.graph(0));
  return summaries.compute(reader).at(places[tensor]);
}

TEST(Summary, CountsAndMapsEveryKindOfElement) {
  Sketch sketch;
  const int result = sketch.negate(sketch.leaf("x"));
  sketch.spoil(0, 29, NAN);
  sketch.spoil(0, 30, INFINITY);
  sketch.spoil(0, 31, -INFINITY);
  const Summary summary = summary_of(sketch, result);
  EXPECT_EQ(summary.lowest, -28);
  EXPECT_EQ(summary.highest, 0);
  EXPECT_EQ(summary.mean, -14);
  EXPECT_DOUBLE_EQ(summary.deviation, std::sqrt(70));
  EXPECT_EQ(std::tie(summary.zeros, summary.nans, summary.infinities), std::tuple(1, 1, 2));
  EXPECT_EQ(std::reduce(summary.histogram.begin(), summary.histogram.end()), 29);
  EXPECT_EQ(summary.heat_map.front(), Summary::zero_cell);
  EXPECT_EQ(summary.heat_map[28], Summary::zero_cell - Summary::levels);
  EXPECT_EQ(summary.heat_map.substr(29), "!+-");
}

TEST(Summary, AViewTakesItsPartOfItsSource) {
  Sketch sketch;
  const int whole = sketch.negate(sketch.leaf("x"));
  const int row = sketch.negate(whole);
  capture::TensorRecord& view = sketch.graph.tensors[row];
  view.op = "VIEW";
  view.function = "";
  view.ne[1] = 1;
  view.view_source = whole;
  view.view_offset = 2 * view.nb[1];
  const Summary summary = summary_of(sketch, row);
  EXPECT_EQ(std::pair(summary.lowest, summary.highest), std::pair(-23.0, -16.0));
}

TEST(Summary, ACoarseHeatMapKeepsAnOutlier) {
  capture::TensorRecord tensor{.type = "i8", .block_bytes = 1, .ne = {100, 10, 10, 1}};
  tensor.nb = dense_strides(tensor);
  auto bytes = std::make_shared<inspect::Bytes>(element_count(tensor));
  (*bytes)[77 * 100 + 31] = std::byte{5};
  std::string expected(100, Summary::zero_cell);
  expected[73] += Summary::levels;
  EXPECT_EQ(summarize(inspect::View(tensor, bytes), 10).heat_map, expected);
}

}  // namespace
}  // namespace einloom::testing
