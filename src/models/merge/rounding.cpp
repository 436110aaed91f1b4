#include "models/merge/rounding.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <optional>

#include "base/error.h"
#include "base/parallel.h"
#include "base/random.h"
#include "models/merge/grid.h"

namespace einloom::models {
namespace {

void decode(ggml_type type, std::span<const std::byte> bytes, std::span<float> values) {
  if (type == GGML_TYPE_F32) {
    std::memcpy(values.data(), bytes.data(), bytes.size());
  } else {
    ggml_get_type_traits(type)->to_float(bytes.data(), values.data(), std::ssize(values));
  }
}

void encode_nearest(ggml_type type, std::span<const float> values, std::span<std::byte> bytes) {
  ggml_quantize_chunk(type, values.data(), bytes.data(), 0, 1, std::ssize(values), nullptr);
}

float square(float x) { return x * x; }

/// Spelled in vectors, since the compiler may not reorder a sum.
float dot(const Directions& a, const Directions& b) {
  using Four = float __attribute__((vector_size(16)));
  const auto product = [&](std::size_t at) {
    Four x, y;
    std::memcpy(&x, &a[at], sizeof x);
    std::memcpy(&y, &b[at], sizeof y);
    return x * y;
  };
  Four sums = {};
  for (std::size_t i = 0; i < moment_rank; i += 16)
    sums += (product(i) + product(i + 4)) + (product(i + 8) + product(i + 12));
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/// One row of a weight.
struct Row {
  std::span<const float> update, target;
  std::span<std::byte> bytes;  // the result
  std::uint64_t key;
  float extra;  // the share of the update that is drawn on top of it
};

/// To f16 or bf16, whose neighbours differ by 1 in their bits.
void round_halves(ggml_type type, const Row& row) {
  const auto value_of = [&](std::uint16_t bits) {
    return type == GGML_TYPE_F16 ? ggml_fp16_to_fp32(bits) : ggml_bf16_to_fp32({bits});
  };
  encode_nearest(type, row.target, row.bytes);
  for (std::size_t i = 0; i < row.target.size(); ++i) {
    std::uint16_t bits = 0;
    std::memcpy(&bits, &row.bytes[i * sizeof bits], sizeof bits);
    const float nearest = value_of(bits), error = row.target[i] - nearest;
    if (error == 0) continue;
    bits += std::abs(row.target[i]) > std::abs(nearest) ? 1 : -1;
    const float step = value_of(bits) - nearest;
    if (std::abs(row.update[i]) < std::abs(step) && random_uniform(row.key, i) < error / step)
      std::memcpy(&row.bytes[i * sizeof bits], &bits, sizeof bits);
  }
}

/// What a change of 1 in a weight costs.
struct ChannelCosts {
  std::vector<float> in_directions, elsewhere;

  explicit ChannelCosts(const InputMoments& inputs) : elsewhere(inputs.rest) {
    for (const Directions& u : inputs.u) in_directions.push_back(dot(u, u));
    // Other text will use the channels that this text left idle.
    const float total = std::accumulate(in_directions.begin(), in_directions.end(), 0.0F) +
                        std::accumulate(elsewhere.begin(), elsewhere.end(), 0.0F);
    for (float& cost : elsewhere) cost += 0.1F * total / static_cast<float>(elsewhere.size());
  }
};

/// Rounds rows whose bytes already hold blocks near their target.
class GridRounder {
 public:
  GridRounder(const Rounding& rounding, const ChannelCosts& costs, std::size_t width)
      : type_(rounding.type),
        grid_(*Grid::of(type_)),
        levels_(grid_.levels()),
        last_(static_cast<int>(levels_.size()) - 1),
        block_(ggml_blck_size(type_)),
        inputs_(rounding.inputs),
        costs_(costs),
        values_(width),
        ranges_(width),
        drawn_(width),
        indices_(width) {}

  void round(const Row& row) {
    read(row, 0, values_.size());
    for (std::size_t start = 0; start < values_.size(); start += block_)
      rescale_if_full(row, start);
    first_indices_ = indices_;
    draw(row);
    if (!inputs_.u.empty()) cancel_error(row);
    for (std::size_t i = 0; i < indices_.size(); ++i) {
      if (indices_[i] != first_indices_[i]) grid_.set_index(row.bytes, i, indices_[i]);
    }
  }

 private:
  std::span<std::byte> bytes_of(const Row& row, std::size_t start, std::size_t count) const {
    return row.bytes.subspan(ggml_row_size(type_, start), ggml_row_size(type_, count));
  }

  void read(const Row& row, std::size_t start, std::size_t count) {
    const std::span<const std::byte> bytes = bytes_of(row, start, count);
    decode(type_, bytes, std::span(values_).subspan(start, count));
    grid_.read(bytes, std::span(ranges_).subspan(start, count),
               std::span(indices_).subspan(start, count));
  }

  float mean_step(std::size_t i) const { return ranges_[i] / static_cast<float>(last_); }
  float change_to(std::size_t i, int index) const {
    return ranges_[i] * (levels_[index] - levels_[indices_[i]]);
  }
  void move(std::size_t i, int index) {
    values_[i] += change_to(i, index);
    indices_[i] = index;
  }

  /// By how much the target lies beyond the ends of the grid.
  float excess(const Row& row, std::size_t i) const {
    const float wanted = row.target[i] - values_[i], a = change_to(i, 0), b = change_to(i, last_);
    return wanted - std::min(std::max(wanted, std::min(a, b)), std::max(a, b));
  }

  /// New scales round every weight of the block anew, so they pay only for a large update.
  void rescale_if_full(const Row& row, std::size_t start) {
    float clipped = 0, noise = 0;
    for (std::size_t i = start; i < start + block_; ++i) {
      clipped += square(excess(row, i));
      noise += square(mean_step(i)) / 12;
    }
    if (clipped <= noise) return;
    encode_nearest(type_, row.target.subspan(start, block_), bytes_of(row, start, block_));
    read(row, start, block_);
  }

  void draw(const Row& row) {
    for (std::size_t start = 0; start < values_.size(); start += block_) {
      float energy = 0;
      for (const float change : row.update.subspan(start, block_)) energy += square(change);
      for (std::size_t i = start; i < start + block_; ++i) {
        if (ranges_[i] == 0) continue;
        const float wanted = row.target[i] + row.extra * row.update[i] - values_[i];
        const float level = levels_[indices_[i]] + wanted / ranges_[i];
        int below = std::min<int>(indices_[i], last_ - 1);
        while (below > 0 && levels_[below] > level) --below;
        while (below < last_ - 1 && levels_[below + 1] <= level) ++below;
        // An update that spans whole steps is kept by the nearest level, with half the noise.
        const bool is_large = energy > static_cast<float>(block_) * square(mean_step(i) / 2);
        const float threshold = is_large ? 0.5F : random_uniform(row.key, i);
        const bool up = level - levels_[below] > threshold * (levels_[below + 1] - levels_[below]);
        move(i, below + (up ? 1 : 0));
      }
    }
  }

  struct Nudge {
    float gain = 0;
    int index = 0;
  };

  /// The better of a weight's two neighbouring levels.
  Nudge best_nudge(std::size_t i, const Directions& error) const {
    const float slope = dot(inputs_.u[i], error) + costs_.elsewhere[i] * (values_[i] - drawn_[i]);
    const int index = std::clamp(indices_[i] + (slope * ranges_[i] < 0 ? 1 : -1), 0, last_);
    const float change = change_to(i, index);
    const float curvature = costs_.in_directions[i] + costs_.elsewhere[i];
    return {-change * (2 * slope + change * curvature), index};
  }

  /// Greedy descent on the error in the inputs' main directions. In all others it counts only the
  /// distance from what was drawn: descent on the error there would lead back to the base.
  void cancel_error(const Row& row) {
    constexpr int passes = 3;
    const std::size_t steps_in_pass = std::max<std::size_t>(32, values_.size() / 32);
    drawn_ = values_;
    Directions error = {};
    for (std::size_t i = 0; i < values_.size(); ++i)
      add_scaled(error, values_[i] - row.target[i], inputs_.u[i]);

    std::vector<std::pair<float, std::size_t>> candidates;
    for (int pass = 0; pass < passes; ++pass) {
      candidates.clear();
      for (std::size_t i = 0; i < values_.size(); ++i) {
        if (const float gain = best_nudge(i, error).gain; gain > 0)
          candidates.emplace_back(gain, i);
      }
      if (candidates.empty()) return;
      const std::size_t count = std::min(candidates.size(), steps_in_pass);
      std::ranges::partial_sort(candidates, candidates.begin() + count, std::greater());
      for (const auto& [first_gain, i] : std::span(candidates).first(count)) {
        const Nudge step = best_nudge(i, error);
        if (step.gain < first_gain / 2) continue;  // an earlier step has done its work
        add_scaled(error, change_to(i, step.index), inputs_.u[i]);
        move(i, step.index);
      }
    }
  }

  const ggml_type type_;
  const Grid& grid_;
  const std::span<const float> levels_;
  const int last_;
  const std::size_t block_;
  const InputMoments& inputs_;
  const ChannelCosts& costs_;
  std::vector<float> values_, ranges_, drawn_;
  std::vector<std::uint8_t> indices_, first_indices_;
};

void update_of_row(const AdaptedWeight& weight, double scale, std::int64_t row,
                   std::span<float> update) {
  const std::int64_t rank = weight.rank(), expert = row / weight.b.shape().end()[-2];
  const std::span a = weight.a.data<float>().subspan(expert * rank * update.size());
  const std::span b = weight.b.data<float>().subspan(row * rank);
  std::ranges::fill(update, 0.0F);
  for (std::int64_t r = 0; r < rank; ++r) {
    const auto factor = static_cast<float>(scale * b[r]);
    const float* term = &a[r * update.size()];
    for (std::size_t i = 0; i < update.size(); ++i) update[i] += factor * term[i];
  }
}

void require_in_range(std::span<const float> values, const std::string& name, ggml_type type) {
  constexpr float most = 1e15F;  // the sum of their squares is finite
  if (std::ranges::all_of(values, [](float x) { return std::abs(x) < most; })) return;
  fail("{:.80?} would hold NaN, or values too large for {}", name, ggml_type_name(type));
}

class TensorMerger {
 public:
  TensorMerger(const GgufTensor& base, const AdaptedWeight& update, double scale,
               const Rounding& rounding)
      : base_(base),
        update_(update),
        scale_(scale),
        rounding_(rounding),
        costs_(rounding.inputs),
        row_bytes_(ggml_row_size(rounding.type, update.inputs())),
        bytes_(update.outputs() * row_bytes_) {}

  /// Merges every `stride`th row.
  Survival merge_rows(std::int64_t stride, std::uint64_t key, float extra) {
    constexpr std::int64_t rows_in_band = 16;
    const std::int64_t rows = divide_up(update_.outputs(), stride);
    std::vector<Survival> bands(divide_up(rows, rows_in_band));
    for_each_in_parallel(bands.size(), [&](std::size_t band) {
      std::optional<GridRounder> rounder;
      if (ggml_is_quantized(rounding_.type)) rounder.emplace(rounding_, costs_, update_.inputs());
      const std::int64_t first = static_cast<std::int64_t>(band) * rows_in_band;
      for (std::int64_t row = first; row < std::min(first + rows_in_band, rows); ++row)
        bands[band] += merge_row(row * stride, rounder, random_bits(key, row), extra);
    });
    Survival survival;
    for (const Survival& band : bands) survival += band;
    return survival;
  }

  std::vector<std::byte> take_bytes() { return std::move(bytes_); }

 private:
  Survival merge_row(std::int64_t index, std::optional<GridRounder>& rounder, std::uint64_t key,
                     float extra) {
    const ggml_type type = rounding_.type;
    const std::int64_t width = update_.inputs();
    const std::size_t base_bytes = ggml_row_size(base_.type, width);
    const std::span original = base_.bytes.subspan(index * base_bytes, base_bytes);
    std::vector<float> before(width), change(width), target(width), after(width);
    decode(base_.type, original, before);
    update_of_row(update_, scale_, index, change);
    std::ranges::transform(before, change, target.begin(), std::plus());
    require_in_range(target, base_.name, type);

    const std::span bytes = std::span(bytes_).subspan(index * row_bytes_, row_bytes_);
    const Row row{change, target, bytes, key, extra};
    if (type == GGML_TYPE_F16 || type == GGML_TYPE_BF16) {
      round_halves(type, row);
    } else if (rounder && type == base_.type) {
      std::ranges::copy(original, bytes.begin());
    } else {
      encode_nearest(type, target, bytes);
    }
    if (rounder) rounder->round(row);

    decode(type, bytes, after);
    require_in_range(after, base_.name, type);
    Survival survival;
    for (std::int64_t i = 0; i < width; ++i)
      survival += {(after[i] - before[i]) * change[i], square(change[i])};
    return survival;
  }

  const GgufTensor& base_;
  const AdaptedWeight& update_;
  const double scale_;
  const Rounding& rounding_;
  const ChannelCosts costs_;
  const std::size_t row_bytes_;
  std::vector<std::byte> bytes_;
};

}  // namespace

bool can_round_to(ggml_type type) {
  return type == GGML_TYPE_F32 || type == GGML_TYPE_F16 || type == GGML_TYPE_BF16 ||
         Grid::of(type) != nullptr;
}

MergedTensor merge_tensor(const GgufTensor& base, const AdaptedWeight& update, double scale,
                          const Rounding& rounding) {
  if (base.type != GGML_TYPE_F32 && ggml_get_type_traits(base.type)->to_float == nullptr)
    fail("{:.80?} has the type {}, which cannot be adapted", base.name, ggml_type_name(base.type));
  TensorMerger merger(base, update, scale, rounding);
  // The weights at an end of the grid cannot follow the update, and cancelling errors takes back a
  // part of it. A trial on some rows says how much more to draw, to make up for both.
  constexpr std::int64_t trial_rows = 128;
  const double share =
      merger
          .merge_rows(divide_up(update.outputs(), trial_rows), named_key(rounding.key, "trial"), 0)
          .share();
  const auto extra = static_cast<float>(1 / std::clamp(share, 0.5, 1.0) - 1);
  const Survival survival = merger.merge_rows(1, rounding.key, extra);
  return {merger.take_bytes(), survival};
}

}  // namespace einloom::models
