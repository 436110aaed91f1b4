// Rotary embeddings in all of ggml's modes, timestep embeddings, relative positions and ranges.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "lift/rule.h"

namespace einloom::lift {
namespace {

/// The values of GGML_ROPE_TYPE_*.
enum Mode { normal = 0, neox = 2, multiple = 8, vision = 24, interleaved_multiple = 40 };

/// ROPE of `x[b t h d]`. The modes with several positions for each token divide the pairs of
/// channels into four sections, each of which follows one of the positions.
class Rotation {
 public:
  explicit Rotation(const Operands& x)
      : x_(x),
        mode_(x.integer(2)),
        dimensions_(x.integer(1)),
        offset_(x.integer(15)),
        base_(x.real(5)) {
    const std::int64_t channels = x[0].shape()[3];
    x.require(mode_ == normal || mode_ == neox || mode_ == multiple || mode_ == vision ||
                  mode_ == interleaved_multiple,
              "a known mode");
    pairs_ = mode_ == vision ? dimensions_ : dimensions_ / 2;
    x.require(
        dimensions_ > 0 && dimensions_ % 2 == 0 && offset_ >= 0 && offset_ + 2 * pairs_ <= channels,
        "an even count of rotated channels, within a head");
  }

  /// `direction` is -1 for the backward op.
  Tensor apply(double direction) const {
    const Shape& shape = x_[0].shape();
    const std::int64_t rest = shape[3] - offset_ - 2 * pairs_;
    const std::vector<Tensor> parts = split(x_[0], {offset_, 2 * pairs_, rest}, 3);
    const bool neighbours = mode_ == normal;
    const int side = neighbours ? 4 : 3;
    const auto paired = [&](std::int64_t sides) {
      return neighbours ? Shape{pairs_, sides} : Shape{sides, pairs_};
    };
    const std::vector<Tensor> halves =
        split(reshape(parts[1], {shape[0], shape[1], shape[2], paired(2)[0], paired(2)[1]}), {1, 1},
              side);
    Tensor angle = reshape(angles(), {shape[1], 1, paired(1)[0], paired(1)[1]});
    Tensor cosine = cos(angle) * magnitude();
    Tensor sine = sin(angle) * (magnitude() * direction);
    Tensor turned =
        cat({halves[0] * cosine - halves[1] * sine, halves[0] * sine + halves[1] * cosine}, side);
    turned = reshape(turned, parts[1].shape());
    if (offset_ > 0) turned = cat({parts[0], turned}, 3);
    return rest == 0 ? turned : cat({turned, parts[2]}, 3);
  }

 private:
  struct Place {
    int section = 0;
    std::int64_t step = 0;  // the exponent of the frequency
  };

  Place place_of(std::int64_t pair) const {
    if ((mode_ & multiple) == 0) return {0, pair};
    std::int64_t ends[4] = {};
    for (int i = 0; i < 4; ++i) {
      x_.require(x_.integer(11 + i) >= 0, "sections that are not negative");
      ends[i] = (i > 0 ? ends[i - 1] : 0) + x_.integer(11 + i);
    }
    x_.require(ends[3] > 0, "at least one section");
    const std::int64_t sector = pair % ends[3];
    if (mode_ == interleaved_multiple) {
      const int turn = static_cast<int>(sector % 3);
      return {sector < 3 * x_.integer(11 + turn) ? turn : 3, pair};
    }
    const int section = static_cast<int>(std::ranges::upper_bound(ends, sector) - ends);
    return {section, mode_ == vision ? sector - (section > 0 ? ends[section - 1] : 0) : pair};
  }

  /// The pair at which the original context holds `turns` full turns.
  double pair_turning(double turns) const {
    const double context = static_cast<double>(x_.integer(4));
    return static_cast<double>(dimensions_) * std::log(context / (turns * 2 * std::numbers::pi)) /
           (2 * std::log(base_));
  }

  /// YaRN's factor on each pair's frequency: from 1 for fast pairs to `freq_scale` for slow ones.
  Tensor stretch() const {
    const double scale = x_.real(6);
    if (x_.real(7) == 0) return x_.filled(scale, {pairs_});
    const bool truncates = x_.integer(3) == 0;
    const double fast = pair_turning(x_.real(9));
    const double slow = pair_turning(x_.real(10));
    const double low = std::max(0.0, truncates ? std::floor(fast) : fast);
    const double high =
        std::min(static_cast<double>(dimensions_ - 1), truncates ? std::ceil(slow) : slow);
    Tensor ramp = (x_.counting(pairs_, 0, 1) - low) / std::max(0.001, high - low);
    Tensor kept = (1 - clamp(ramp, 0, 1)) * x_.real(7);
    return scale * (1 - kept) + kept;
  }

  double magnitude() const {
    return x_.real(8) * (x_.real(7) == 0 ? 1 : 1 + 0.1 * std::log(1 / x_.real(6)));
  }

  /// `[t pairs]`.
  Tensor angles() const {
    std::vector<double> sections;
    std::vector<double> steps;
    for (std::int64_t pair = 0; pair < pairs_; ++pair) {
      const Place place = place_of(pair);
      sections.push_back(place.section);
      steps.push_back(static_cast<double>(place.step));
    }
    Tensor exponents =
        x_.constant(DType::i32, {pairs_}, steps) * (-2 / static_cast<double>(dimensions_));
    Tensor frequencies = pow(base_, exponents) * stretch();
    if (x_.has(2)) {
      x_.require(type_of(x_[2]).elements() >= pairs_, "a frequency factor for each pair");
      frequencies = frequencies / slice(reshape(x_[2], {-1}), 0, {0, pairs_});
    }
    Tensor positions = reshape(x_.indices(1), {(mode_ & multiple) != 0 ? 4 : 1, x_[0].shape()[1]});
    return transposed(take(positions, x_.constant(DType::i32, {pairs_}, sections), 0, unchecked)) *
           frequencies;
  }

  const Operands& x_;
  std::int64_t mode_, dimensions_, offset_, pairs_ = 0;
  double base_;
};

// The result's own width decides the padding: older versions of ggml round an odd one up.
Tensor timestep_embedding(const Operands& x) {
  const std::int64_t half = x.integer(0) / 2;
  const std::int64_t spare = x.shape()[3] - 2 * half;
  x.require(x.integer(0) > 0 && spare >= x.integer(0) % 2 && spare <= 2,
            "a result as wide as it says");
  if (half == 0) return x.filled(0, {1, 1, x[0].shape()[3], spare});
  const double decay = -std::log(static_cast<double>(x.integer(1))) / static_cast<double>(half);
  Tensor angles = reshape(x[0], {1, 1, x[0].shape()[3], 1}) * exp(x.counting(half) * decay);
  return pad(cat({cos(angles), sin(angles)}, 3), {{0, spare}});
}

// Row (q, k) of the result is that of the distance from key k to query q.
Tensor relative_positions(const Operands& x) {
  const std::int64_t count = x.shape()[2];
  x.require(x[0].shape() == Shape{1, 1, 2 * count - 1, x.shape()[3]}, "a row for each distance");
  Tensor distances = x.counting(count, 1, 3) - x.counting(count, 2, 3) + (count - 1);
  return take(reshape(x[0], {2 * count - 1, x.shape()[3]}), distances, 0, unchecked);
}

// Each query's scores are a square of keys, with one term for its columns and one for its rows.
Tensor with_relative_positions(const Operands& x) {
  const Shape& terms = x[1].shape();
  const std::int64_t queries = terms[0] * terms[1] * terms[2];
  x.require(x[2].shape() == terms && x.like_result(0).shape()[3] == terms[3] * terms[3],
            "a term for each row and each column of keys");
  Tensor scores = reshape(x[0], {queries, terms[3], terms[3]});
  return reshape(
      scores + reshape(x[1], {queries, 1, terms[3]}) + reshape(x[2], {queries, terms[3], 1}),
      x.shape());
}

constexpr Rule position_table[] = {
    {"ROPE", [](const Operands& x) { return Rotation(x).apply(1); }},
    {"ROPE_BACK", [](const Operands& x) { return Rotation(x).apply(-1); }},
    {"TIMESTEP_EMBEDDING", timestep_embedding},
    {"GET_REL_POS", relative_positions},
    {"ADD_REL_POS", with_relative_positions},
    {"ARANGE", [](const Operands& x) { return x.counting(x.shape()[3]) * x.real(2) + x.real(0); }},
};

}  // namespace

// ggml.h says that the vision mode ignores the last two sections, and the GPUs start again with
// the first. The CPU goes on into the third, and fails to start again if the first is empty.
std::string_view why_unspecified(const Node& node) {
  if ((node.op != "ROPE" && node.op != "ROPE_BACK") || node.parameters[2] != vision) return "";
  const std::span sections = std::span(node.parameters).subspan(11, 4);
  const bool covers_pairs = std::int64_t{sections[0]} + sections[1] >= node.parameters[1];
  const bool repeats_alike = sections[0] > 0 && sections[2] == 0 && sections[3] == 0;
  if (covers_pairs || repeats_alike) return "";
  return "ggml leaves vision ROPE unspecified where its first two sections are shorter than "
         "n_dims, and its back ends differ";
}

std::span<const Rule> position_rules() { return position_table; }

}  // namespace einloom::lift
