#include "inspect/headroom/peaks.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "inspect/referee/bands.h"

namespace einloom::inspect::headroom {
namespace {

using Floats = std::vector<float>;

/// How many rows are multiplied side by side. Each keeps its own order of additions.
constexpr std::int64_t lanes = 16;
using Lanes = std::array<float, lanes>;

Floats finite_floats(const View& view) {
  const Values values = view.decode();
  Floats floats(values.size());
  std::ranges::transform(values, floats.begin(), [](double x) { return std::isfinite(x) ? x : 0; });
  return floats;
}

View matrix_at(const View& view, std::int64_t i2, std::int64_t i3) {
  return view.slice(2, i2).slice(3, i3);
}

/// The matrix of `shared` that is broadcast to matrix (i2, i3) of `full`.
View matrix_for(const View& shared, const View& full, std::int64_t i2, std::int64_t i3) {
  return matrix_at(shared, i2 / (full.size(2) / shared.size(2)),
                   i3 / (full.size(3) / shared.size(3)));
}

/// Up to `lanes` rows of a matrix, transposed.
class Tile {
 public:
  Tile(const View& matrix, std::int64_t first_row) : columns_(matrix.size(0)) {
    const Floats rows = finite_floats(matrix.slice(1, first_row, lanes));
    const std::size_t length = columns_.size();
    for (std::size_t lane = 0; lane * length < rows.size(); ++lane)
      for (std::size_t k = 0; k < length; ++k) columns_[k][lane] = rows[lane * length + k];
  }

  /// The dot product of each row with `vector`. Raises `peak` to what their sums reach.
  Lanes multiply(const float* vector, Peak& peak) const {
    Lanes sum{}, reached{}, total{};
    for (const Lanes& column : columns_) {
      const float factor = *vector++;
#pragma GCC unroll 1  // unrolled first, it would not be vectorized
      for (std::int64_t lane = 0; lane < lanes; ++lane) {
        const float term = column[lane] * factor;
        sum[lane] += term;
        total[lane] += std::abs(term);
        reached[lane] = std::max(reached[lane], std::abs(sum[lane]));
      }
    }
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      peak.in_order = std::max<double>(peak.in_order, reached[lane]);
      // The worst order adds all terms of one sign first.
      peak.bound = std::max(peak.bound, (double{total[lane]} + std::abs(sum[lane])) / 2);
    }
    return sum;
  }

 private:
  std::vector<Lanes> columns_;
};

void multiply(const View& matrix, const Floats& vectors, Peak& peak) {
  for (std::int64_t row = 0; row < matrix.size(1) && !vectors.empty(); row += lanes) {
    const Tile tile(matrix, row);
    for (std::size_t at = 0; at < vectors.size(); at += matrix.size(0))
      tile.multiply(&vectors[at], peak);
  }
}

Peak expert_peak(const View& experts, const View& inputs, const View& choices) {
  const Values chosen = choices.decode();
  Peak peak;
  for (std::int64_t expert = 0; expert < experts.size(2); ++expert) {
    Floats vectors;
    for (std::int64_t at = 0; at < std::ssize(chosen); ++at) {
      if (chosen[at] != static_cast<double>(expert)) continue;
      const Index place = choices.place(at);
      const Floats input =
          finite_floats(inputs.slice(1, place[0] % inputs.size(1)).slice(2, place[1]));
      vectors.insert(vectors.end(), input.begin(), input.end());
    }
    multiply(experts.slice(2, expert), vectors, peak);
  }
  return peak;
}

/// Adds up weighted values as attention kernels do: against the largest score so far.
void weigh_values(std::span<const float> scores, const Floats& values, Peak& peak) {
  const std::size_t width = values.size() / scores.size();
  Floats sum(width), reached(width), total(width);
  float best = -INFINITY;
  for (std::size_t key = 0; key < scores.size(); ++key) {
    if (!std::isfinite(scores[key])) continue;
    const float shrink = scores[key] > best ? std::exp(best - scores[key]) : 1;
    best = std::max(best, scores[key]);
    const float weight = std::exp(scores[key] - best);
    const float* value = &values[key * width];
    for (std::size_t i = 0; i < width; ++i) {
      sum[i] = sum[i] * shrink + weight * value[i];
      total[i] += std::abs(value[i]);  // in another order, any key may have the weight 1
      reached[i] = std::max(reached[i], std::abs(sum[i]));
    }
  }
  peak.in_order = std::max<double>(peak.in_order, std::ranges::max(reached));
  peak.bound = std::max<double>(peak.bound, std::ranges::max(total));
}

/// What ALiBi multiplies a head's mask with.
float mask_slope(float max_bias, std::int64_t head, std::int64_t heads) {
  const auto whole = static_cast<float>(std::bit_floor(static_cast<std::uint64_t>(heads)));
  const auto place = static_cast<float>(head);
  return std::exp2(-max_bias / whole * (place < whole ? place + 1 : place - whole + 0.5F));
}

void attend(const Operation& operation, std::int64_t head, std::int64_t batch,
            AttentionPeaks& peaks) {
  const auto real = [&](int word) {
    return std::bit_cast<float>(operation.record->op_params[word]);
  };
  const View& q = operation.sources[0];
  const View keys = matrix_for(operation.sources[1], q, head, batch);
  const Floats values = finite_floats(matrix_for(operation.sources[2], q, head, batch));
  const float slope = mask_slope(real(1), head, q.size(2)), cap = real(2);
  Floats queries = finite_floats(matrix_at(q, head, batch));
  for (float& x : queries) x *= real(0);
  std::vector<Tile> tiles;
  for (std::int64_t key = 0; key < keys.size(1); key += lanes) tiles.emplace_back(keys, key);

  for (std::int64_t query = 0; query < q.size(1); ++query) {
    Floats scores;
    for (const Tile& tile : tiles) {
      const Lanes some = tile.multiply(&queries[query * q.size(0)], peaks.scores);
      scores.insert(scores.end(), some.begin(), some.end());
    }
    scores.resize(keys.size(1));
    if (cap != 0)
      for (float& score : scores) score = cap * std::tanh(score / cap);
    if (operation.has(3)) {
      const View& masks = operation.sources[3];
      const Values mask =
          matrix_at(masks, head % masks.size(2), batch % masks.size(3)).slice(1, query).decode();
      for (std::size_t key = 0; key < scores.size(); ++key) scores[key] += slope * mask[key];
    }
    weigh_values(scores, values, peaks.values);
  }
}

}  // namespace

Extremes extremes_of(const View& view) {
  Extremes extremes;
  for_each_band(view, [&](const View& band) {
    for (const double x : band.decode()) {
      if (std::isfinite(x)) {
        extremes.lowest = std::min(extremes.lowest, x);
        extremes.highest = std::max(extremes.highest, x);
      } else {
        extremes.all_finite = false;
      }
    }
  });
  return extremes;
}

double largest_block_sum(const View& view, std::int64_t length) {
  double largest = 0;
  for_each_band(view, [&](const View& band) {
    const Floats values = finite_floats(band);
    for (auto block = values.begin(); values.end() - block >= length; block += length)
      largest = std::max(largest, std::abs(std::accumulate(block, block + length, 0.0)));
  });
  return largest;
}

Peak product_peak(const Operation& operation) {
  const View &weights = operation.sources[0], &inputs = operation.sources[1];
  if (operation.op() == "MUL_MAT_ID") return expert_peak(weights, inputs, operation.sources[2]);
  Peak peak;
  for (std::int64_t i3 = 0; i3 < inputs.size(3); ++i3)
    for (std::int64_t i2 = 0; i2 < inputs.size(2); ++i2)
      multiply(matrix_for(weights, inputs, i2, i3), finite_floats(matrix_at(inputs, i2, i3)), peak);
  return peak;
}

AttentionPeaks attention_peaks(const Operation& operation) {
  AttentionPeaks peaks;
  for (std::int64_t batch = 0; batch < operation.sources[0].size(3); ++batch)
    for (std::int64_t head = 0; head < operation.sources[0].size(2); ++head)
      attend(operation, head, batch, peaks);
  return peaks;
}

}  // namespace einloom::inspect::headroom
