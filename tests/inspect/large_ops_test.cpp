// Ops that are large enough to be judged in many parts.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "base/random.h"
#include "inspect/check.h"
#include "inspect/referee/parts.h"
#include "inspect/referee/product.h"
#include "inspect/referee/referee.h"
#include "scene.h"
#include "support/files.h"
#include "support/ggml_versions.h"

namespace einloom::testing {
namespace {

// Small integers make every sum exact, in any order.
TEST(MatrixProduct, IsExactAtEveryEdgeInEachWidthOfVector) {
  const auto integers = [](std::int64_t count, std::uint64_t seed) {
    return inspect::tabulate(
        count, [=](std::size_t i) { return static_cast<double>(random_bits(seed, i) % 17) - 8; });
  };
  const Shape sizes[] = {{1, 1, 1},    {3, 50, 37},   {50, 3, 16}, {4, 4, 0},
                         {8, 24, 128}, {17, 59, 300}, {9, 31, 129}};
  for (const Shape& size : sizes) {
    const std::int64_t rows = size[0], columns = size[1], depth = size[2];
    inspect::Values left = integers(2 * rows * depth, 1);
    const inspect::Values right = integers(2 * columns * depth, 2);
    inspect::Values expected(2 * rows * columns);
    for (std::int64_t i = 0; i < std::ssize(expected); ++i) {
      const std::int64_t row = i / columns, column = row / rows * columns + i % columns;
      for (std::int64_t k = 0; k < depth; ++k)
        expected[i] += left[row * depth + k] * right[column * depth + k];
    }
    for (int lanes = 2; lanes <= inspect::widest_lanes(); lanes *= 2) {
      EXPECT_EQ(inspect::matrix_product(left, right, {2, rows, columns}, lanes), expected)
          << to_text(size) << " in " << lanes;
    }
    if (depth == 0) continue;
    left[rows * depth - 1] = NAN;
    EXPECT_EQ(std::ranges::count_if(inspect::matrix_product(left, right, {2, rows, columns}),
                                    [](double x) { return std::isnan(x); }),
              columns);
  }
}

class LargeOps : public ::testing::Test {
 protected:
  void record() {
    reader.emplace(s.capture(folder / "run.einloom"));
    graph = reader->graph(0);
  }

  inspect::Operation operation_of(const capture::NodeRecord& node) const {
    inspect::Operation whole = inspect::load_operation(*reader, graph, node);
    whole.result = {*whole.record, std::make_shared<const inspect::Bytes>(
                                       reader->value(node.output, *whole.record))};
    return whole;
  }

  Forgery forged() const { return {reader->path(), folder / "forged.einloom"}; }

  static inspect::Comparison faults_of(Forgery& forgery) {
    const inspect::Report report = inspect::check(forgery.save(), {});
    EXPECT_EQ(report.unchecked, 0);
    return report.findings.empty() ? inspect::Comparison() : *report.findings[0].comparison;
  }

  const TemporaryFolder folder;
  Scene s;
  std::optional<capture::Reader> reader;
  capture::GraphRecord graph;
};

/// The value of one element of a product on the CPU, and its tolerance as the manual gives it.
std::pair<double, double> documented_band(const inspect::View& weights,
                                          const inspect::View& inputs) {
  const inspect::Values w = weights.decode(), x = inputs.decode();
  const auto terms = static_cast<double>(w.size());
  const double addition = weights.type() == f16 ? 0x1p-14 : 0x1p-22;
  const double factor = weights.type() == f32 ? 0 : 0x1p-12;
  const std::size_t block = weights.type() == GGML_TYPE_Q4_K ? 256 : 32;
  double value = 0, variance = 0;
  for (std::size_t k = 0; k < w.size(); ++k) {
    value += w[k] * x[k];
    variance += std::pow(w[k] * x[k], 2) * (2 * factor * factor + terms * addition * addition);
    const double step = inspect::largest_finite(std::span(x).subspan(k - k % block, block)) / 127;
    if (ggml_is_quantized(weights.type())) variance += std::pow(w[k] * step, 2) / 12;
  }
  return {value, 8 * std::sqrt(variance + terms * std::pow(addition * value, 2))};
}

class LargeProduct : public LargeOps, public ::testing::WithParamInterface<ggml_type> {};

TEST_P(LargeProduct, FindsSingleElementsJustOutsideTheirTolerance) {
  s.add(ggml_mul_mat(s, s.reals({512, 301}, GetParam()), s.reals({512, 261})));
  record();
  const inspect::Operation whole = operation_of(graph.nodes[0]);
  ASSERT_EQ(split_into_parts(whole).size(), 4);
  const inspect::Index places[] = {{0, 0}, {255, 255}, {256, 7}, {23, 256}, {300, 260}};
  for (const double share : {0.97, -0.97, 1.03, -1.03}) {
    Forgery forgery = forged();
    for (const inspect::Index& at : places) {
      const auto [value, allowed] =
          documented_band(whole.sources[0].slice(1, at[0]), whole.sources[1].slice(1, at[1]));
      forgery.set_result(0, at, value + share * allowed);
    }
    EXPECT_EQ(faults_of(forgery).wrong, std::abs(share) > 1 ? std::ssize(places) : 0) << share;
  }
}

TEST_P(LargeProduct, FindsOneBlockOfWeightsThatAKernelSkipped) {
  s.add(ggml_mul_mat(s, s.reals({2048, 270}, GetParam()), s.reals({2048, 120})));
  record();
  const inspect::Operation whole = operation_of(graph.nodes[0]);
  const inspect::Values row = whole.sources[0].slice(1, 257).decode();
  const inspect::Values inputs = whole.sources[1].decode();
  inspect::Values results = whole.result.slice(0, 257).decode();
  Forgery forgery = forged();
  for (std::int64_t token = 0; token < 120; ++token) {
    for (std::int64_t k = 2016; k < 2048; ++k) results[token] -= row[k] * inputs[token * 2048 + k];
    forgery.set_result(0, {257, token}, results[token]);
  }
  const inspect::Comparison found = faults_of(forgery);
  EXPECT_GT(found.wrong, 60);
  EXPECT_EQ(found.first[0], 257);
  EXPECT_EQ(found.last[0], 257);
}

INSTANTIATE_TEST_SUITE_P(Types, LargeProduct,
                         ::testing::Values(f32, f16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_K),
                         [](const auto& named) { return ggml_type_name(named.param); });

TEST_F(LargeOps, RecurrencesAreJudgedByHeadsExactlyAsWhole) {
  const auto small = [&](Shape ne) { return s.reals(std::move(ne), f32, -0.2, 0.2); };
  const auto shares = [&](Shape ne) { return s.reals(std::move(ne), f32, 0.1, 0.9); };
  const auto negatives = [&](Shape ne) { return s.reals(std::move(ne), f32, -1, 0); };
  for (const std::int64_t slots : {1, 5}) {
    const std::int64_t rates = slots == 1 ? 1 : 64;
    s.add(ssm_scan(s, small({64, 48, 14, 3}), small({48, 14, 3, 2}), small({14, 3, 2}),
                   negatives({rates, 14}), small({64, 2, 3, 2}), small({64, 2, 3, 2}),
                   s.listed({2}, i32, {2, 0})));
    s.add(gated_delta_net(s, small({64, 5, 3, 1}), small({64, 5, 3, 2}), small({64, 10, 3, 2}),
                          negatives({rates, 10, 3, 2}), shares({1, 10, 3, 2}),
                          small(delta_net_state(64, 10, 2, slots)), slots));
  }
  const Shape heads = {64, 6, 4};
  const Shape state = {64 * 64 * 6, 2};
  s.add({ggml_rwkv_wkv6(s, small(heads), small(heads), small(heads), small({64, 6}), shares(heads),
                        small(state)),
         ggml_rwkv_wkv7(s, small(heads), shares(heads), small(heads), small(heads), small(heads),
                        small(heads), small(state)),
         ggml_gated_linear_attn(s, small(heads), small(heads), small(heads), shares(heads),
                                small(state), 0.5F)});
  record();
  for (const capture::NodeRecord& node : graph.nodes) {
    const inspect::Operation whole = operation_of(node);
    SCOPED_TRACE(whole.op());
    const inspect::Precision precision = precision_of(whole, "CPU");
    inspect::Expectation all;
    EXPECT_EQ(judge(whole, precision, &all).wrong, 0);
    const std::vector<inspect::Operation> parts = split_into_parts(whole);
    EXPECT_GT(parts.size(), 1);
    std::vector<int> agreements(all.values.size());
    for (const inspect::Operation& part : parts) {
      inspect::Expectation piece;
      EXPECT_EQ(judge(part, precision, &piece).wrong, 0);
      for (std::int64_t i = 0; i < std::ssize(piece.values); ++i) {
        const std::int64_t at = part.result.byte_offset(i) / 4;
        const bool agrees = std::isnan(all.allowed[at])
                                ? std::isnan(piece.allowed[i])
                                : std::abs(piece.values[i] - all.values[at]) < 1e-12 &&
                                      std::abs(piece.allowed[i] / all.allowed[at] - 1) < 1e-6;
        agreements[at] += agrees ? 1 : 2;
      }
    }
    EXPECT_EQ(std::ranges::count(agreements, 1), std::ssize(agreements));
  }
}

}  // namespace
}  // namespace einloom::testing
