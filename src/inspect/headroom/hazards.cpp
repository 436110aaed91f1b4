// The facts here are those of ggml 0.12.0's CPU, CUDA, Metal and Vulkan back ends.
#include "inspect/headroom/hazards.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace einloom::inspect::headroom {
namespace {

using Hazards = std::vector<Hazard>;
using Names = std::vector<std::string>;
using Kind = Hazard::Kind;

bool asks_f32_sums(const Operation& operation) {
  return operation.parameter("precision") == GGML_PREC_F32;
}

/// What to call for sums in f32, in the ggml that made `operation`. Empty if it has no such call.
std::string f32_sums_call(const Operation& operation) {
  if (operation.version() >= ggml_ops::Version{0, 26})
    return "call ggml_prec_set_acc(result, GGML_PREC_F32)";
  if (operation.op() == "MUL_MAT_ID") return "";
  return fmt::format("call ggml_{}_set_prec(result, GGML_PREC_F32)", lower_case(operation.op()));
}

/// A block's largest magnitude over the f16 that the type stores for it. 0 for other types.
double stored_ratio(ggml_type type) {
  switch (type) {
    case GGML_TYPE_F16:
    case GGML_TYPE_Q4_1:
    case GGML_TYPE_Q5_1: return 1;
    case GGML_TYPE_Q4_0: return 8;
    case GGML_TYPE_Q5_0: return 16;
    case GGML_TYPE_Q8_0:
    case GGML_TYPE_IQ4_NL: return 127;
    default: return 0;
  }
}

/// The back ends whose product with such weights reads the sums of the activations' q8_1 blocks.
Names block_sum_readers(ggml_type weights) {
  switch (weights) {
    case GGML_TYPE_Q4_1:
    case GGML_TYPE_Q5_1: return {"CPU", "CUDA", "Vulkan"};
    case GGML_TYPE_Q4_0:
    case GGML_TYPE_Q5_0:
    case GGML_TYPE_Q4_K:
    case GGML_TYPE_Q5_K:
    case GGML_TYPE_IQ1_S: return {"CUDA", "Vulkan"};
    case GGML_TYPE_Q2_K: return {"CUDA"};
    default: return {};
  }
}

void require_finite(const Operation& operation, int source) {
  if (!extremes_of(operation.sources[source]).all_finite)
    throw Unfit("its input is not finite already; record a run that works");
}

void add_operand(Hazards& hazards, const Operation& operation, int source, Names back_ends) {
  if (operation.sources[source].type() == GGML_TYPE_F16 || back_ends.empty()) return;
  const double magnitude = extremes_of(operation.sources[source]).magnitude();
  hazards.push_back({.kind = Kind::operand,
                     .what = fmt::format("source {}, cast to f16", source),
                     .peak = {magnitude, magnitude},
                     .back_ends = std::move(back_ends),
                     .source = source});
}

void add_block_sums(Hazards& hazards, const Operation& operation, int source, ggml_type weights,
                    Names back_ends) {
  if (back_ends.empty()) return;
  const int length = weights == GGML_TYPE_Q2_K ? 16 : 32;
  const double sum = largest_block_sum(operation.sources[source], length);
  hazards.push_back({.kind = Kind::block_sums,
                     .what = fmt::format("q8_1 block sums of source {}", source),
                     .peak = {sum, sum},
                     .back_ends = std::move(back_ends),
                     .source = source});
}

Hazards of_cast(const Operation& operation, int source, bool is_mask) {
  const ggml_type type = operation.result.type();
  if (operation.sources[source].type() == type) return {};
  const Extremes extremes = extremes_of(operation.sources[source]);
  const double peak = (is_mask ? extremes.highest : extremes.magnitude()) / stored_ratio(type);
  return {{.kind = Kind::cast,
           .what = type == GGML_TYPE_F16 ? "cast to f16"
                                         : fmt::format("f16 scales of {}", ggml_type_name(type)),
           .peak = {peak, peak},
           .back_ends = {"all"},
           .source = source,
           .undone_on = "what is read back",
           .wider = "make the destination f32"}};
}

Hazards of_f16_result(const Operation& operation, bool is_mask) {
  const Extremes extremes = extremes_of(operation.result);
  const double peak = is_mask ? extremes.highest : extremes.magnitude();
  return {{.kind = Kind::cast,
           .what = "f16 result",
           .peak = {peak, peak},
           .back_ends = {"all"},
           .wider = "cast the sources to f32"}};
}

Hazards of_product(const Operation& operation) {
  const ggml_type weights = operation.sources[0].type();
  if (weights == GGML_TYPE_BF16) return {};
  require_finite(operation, 1);
  const bool is_f16 = weights == GGML_TYPE_F16, is_f32 = weights == GGML_TYPE_F32;
  const bool asks_f32 = asks_f32_sums(operation);

  Names casting = {"Metal", "Vulkan"};
  if (is_f16 || (!is_f32 && !asks_f32)) casting.insert(casting.begin(), "CUDA");
  Hazards hazards;
  add_operand(hazards, operation, 0, casting);
  if (is_f16) casting.insert(casting.begin(), "CPU");
  add_operand(hazards, operation, 1, casting);
  add_block_sums(hazards, operation, 1, weights, block_sum_readers(weights));

  Hazard sums{.kind = Kind::sums, .what = "f16 sums", .source = 1};
  if (!asks_f32) {
    sums.back_ends = is_f32 ? Names{"Vulkan"} : Names{"CUDA", "Vulkan"};
    sums.wider = f32_sums_call(operation);
  } else if (is_f16) {
    sums.back_ends = {"CPU on ARM"};
  } else {
    return hazards;
  }
  sums.peak = product_peak(operation);
  hazards.push_back(std::move(sums));
  return hazards;
}

Hazards of_attention(const Operation& operation) {
  if (operation.has(5)) throw Unfit("attention over picked rows is not measured");
  require_finite(operation, 0);
  const ggml_type keys = operation.sources[1].type();
  Hazards hazards;
  add_operand(hazards, operation, 0,
              keys == GGML_TYPE_F16 ? Names{"all"} : Names{"CUDA", "Metal", "Vulkan"});
  add_operand(hazards, operation, 1, {"CUDA", "Vulkan"});
  if (keys == GGML_TYPE_Q4_1 || keys == GGML_TYPE_Q5_1)
    add_block_sums(hazards, operation, 0, keys, {"CPU"});
  for (Hazard& hazard : hazards) hazard.undone_on = "the op's scale";
  add_operand(hazards, operation, 2, {"CUDA", "Vulkan"});

  const AttentionPeaks peaks = attention_peaks(operation);
  if (!asks_f32_sums(operation)) {
    hazards.push_back({.kind = Kind::sums,
                       .what = "f16 sums of scores",
                       .peak = peaks.scores,
                       .back_ends = {"CUDA", "Vulkan"},
                       .wider = f32_sums_call(operation)});
  }
  Names adding = {"CUDA", "Vulkan"};
  if (operation.sources[2].type() == GGML_TYPE_F16) adding.insert(adding.begin(), "CPU");
  hazards.push_back({.kind = Kind::sums,
                     .what = "f16 sums of weighted values",
                     .peak = peaks.values,
                     .back_ends = adding,
                     .source = 2});
  return hazards;
}

}  // namespace

bool may_use_f16(const capture::TensorRecord& node) {
  if (computes_nothing(node) || element_count(node) == 0) return false;
  const std::optional<ggml_type> type = find_type(node);
  using enum ggml_ops::Kind;
  const auto is = [&](ggml_ops::Kind kind) { return ggml_ops::has_kind(node.op, kind); };
  return type == GGML_TYPE_F16 || (type && is(copy) && stored_ratio(*type) > 0) || is(product) ||
         is(convolution) || is(attention);
}

std::vector<Hazard> hazards_of(const Operation& operation, bool is_mask) {
  using enum ggml_ops::Kind;
  const ggml_ops::Kind kind = operation.facts().kind;
  const auto is_empty = [](const View& source) { return source.defined() && !source.elements(); };
  if (std::ranges::any_of(operation.sources, is_empty)) return {};
  if (kind == product) return of_product(operation);
  if (kind == attention) return of_attention(operation);
  if (kind == copy) return of_cast(operation, 0, is_mask);
  if (kind == patches) return of_cast(operation, 1, false);
  if (operation.result.type() == GGML_TYPE_F16) return of_f16_result(operation, is_mask);
  Hazards hazards;
  if (operation.has(0) && operation.has(1) && operation.sources[0].type() == GGML_TYPE_F16)
    add_operand(hazards, operation, 1, {"CPU", "Vulkan"});  // a convolution's input
  return hazards;
}

}  // namespace einloom::inspect::headroom
