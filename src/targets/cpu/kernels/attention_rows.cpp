#include "targets/cpu/kernels/attention_rows.h"

#include <algorithm>

#include "targets/cpu/vector_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/attention_rows.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace einloom::cpu::HWY_NAMESPACE {
namespace {

// Rows are those of a panel, so whole vectors can be read and written past their end.

HWY_INLINE auto is_visible(const ScoreRow& row, std::int64_t key) {
  return hn::FirstN(floats, std::clamp<std::int64_t>(row.visible - key, 0, lanes));
}

HWY_INLINE Floats sloped(const ScoreRow& row, std::int64_t key) {
  const Floats slope = splat(*row.slope);
  if (row.bias == nullptr)
    return hn::Neg(slope) *
           hn::Abs(hn::Iota(floats, 0) + splat(static_cast<float>(key - row.position)));
  const Floats bias = load_some(row.bias + key, row.visible - key);
  return hn::IfThenElse(bias == splat(-INFINITY), bias, bias * slope);
}

/// `cap_slopes`, unless null, gets the derivative of the cap.
HWY_INLINE Floats scores_at(const ScoreRow& row, std::int64_t key, float* cap_slopes) {
  Floats scores = hn::LoadU(floats, row.scores + key) * splat(row.scale);
  if (row.cap != 0) {
    const Floats bounded = hyperbolic_tangent(scores / splat(row.cap));
    if (cap_slopes != nullptr) {
      const Floats derivative = hn::NegMulAdd(bounded, bounded, splat(1));
      hn::StoreU(hn::IfThenElseZero(is_visible(row, key), derivative), floats, cap_slopes + key);
    }
    scores = bounded * splat(row.cap);
  }
  if (row.slope != nullptr) {
    scores += sloped(row, key);
  } else if (row.bias != nullptr) {
    scores += load_some(row.bias + key, row.visible - key);
  }
  if (key < row.first) {
    const auto is_early = hn::FirstN(floats, std::min(row.first - key, lanes));
    scores = hn::IfThenElse(is_early, splat(-INFINITY), scores);
  }
  return hn::IfThenElse(is_visible(row, key), scores, splat(-INFINITY));
}

HWY_INLINE void clear_hidden(const ScoreRow& row, float* values, std::int64_t from) {
  for (; from < row.width; from += lanes) hn::StoreU(hn::Zero(floats), floats, values + from);
}

float normalize(const ScoreRow& given, float* cap_slopes) {
  const ScoreRow row = given;  // a copy, which the stores cannot seem to change
  Floats largest = splat(row.sink);
  // Whole vectors that are only scaled, or scaled and masked, need none of the tests.
  std::int64_t plain = 0;
  if (row.cap == 0 && row.slope == nullptr && row.first <= 0) {
    auto not_numbers = hn::IsNaN(largest);
    for (; plain + lanes <= row.visible; plain += lanes) {
      Floats scores = hn::LoadU(floats, row.scores + plain) * splat(row.scale);
      if (row.bias != nullptr) scores += hn::LoadU(floats, row.bias + plain);
      hn::StoreU(scores, floats, row.scores + plain);
      largest = hn::Max(largest, scores);
      not_numbers = hn::Or(not_numbers, hn::IsNaN(scores));
    }
    largest = hn::IfThenElse(not_numbers, splat(NAN), largest);
  }
  for (std::int64_t key = plain; key < row.visible; key += lanes) {
    const Floats scores = scores_at(row, key, cap_slopes);
    hn::StoreU(scores, floats, row.scores + key);
    largest = larger(largest, scores);
  }
  if (hn::AllTrue(floats, largest == splat(-INFINITY))) {
    clear_hidden(row, row.scores, 0);
    return 0;
  }
  largest = hn::MaxOfLanes(floats, largest);
  Floats sum = hn::Zero(floats);
  for (std::int64_t key = 0; key < row.visible; key += lanes) {
    const Floats powers = decay(hn::LoadU(floats, row.scores + key) - largest);
    hn::StoreU(powers, floats, row.scores + key);
    sum += powers;
  }
  float total = hn::ReduceSum(floats, sum);
  if (row.sink != -INFINITY) total += std::exp(row.sink - hn::GetLane(largest));
  const Floats factor = splat(1 / total);
  std::int64_t key = 0;
  for (; key < row.visible; key += lanes)
    hn::StoreU(hn::LoadU(floats, row.scores + key) * factor, floats, row.scores + key);
  clear_hidden(row, row.scores, key);
  return hn::GetLane(largest) + std::log(total);
}

// From the row itself and not from the saved logsumexp, which loses digits under a mask of -1e9.
void differentiate(const ScoreRow& row, float* gradient, float* cap_slopes) {
  normalize(row, cap_slopes);
  const auto gradient_at = [&](std::int64_t key) HWY_ATTR {
    return hn::IfThenElseZero(is_visible(row, key), hn::LoadU(floats, gradient + key));
  };
  Floats expected = hn::Zero(floats);
  for (std::int64_t key = 0; key < row.visible; key += lanes) {
    expected = hn::MulAdd(hn::LoadU(floats, row.scores + key), gradient_at(key), expected);
  }
  expected = hn::SumOfLanes(floats, expected);
  std::int64_t key = 0;
  for (; key < row.visible; key += lanes) {
    Floats weights = hn::LoadU(floats, row.scores + key) * splat(row.scale);
    if (row.cap != 0) weights *= hn::LoadU(floats, cap_slopes + key);
    hn::StoreU(weights * (gradient_at(key) - expected), floats, gradient + key);
  }
  clear_hidden(row, gradient, key);
}

}  // namespace
}  // namespace einloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace einloom::cpu {

HWY_EXPORT(normalize);
HWY_EXPORT(differentiate);

float softmax_row(const ScoreRow& row) { return HWY_DYNAMIC_DISPATCH(normalize)(row, nullptr); }

void softmax_row_gradient(const ScoreRow& row, float* gradient, float* scratch) {
  HWY_DYNAMIC_DISPATCH(differentiate)(row, gradient, scratch);
}

}  // namespace einloom::cpu
#endif
