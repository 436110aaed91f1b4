#include "inspect/referee/referee.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "inspect/referee/estimate.h"
#include "inspect/referee/vectors.h"

namespace einloom::inspect {
namespace {

constexpr std::int64_t most_elements = 1 << 27;
/// As an allowance: any value passes.
constexpr double anything = NAN;

bool is_nan(double x) { return std::isnan(x); }
bool is_finite(double x) { return std::isfinite(x); }

/// A block is stored as whole multiples of its largest magnitude over its steps, which is itself an
/// f16.
void add_quantizing_variances(Estimate& source, const Precision& precision) {
  const std::int64_t block = precision.quantized_block;
  for (std::size_t start = 0; start < source.values.size(); start += block) {
    const std::size_t count = std::min<std::size_t>(block, source.values.size() - start);
    const double step =
        largest_finite(std::span(source.values).subspan(start, count)) / precision.quantized_steps;
    const double variance = step * step / 12 + (step > 0 ? 0x1p-36 : 0);
    for (std::size_t i = start; i < start + count; ++i) source.variances[i] += variance;
  }
}

Estimate read_source(const Operation& part, int index, const Precision& precision) {
  if (ignores_values(part.op(), index)) return {};
  const View& view = part.sources[index];
  Estimate source{.values = view.decode()};
  const bool rounded =
      precision.sources.relative > 0 || index == precision.quantized_source || view.is_uncertain();
  if (precision.exact || !rounded || view.lifted_type().dtype != DType::f32) return source;
  source.variances = tabulate(source.values.size(),
                              [x = source.values.data(), rounding = precision.sources](auto i) {
                                return is_finite(x[i]) ? rounding.variance(x[i]) : 0;
                              });
  if (view.is_uncertain()) {
    std::ranges::transform(
        source.variances, view.deviations(), source.variances.begin(),
        [](double own, double inherited) { return own + inherited * inherited; });
  }
  if (index == precision.quantized_source) add_quantizing_variances(source, precision);
  return source;
}

/// With `n_kv_max`, attention promises that no query sees more keys, and kernels may rely on that.
void require_sparse_mask(const Operation& part) {
  const std::int64_t most = part.parameter("n_kv_max");
  if (most == 0 || !part.has(3)) return;
  const Values mask = part.sources[3].decode();
  const std::int64_t keys = part.sources[3].size(0);
  for (auto row = mask.begin(); row != mask.end(); row += keys) {
    if (std::count_if(row, row + keys, is_finite) > most)
      throw Unfit("its mask shows a query more keys than n_kv_max, so its result is unspecified");
  }
}

/// One result, with what is expected of each element and how far from that it may be.
class Judgement {
 public:
  Judgement(const Operation& part, const Precision& precision)
      : part_(part), precision_(precision), actual_(part.result.decode()) {}

  Comparison run(const ir::Graph& graph, Expectation* expectation) && {
    Estimate result = estimate(graph, read_sources(), precision_);
    expected_ = std::move(result.values);
    allowed_.resize(expected_.size());
    const bool is_float = part_.result.lifted_type().dtype == DType::f32;
    if (sorts(part_.op())) {
      allow_ties();
    } else if (is_coded(part_.result.type())) {
      allow_quantizing(result.variances);
    } else if (is_float) {
      precision_.exact ? allow_conversion() : allow_rounding(result.variances);
    }
    for (std::size_t i = 0; precision_.may_skip && i < actual_.size(); ++i) {
      if (is_float ? is_poison(actual_[i]) : actual_[i] == -1) allowed_[i] = anything;
    }
    const lift::Stretch optional = optional_elements(part_);
    for (std::int64_t i = optional.start; i < optional.end; ++i) {
      actual_[i] = expected_[i];
      allowed_[i] = anything;
    }
    Comparison comparison = compare(part_.result, actual_, expected_, allowed_);
    comparison.reads_nan = reads_nan_;
    if (expectation == nullptr) return comparison;
    for (double& variance : result.variances) variance = std::sqrt(variance);
    *expectation = {std::move(expected_), std::move(allowed_), std::move(result.variances)};
    return comparison;
  }

 private:
  std::vector<Estimate> read_sources() {
    std::vector<Estimate> sources;
    for (int index = 0; index < std::ssize(part_.sources); ++index) {
      if (!part_.has(index)) continue;
      const Values& values = sources.emplace_back(read_source(part_, index, precision_)).values;
      if (all_finite(values)) continue;
      reads_nan_ = reads_nan_ || std::ranges::any_of(values, is_nan);
      reads_non_finite_ = true;
    }
    return sources;
  }

  // Which NaN or infinity comes out of an undefined step is up to the kernel.
  void allow_rounding(const Values& variances) {
    const DType stored = storable_type(part_.result.type()).value_or(DType::f32);
    if (!variances.empty()) allowed_ = variances;
    assign_each(allowed_, [own = allowed_.data(), values = expected_.data(),
                           result = precision_.result](auto i) {
      return deviations_allowed * std::sqrt(own[i] + result.variance(values[i]));
    });
    if (all_finite(expected_) && all_finite(actual_)) return;
    for (std::size_t i = 0; i < expected_.size(); ++i) {
      const double value = expected_[i];
      if (!is_finite(value)) {
        allowed_[i] = is_nan(value) || (reads_non_finite_ && !is_finite(actual_[i])) ? anything : 0;
        continue;
      }
      if (std::isinf(actual_[i]) &&
          convert(value + std::copysign(allowed_[i], value), stored) == actual_[i]) {
        allowed_[i] = anything;  // the true value overflows too
      }
      // Metal's pooling starts from -infinity, where the others' starts from the lowest float.
      if (value == std::numeric_limits<float>::lowest() && actual_[i] == -INFINITY)
        allowed_[i] = anything;
    }
    if (reads_non_finite_ && part_.sources[0].sizes() == part_.result.sizes()) allow_inherited();
  }

  // An activation of -infinity has a limit, but its formula gives NaN.
  void allow_inherited() {
    if (part_.op() == "SOFT_MAX" || ignores_values(part_.op(), 0)) return;
    const Values inputs = part_.sources[0].decode();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!is_finite(inputs[i]) && is_nan(actual_[i])) allowed_[i] = anything;
    }
  }

  // GPUs may narrow toward zero, and flush the smallest values.
  void allow_conversion() {
    if (part_.result.type() == GGML_TYPE_F64) return;
    const DType stored = storable_type(part_.result.type()).value_or(DType::f32);
    const double last_place = stored == DType::f16 ? 0x1p-10 : stored == DType::bf16 ? 0x1p-7 : 0;
    const double smallest = stored == DType::f16 ? 0x1p-14 : 0x1p-126;
    for (std::size_t i = 0; i < expected_.size(); ++i) {
      const double exact = std::exchange(expected_[i], convert(expected_[i], stored));
      if (precision_.on_host || expected_[i] == actual_[i]) continue;
      const double lost = std::abs(exact) - std::abs(actual_[i]);
      const bool truncated =
          exact * actual_[i] > 0 && lost > 0 &&
          lost < last_place * std::exp2(std::logb(std::max(std::abs(exact), smallest)));
      if (truncated || (actual_[i] == 0 && std::abs(exact) < smallest)) allowed_[i] = anything;
    }
  }

  /// What ggml's own quantizer makes of the expected values.
  Values requantized() const {
    const ggml_type type = part_.result.type();
    const ggml_type_traits& traits = traits_of(type);
    if (traits.from_float_ref == nullptr) {
      throw Unfit(fmt::format("ggml cannot quantize to {} in a graph", traits.type_name));
    }
    std::vector<float> values(expected_.size());
    std::ranges::transform(expected_, values.begin(),
                           [](double x) { return std::abs(x) < 1e30 ? x : 0; });
    Bytes blocks(values.size() / traits.blck_size * traits.type_size);
    if (!is_borrowed(type)) ggml_quantize_init(type);
    traits.from_float_ref(values.data(), blocks.data(), std::ssize(values));
    traits.to_float(blocks.data(), values.data(), std::ssize(values));
    return {values.begin(), values.end()};
  }

  // On the CPU an element may only fall to the other side of a tie. Other quantizers choose their
  // own scales, and have to be about as good in each block.
  void allow_quantizing(const Values& variances) {
    if (precision_.exact && part_.sources[0].type() == part_.result.type()) return;
    const std::size_t block = traits_of(part_.result.type()).blck_size;
    Values losses = requantized();
    std::ranges::transform(losses, expected_, losses.begin(), std::minus());
    for (std::size_t start = 0; start < losses.size(); start += block) {
      const std::span<const double> values = std::span(expected_).subspan(start, block);
      const double slack = all_finite(values) ? largest_finite(values) / 1024 : anything;
      const double widest = 2 * largest_finite(std::span(losses).subspan(start, block));
      for (std::size_t i = start; i < start + block; ++i) {
        allowed_[i] =
            slack + (precision_.on_host && precision_.exact ? std::abs(losses[i]) : widest);
        if (precision_.inherits && !variances.empty())
          allowed_[i] += deviations_allowed * std::sqrt(variances[i]);
      }
    }
  }

  // Indices are right if they are distinct and pick the right keys. TOP_K's come in any order.
  void allow_ties() {
    const Values keys = part_.sources[0].decode();
    const Values deviations =
        precision_.inherits ? part_.sources[0].deviations() : Values(keys.size());
    const std::size_t length = part_.sources[0].size(0);
    const std::size_t count = part_.op() == "ARGMAX" ? 1 : part_.result.size(0);
    for (std::size_t row = 0; row * count < actual_.size(); ++row) {
      const std::span<const double> own = std::span(keys).subspan(row * length, length);
      const bool unordered = std::ranges::any_of(own, is_nan);
      const double least = own[static_cast<std::size_t>(expected_[(row + 1) * count - 1])];
      const double slack = 2 * deviations_allowed *
                           largest_finite(std::span(deviations).subspan(row * length, length));
      std::vector<bool> taken(length);
      for (std::size_t i = row * count; i < (row + 1) * count; ++i) {
        const bool inside = actual_[i] >= 0 && actual_[i] < static_cast<double>(length);
        const std::size_t pick = inside ? static_cast<std::size_t>(actual_[i]) : 0;
        const double due = own[static_cast<std::size_t>(expected_[i])];
        const bool fits = part_.op() == "TOP_K"
                              ? own[pick] >= least - slack
                              : own[pick] >= due - slack && own[pick] <= due + slack;
        if (unordered || (inside && !taken[pick] && fits)) {
          expected_[i] = actual_[i];
        } else if (expected_[i] == actual_[i]) {
          expected_[i] = NAN;  // it was picked before
        }
        if (inside) taken[pick] = true;
      }
      if (part_.op() == "TOP_K" && !unordered)
        require_larger_keys(own, least + slack, taken, row * count);
    }
  }

  /// Among equal keys any may be taken, but not in place of a larger one.
  void require_larger_keys(std::span<const double> keys, double least,
                           const std::vector<bool>& taken, std::size_t first) {
    for (std::size_t key = 0; key < keys.size(); ++key) {
      if (keys[key] > least && !taken[key]) expected_[first] = static_cast<double>(key);
    }
  }

  const Operation& part_;
  const Precision& precision_;
  Values actual_, expected_, allowed_;
  bool reads_nan_ = false, reads_non_finite_ = false;
};

}  // namespace

Comparison judge(const Operation& part, const Precision& precision, Expectation* expectation) {
  const ir::Graph graph = lifted_graph(part);
  for (const ir::Node& node : graph.nodes) {
    if (node.type().elements() > most_elements) {
      throw Unfit(
          fmt::format("the reference would need a step of more than {} elements", most_elements));
    }
  }
  require_sparse_mask(part);
  return Judgement(part, precision).run(graph, expectation);
}

void apply_cap(Comparison& whole, const Precision& precision) {
  Miss miss = whole.worst_excused;
  miss.allowed = largest_excused_share * whole.largest_expected;
  if (precision.capped && whole.elements >= fewest_capped_elements && miss.error > miss.allowed) {
    whole.add_wrong(miss);
  }
}

double largest_finite(std::span<const double> values) {
  double largest = 0;
  for (const double value : values)
    largest = std::max(largest, is_finite(value) ? std::abs(value) : 0);
  return largest;
}

}  // namespace einloom::inspect
