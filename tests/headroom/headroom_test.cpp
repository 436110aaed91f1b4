// Each prediction is put to the test on a back end that really computes in f16.
#include "inspect/headroom/headroom.h"

#include <ggml-cpp.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/random.h"
#include "ggml_ops/linked.h"
#include "support/captures.h"
#include "support/command.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

using inspect::headroom::Hazard;
using inspect::headroom::HeadroomReport;
using Floats = std::vector<float>;
using Kind = Hazard::Kind;

/// A graph on one of ggml's back ends. Sizes are in ggml's order.
class Bench {
 public:
  explicit Bench(const char* device = "CPU")
      : backend_(ggml_backend_init_by_name(device, nullptr)),
        context_(ggml_init({.mem_size = 1 << 20, .no_alloc = true})) {}

  operator ggml_context*() const { return context_.get(); }

  /// With these elements, repeated as needed.
  ggml_tensor* input(const Shape& ne, const Floats& pattern, ggml_type type = GGML_TYPE_F32) {
    ggml_tensor* tensor = ggml_new_tensor(*this, type, static_cast<int>(ne.size()), ne.data());
    buffers_.emplace_back(ggml_backend_alloc_ctx_tensors(*this, backend_.get()));
    Floats values(ggml_nelements(tensor));
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = pattern[i % pattern.size()];
    std::vector<std::int32_t> words(values.size());
    if (type == GGML_TYPE_I32) {
      words.assign(values.begin(), values.end());
    } else {
      ggml_quantize_chunk(type, values.data(), words.data(), 0, ggml_nrows(tensor), ne[0], nullptr);
    }
    ggml_backend_tensor_set(tensor, words.data(), 0, ggml_nbytes(tensor));
    return tensor;
  }

  Floats compute(ggml_tensor* result) {
    ggml_backend_graph_compute(backend_.get(), graph_of(result));
    Floats values(ggml_nelements(result));
    ggml_backend_tensor_get(result, values.data(), 0, ggml_nbytes(result));
    return values;
  }

  std::string capture(ggml_tensor* result) {
    capture_graph(folder_ / "run.einloom", backend_.get(), graph_of(result));
    return folder_ / "run.einloom";
  }

  HeadroomReport measure(ggml_tensor* result) {
    return inspect::headroom::measure_headroom(capture(result), {});
  }

 private:
  ggml_cgraph* graph_of(ggml_tensor* result) {
    ggml_cgraph* graph = ggml_new_graph(*this);
    ggml_build_forward_expand(graph, result);
    buffers_.emplace_back(ggml_backend_alloc_ctx_tensors(*this, backend_.get()));
    return graph;
  }

  TemporaryFolder folder_;
  ggml_backend_ptr backend_;
  ggml_context_ptr context_;
  std::vector<ggml_backend_buffer_ptr> buffers_;
};

/// Builds a graph whose op at risk has `scale` on its source, and the inverse behind it.
using Model = std::function<ggml_tensor*(Bench&, float scale)>;

bool is_near(const Floats& values, double expected) {
  return std::ranges::all_of(
      values, [&](float x) { return std::abs(x - expected) <= 0.02 * std::abs(expected); });
}

/// The model's result is `expected` everywhere, in exact arithmetic. It must overflow on `device`
/// if the prediction, which is returned, names that, and only then.
Hazard expect_overflow_and_cure(const Model& model, const char* device, double expected) {
  Bench recorded, plain(device), cured(device), again;
  const HeadroomReport report = recorded.measure(model(recorded, 1));
  EXPECT_EQ(report.overflowing, 1) << to_text(report, 10);
  const Hazard& hazard = report.ops.at(0).hazards[0];
  const auto scale = static_cast<float>(report.safe_scale(report.ops[0], hazard));
  const bool is_named = std::ranges::any_of(hazard.back_ends, [&](const std::string& name) {
    return name == "all" || std::string_view(device).starts_with(name);
  });
  EXPECT_NE(is_near(plain.compute(model(plain, 1)), expected), is_named);
  EXPECT_TRUE(is_near(cured.compute(model(cured, scale)), expected));
  EXPECT_EQ(again.measure(model(again, scale)).at_risk, 0);
  return hazard;
}

Model product(const Floats& weights, ggml_type type, const Floats& inputs,
              ggml_prec precision = ggml_prec()) {
  return [=](Bench& b, float scale) {
    ggml_tensor* w = b.input({256, 32}, weights, type);
    ggml_tensor* x = b.input({256, 32}, inputs);
    ggml_tensor* y = ggml_mul_mat(b, w, ggml_scale(b, x, scale));
    y->op_params[ggml_ops::precision_word(*y)] = precision;
    return ggml_scale(b, y, 1 / scale);
  };
}

/// 128 times `first`, then 128 times `second`.
Floats halves(float first, float second) {
  Floats values(256, second);
  std::fill_n(values.begin(), 128, first);
  return values;
}

Floats noise(std::size_t count, std::uint64_t seed) {
  Floats values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = 4 * random_uniform(seed, i) - 2;
  return values;
}

const Hazard& hazard_called(const HeadroomReport& report, const std::string& what) {
  const std::vector<Hazard>& hazards = report.ops.at(0).hazards;
  return hazards.at(std::ranges::find(hazards, what, &Hazard::what) - hazards.begin());
}

TEST(Headroom, ExplicitCast) {
  const Model model = [](Bench& b, float scale) {
    ggml_tensor* half = ggml_cast(b, ggml_scale(b, b.input({8}, {-7e4}), scale), GGML_TYPE_F16);
    return ggml_scale(b, ggml_cast(b, half, GGML_TYPE_F32), 1 / scale);
  };
  const Hazard hazard = expect_overflow_and_cure(model, "CPU", -7e4);
  EXPECT_EQ(hazard.kind, Kind::cast);
  EXPECT_EQ(hazard.peak.in_order, 7e4);
}

TEST(Headroom, CacheWrites) {
  for (const auto& [type, value] : {std::pair{GGML_TYPE_F16, 1e5F}, {GGML_TYPE_Q4_0, 6e5F}}) {
    const Model model = [type = type, value = value](Bench& b, float scale) {
      ggml_tensor* cache = b.input({32, 4}, {0}, type);
      ggml_tensor* row = b.input({1}, {2}, GGML_TYPE_I32);
      cache = ggml_set_rows(b, cache, ggml_scale(b, b.input({32}, {value}), scale), row);
      return ggml_scale(b, ggml_get_rows(b, cache, row), 1 / scale);
    };
    EXPECT_EQ(expect_overflow_and_cure(model, "CPU", value).kind, Kind::cast);
  }
}

TEST(Headroom, TheLimitIsWhereRoundingGivesInfinity) {
  for (const float value : {65519.0F, 65520.0F}) {
    Bench b;
    const HeadroomReport report = b.measure(ggml_cast(b, b.input({1}, {value}), GGML_TYPE_F16));
    EXPECT_EQ(report.overflowing, std::isinf(ggml_fp16_to_fp32(ggml_fp32_to_fp16(value))));
    EXPECT_EQ(report.at_risk, 1);
  }
}

TEST(Headroom, AMaskMayBecomeMinusInfinity) {
  Bench b;
  ggml_tensor* x = b.input({3, 2}, {1});
  ggml_tensor* mask = ggml_cast(b, b.input({3, 2}, {0, -1e9, -INFINITY}), GGML_TYPE_F16);
  EXPECT_EQ(b.measure(ggml_soft_max_ext(b, x, mask, 1, 0)).at_risk, 0);
}

TEST(Headroom, ActivationsThatAProductCastsWhateverItsPrecision) {
  const Model model = product({0x1p-10}, GGML_TYPE_F16, {1e5}, GGML_PREC_F32);
  const Hazard hazard = expect_overflow_and_cure(model, "CPU", 25000);
  EXPECT_EQ(hazard.kind, Kind::operand);
  EXPECT_EQ(hazard.wider, "");
}

TEST(Headroom, BlockSums) {
  const Hazard hazard =
      expect_overflow_and_cure(product({0x1p-8}, GGML_TYPE_Q4_1, {3000}), "CPU", 3000);
  EXPECT_EQ(hazard.kind, Kind::block_sums);
  EXPECT_EQ(hazard.peak.in_order, 32 * 3000);

  Bench b;  // a product with q8_0 never reads the sums
  EXPECT_EQ(b.measure(product({0x1p-8}, GGML_TYPE_Q8_0, {3000})(b, 1)).at_risk, 0);
}

TEST(Headroom, WeightedValuesOverflowAlthoughTheirMeanFits) {
  const Model model = [](Bench& b, float scale) {
    ggml_tensor* q = b.input({64, 1}, {0});
    ggml_tensor* k = b.input({64, 64}, {1}, GGML_TYPE_F16);
    ggml_tensor* v = b.input({64, 64}, {2048 * scale}, GGML_TYPE_F16);
    ggml_tensor* y = ggml_flash_attn_ext(b, q, k, v, nullptr, 1, 0, 0);
    y->op_params[ggml_ops::precision_word(*y)] = GGML_PREC_F32;
    return ggml_scale(b, y, 1 / scale);
  };
  const Hazard hazard = expect_overflow_and_cure(model, "CPU", 2048);
  EXPECT_EQ(hazard.source, 2);
  EXPECT_EQ(hazard.peak.in_order, 64 * 2048);
}

class OnVulkan : public ::testing::Test {
  void SetUp() override {
    if (ggml_backend_dev_by_name("Vulkan0") == nullptr) GTEST_SKIP() << "no Vulkan device";
  }
};

TEST_F(OnVulkan, PartialSumsOverflowAlthoughTheResultFits) {
  const Floats weights = halves(1, -0.75);
  const Hazard hazard =
      expect_overflow_and_cure(product(weights, GGML_TYPE_F16, {1024}), "Vulkan0", 32768);
  EXPECT_EQ(hazard.kind, Kind::sums);
  EXPECT_EQ(hazard.peak.in_order, 128 * 1024);
  EXPECT_NE(hazard.wider.find("GGML_PREC_F32"), std::string::npos);

  Bench b("Vulkan0");
  EXPECT_TRUE(
      is_near(b.compute(product(weights, GGML_TYPE_F16, {1024}, GGML_PREC_F32)(b, 1)), 32768));
}

TEST_F(OnVulkan, EvenF32OperandsAreCast) {
  const Model model = product({0x1p-10}, GGML_TYPE_F32, {1e5}, GGML_PREC_F32);
  EXPECT_EQ(expect_overflow_and_cure(model, "Vulkan0", 25000).kind, Kind::operand);
}

TEST_F(OnVulkan, ScoresNeedF32Precision) {
  const auto model = [](Bench& b, ggml_prec precision) {
    ggml_tensor* q = b.input({64, 1}, {1000});
    ggml_tensor* k = b.input({64, 64}, {1000}, GGML_TYPE_F16);
    ggml_tensor* v = b.input({64, 64}, {3}, GGML_TYPE_F16);
    ggml_tensor* y = ggml_flash_attn_ext(b, q, k, v, nullptr, 0.125, 0, 0);
    y->op_params[ggml_ops::precision_word(*y)] = precision;
    return y;
  };
  Bench recorded, again, plain("Vulkan0"), cured("Vulkan0");
  const HeadroomReport report = recorded.measure(model(recorded, ggml_prec()));
  const Hazard& hazard = hazard_called(report, "f16 sums of scores");
  EXPECT_EQ(hazard.peak.in_order, 8e6);
  EXPECT_EQ(report.remedy(report.ops[0], hazard),
            (ggml_ops::linked_version() < ggml_ops::Version{0, 26})
                ? "call ggml_flash_attn_ext_set_prec(result, GGML_PREC_F32)"
                : "call ggml_prec_set_acc(result, GGML_PREC_F32)");
  EXPECT_FALSE(is_near(plain.compute(model(plain, ggml_prec())), 3));
  EXPECT_TRUE(is_near(cured.compute(model(cured, GGML_PREC_F32)), 3));
  EXPECT_EQ(again.measure(model(again, GGML_PREC_F32)).at_risk, 0);
}

TEST(Headroom, PeaksOfABroadcastProductAreThoseOfPlainLoops) {
  constexpr int k = 7, m = 19, n = 3, heads = 4;
  const Floats w = noise(k * m * 2, 1), x = noise(k * n * heads, 2);
  double peak = 0, bound = 0;
  for (int column = 0; column < n * heads; ++column) {
    for (int row = 0; row < m; ++row) {
      double up = 0, down = 0;
      for (int i = 0; i < k; ++i) {
        const double term = w[(column / n / 2 * m + row) * k + i] * x[column * k + i];
        (term > 0 ? up : down) += std::abs(term);
        peak = std::max(peak, std::abs(up - down));
      }
      bound = std::max({bound, up, down});
    }
  }
  Bench b;
  ggml_tensor* weights = b.input({k, m, 2}, w);
  const HeadroomReport report = b.measure(ggml_mul_mat(b, weights, b.input({k, n, heads}, x)));
  EXPECT_NEAR(hazard_called(report, "f16 sums").peak.in_order, peak, 1e-5);
  EXPECT_NEAR(hazard_called(report, "f16 sums").peak.bound, bound, 1e-5);
}

TEST(Headroom, OnlyChosenExpertsCountAndOlderOnesHaveNoPrecision) {
  Bench b;
  ggml_tensor* experts = b.input({2, 1, 3}, {1, 1, 900, 900, 50, 50}, GGML_TYPE_F16);
  ggml_tensor* x = b.input({2, 1, 2}, {1000, 1000, 1, 1});
  ggml_tensor* chosen = b.input({2, 2}, {0, 2, 1, 0}, GGML_TYPE_I32);
  const HeadroomReport report = b.measure(ggml_mul_mat_id(b, experts, x, chosen));
  const Hazard& hazard = hazard_called(report, "f16 sums");
  EXPECT_EQ(hazard.peak.in_order, 1e5);
  const std::string call = ggml_ops::linked_version() < ggml_ops::Version{0, 26}
                               ? ""
                               : "call ggml_prec_set_acc(result, GGML_PREC_F32), or ";
  EXPECT_EQ(report.remedy(report.ops[0], hazard),
            call + "scale source 1 by 1/8 and the result by 8");
}

TEST(Headroom, MaskedKeysAddNoValues) {
  Bench b;
  ggml_tensor* q = b.input({1, 1}, {0});
  ggml_tensor* k = b.input({1, 3}, {1}, GGML_TYPE_F16);
  ggml_tensor* v = b.input({1, 3}, {5, 60000, 7}, GGML_TYPE_F16);
  ggml_tensor* mask = b.input({3, 1}, {0, -INFINITY, 0}, GGML_TYPE_F16);
  const HeadroomReport report = b.measure(ggml_flash_attn_ext(b, q, k, v, mask, 1, 0, 0));
  EXPECT_EQ(hazard_called(report, "f16 sums of weighted values").peak.in_order, 12);
}

Finished headroom(std::vector<std::string> words) {
  words.insert(words.begin(), {built_program("einloom"), "headroom"});
  return run_command(words);
}

TEST(HeadroomCommand, RanksOpsAndKeepsNamesText) {
  Bench b;
  ggml_tensor* x = b.input({4}, {30000});
  ggml_tensor* near = ggml_set_name(ggml_cast(b, x, GGML_TYPE_F16), "near");
  ggml_tensor* over =
      ggml_cast(b, ggml_scale(b, ggml_cast(b, near, GGML_TYPE_F32), 3), GGML_TYPE_F16);
  const std::string path = b.capture(ggml_set_name(over, "over\x1b[2J\xff"));

  const Finished text = headroom({path});
  EXPECT_EQ(text.status, 1);
  EXPECT_TRUE(text.out.starts_with(R"(Overflows: graph 0, node 3: CPY "over\x1b[2J\xff")"))
      << text.out;
  EXPECT_EQ(text.out.find('\x1b'), std::string::npos);
  const auto json = nlohmann::json::parse(headroom({path, "--json"}).out);
  EXPECT_EQ(json["overflowing"], 1);
  EXPECT_EQ(json["at_risk"], 2);
  EXPECT_EQ(json["ops"][0]["hazards"][0]["scale"], 0.125);
  EXPECT_EQ(json["ops"][1]["name"], "near");
  EXPECT_EQ(nlohmann::json::parse(headroom({path, "--json", "--margin", "2"}).out)["at_risk"], 1);
  for (const char* bad : {"--margin=0", "--margin=nan", "--graphs=4", "--top=-1"})
    EXPECT_EQ(headroom({path, bad}).status, 2) << bad;
}

TEST(HeadroomCommand, SaysThatASickCaptureCannotBeMeasured) {
  Bench b;
  const Finished finished = headroom({b.capture(product({1}, GGML_TYPE_F32, {NAN})(b, 1))});
  EXPECT_EQ(finished.status, 3);
  EXPECT_NE(finished.out.find("not finite already"), std::string::npos) << finished.out;
}

TEST(HeadroomCommand, OpensMoshiCaptures) {
  const Finished finished = headroom({EINLOOM_SOURCE_DIR "/tests/data/capture/moshi/all_ops.json"});
  EXPECT_EQ(finished.status, 0) << finished.err;
  EXPECT_NE(finished.out.find("MUL_MAT"), std::string::npos) << finished.out;
}

}  // namespace
}  // namespace einloom::testing
