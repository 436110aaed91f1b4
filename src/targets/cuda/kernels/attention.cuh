// Attention a tile at a time, so that the score matrix never exists. The gradient computes the
// scores twice more, once by queries and once by keys, so that no two blocks add to one element.
#pragma once

#include "tiles.cuh"

struct AttentionSizes {
  int tile, queries, keys, heads, key_heads, key_width, value_width;
  bool causal, has_bias, has_first_keys, tf32;
};

/// A tensor of matrices, one for each example and head.
template <class T>
struct Heads {
  T* first;
  long long example_stride, head_stride, row_stride;
};

/// A tile's worth of consecutive queries or keys of one head.
struct Band {
  int example, head, first, count;

  template <class T>
  INLINE T* row_of(Heads<T> tensor, int row = 0) const {
    return tensor.first + example * tensor.example_stride + head * tensor.head_stride +
           (first + row) * tensor.row_stride;
  }
  INLINE void read(auto& tile, auto tensor) const {
    tile.read(row_of(tensor), tensor.row_stride, count);
  }
  INLINE void write(auto& fragment, auto tensor) const {
    fragment.write(row_of(tensor), tensor.row_stride, count);
  }
};

/// The softmax of this thread's two rows, over the tiles of scores that it has seen so far.
struct RunningSoftmax {
  INLINE float shift(int half) const { return largest[half] == -infinity() ? 0 : largest[half]; }
  /// 1 for a query that has seen no key.
  INLINE float divisor(int half) const { return total[half] == 0 ? 1 : total[half]; }

  /// Turns the scores into their powers, and sets the factors on all earlier powers.
  INLINE void absorb(auto& scores, float (&factors)[2]) {
    const float before[2] = {largest[0], largest[1]};
    scores.for_each([&](float x, int half, int) { largest[half] = fmaxf(largest[half], x); });
    float sums[2] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) largest[half] = across<Combine::max, 1, 4>(largest[half]);
    scores.for_each([&](float& x, int half, int) { sums[half] += x = expf(x - shift(half)); });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      factors[half] = expf(before[half] - shift(half));
      total[half] = total[half] * factors[half] + across<Combine::sum, 1, 4>(sums[half]);
    }
  }

  float largest[2] = {-infinity(), -infinity()};
  float total[2] = {};
};

/// What the gradient needs to know of a query. It is `[b h t 3]` in memory.
struct Statistics {
  float shift, factor;  // a probability is exp(score - shift) * factor
  float expected;       // the gradient by the probabilities, averaged with them as weights

  INLINE float probability(float score) const { return expf(score - shift) * factor; }
};

template <AttentionSizes n, class T>
struct Attention {
  using KeyTile = Tile<n.tile, n.key_width, n.tf32>;
  using ValueTile = Tile<n.tile, n.value_width, n.tf32>;
  using ScoreTile = Tile<n.tile, n.tile, n.tf32>;
  using Scores = Fragment<n.tile>;
  static constexpr int tile = n.tile;
  static constexpr int group_size = n.heads / n.key_heads;

  Heads<const T> q, k, v;
  const int* offset;
  Heads<const float> bias;
  Heads<const int> first_keys;
  float scale;

  /// A block for each band of queries.
  INLINE void forward(Heads<T> out, Heads<float> logsumexp) const {
    float* free = shared_floats();
    KeyTile q_tile(free), k_tile(free);
    ValueTile v_tile(free);
    ScoreTile powers(free);
    const Band queries = own_queries();
    queries.read(q_tile, q);
    RunningSoftmax softmax;
    Fragment<n.value_width> sums;
    for_keys_of(queries, [&](Band keys) {
      keys.read(k_tile, k);
      keys.read(v_tile, v);
      __syncthreads();
      Scores scores = scores_of<false>(q_tile, k_tile, queries, keys);
      float factors[2];
      softmax.absorb(scores, factors);
      sums.for_each([&](float& x, int half, int) { x *= factors[half]; });
      powers.keep(scores);
      add_product<true>(sums, powers, v_tile);
    });
    sums.for_each([&](float& x, int half, int) { x /= softmax.divisor(half); });
    queries.write(sums, out);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = own_row() + 8 * half;
      if (row < queries.count && own_quarter() == 0)
        *queries.row_of(logsumexp, row) = softmax.shift(half) + logf(softmax.divisor(half));
    }
  }

  /// A block for each band of queries.
  INLINE void summarize(Heads<const T> out, Heads<const float> logsumexp, Heads<const T> d_out,
                        Heads<float> statistics) const {
    const Band queries = own_queries();
    // Under a bias such as -1e9, the logsumexp has lost the digits of the sum.
    const RunningSoftmax softmax = n.has_bias ? softmax_of(queries) : RunningSoftmax();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = own_row() + 8 * half;
      float expected = 0;
      for (int i = own_quarter(); i < n.value_width && row < queries.count; i += 4)
        expected = fmaf(queries.row_of(out, row)[i], queries.row_of(d_out, row)[i], expected);
      expected = across<Combine::sum, 1, 4>(expected);
      if (row >= queries.count || own_quarter() != 0) continue;
      float* three = queries.row_of(statistics, row);
      three[0] = n.has_bias ? softmax.shift(half) : *queries.row_of(logsumexp, row);
      three[1] = n.has_bias ? 1 / softmax.divisor(half) : 1;
      three[2] = expected;
    }
  }

  /// A block for each band of queries.
  INLINE void query_gradient(Heads<const float> statistics, Heads<const T> d_out,
                             Heads<T> d_q) const {
    float* free = shared_floats();
    KeyTile q_tile(free), k_tile(free);
    ValueTile d_out_tile(free), v_tile(free);
    ScoreTile weights(free);
    const Band queries = own_queries();
    queries.read(q_tile, q);
    queries.read(d_out_tile, d_out);
    const Statistics own[2] = {statistics_of(statistics, queries, own_row()),
                               statistics_of(statistics, queries, own_row() + 8)};
    Fragment<n.key_width> sums;
    for_keys_of(queries, [&](Band keys) {
      keys.read(k_tile, k);
      keys.read(v_tile, v);
      __syncthreads();
      Scores scores = scores_of<false>(q_tile, k_tile, queries, keys);
      scores.for_each([&](float& x, int half, int) { x = own[half].probability(x); });
      to_gradient(scores, d_out_tile, v_tile, [&](int half, int) { return own[half].expected; });
      weights.keep(scores);
      add_product<true>(sums, weights, k_tile);
    });
    queries.write(sums, d_q);
  }

  /// A block for each band of keys. Here the scores have a row for each key.
  INLINE void key_gradients(Heads<const float> statistics, Heads<const T> d_out, Heads<T> d_k,
                            Heads<T> d_v) const {
    float* free = shared_floats();
    KeyTile q_tile(free), k_tile(free);
    ValueTile d_out_tile(free), v_tile(free);
    ScoreTile weights(free);
    const Band keys = own_band(n.keys, n.key_heads, false);
    keys.read(k_tile, k);
    keys.read(v_tile, v);
    Fragment<n.key_width> key_sums;
    Fragment<n.value_width> value_sums;
    for_queries_of(keys, [&](Band queries) {
      queries.read(q_tile, q);
      queries.read(d_out_tile, d_out);
      __syncthreads();
      const auto of = [&](int query) { return statistics_of(statistics, queries, query); };
      Scores scores = scores_of<true>(k_tile, q_tile, queries, keys);
      scores.for_each([&](float& x, int, int query) { x = of(query).probability(x); });
      weights.keep(scores);
      add_product<true>(value_sums, weights, d_out_tile);
      to_gradient(scores, v_tile, d_out_tile, [&](int, int query) { return of(query).expected; });
      weights.keep(scores);
      add_product<true>(key_sums, weights, q_tile);
    });
    keys.write(key_sums, d_k);
    keys.write(value_sums, d_v);
  }

  static INLINE Band band(int example, int head, int first, int length) {
    return {example, head, first, scalar::minimum(tile, length - first)};
  }
  static INLINE Band own_band(int length, int heads, bool last_first) {
    const int bands = (length + tile - 1) / tile;
    const int index = last_first ? bands - 1 - blockIdx.x % bands : blockIdx.x % bands;
    return band(blockIdx.x / bands / heads, blockIdx.x / bands % heads, index * tile, length);
  }
  // Late queries see the most keys, so they start first.
  static INLINE Band own_queries() { return own_band(n.queries, n.heads, true); }

  INLINE bool sees(long long query, int key) const { return !n.causal || key <= query + *offset; }
  INLINE bool sees_any(Band queries, Band keys) const {
    return sees(queries.first + queries.count - 1, keys.first);
  }
  INLINE int first_key(Band queries, int query) const {
    return n.has_first_keys ? scalar::maximum(*queries.row_of(first_keys, query), 0) : 0;
  }
  INLINE int earliest_key(Band queries) const {
    if (!n.has_first_keys) return 0;
    int earliest = n.keys;
    for (int query = 0; query < queries.count; ++query)
      earliest = scalar::minimum(earliest, first_key(queries, query));
    return earliest;
  }

  // In these two, a barrier frees the tiles of the visit before.

  INLINE void for_keys_of(Band queries, auto visit) const {
#pragma unroll 1
    for (int first = earliest_key(queries) / tile * tile; first < n.keys; first += tile) {
      const Band keys = band(queries.example, queries.head / group_size, first, n.keys);
      if (!sees_any(queries, keys)) break;
      __syncthreads();
      visit(keys);
    }
  }

  INLINE void for_queries_of(Band keys, auto visit) const {
    constexpr int bands = (n.queries + tile - 1) / tile;
#pragma unroll 1
    for (int i = 0; i < group_size * bands; ++i) {
      const Band queries =
          band(keys.example, keys.head * group_size + i / bands, i % bands * tile, n.queries);
      if (!sees_any(queries, keys) || earliest_key(queries) >= keys.first + tile) continue;
      __syncthreads();
      visit(queries);
    }
  }

  /// With -infinity for what is hidden, or lies past the end.
  template <bool rows_are_keys>
  INLINE Scores scores_of(const KeyTile& rows, const KeyTile& columns, Band queries,
                          Band keys) const {
    Scores scores;
    add_product<false>(scores, rows, columns);
    scores.for_each([&](float& x, int half, int column) {
      const int query = rows_are_keys ? column : own_row() + 8 * half;
      const int key = rows_are_keys ? own_row() + 8 * half : column;
      const bool is_seen = query < queries.count && key < keys.count &&
                           sees(queries.first + query, keys.first + key) &&
                           keys.first + key >= first_key(queries, query);
      x = is_seen ? x * scale : -infinity();
      if (n.has_bias && is_seen) x += queries.row_of(bias, query)[keys.first + key];
    });
    return scores;
  }

  INLINE RunningSoftmax softmax_of(Band queries) const {
    float* free = shared_floats();
    KeyTile q_tile(free), k_tile(free);
    queries.read(q_tile, q);
    RunningSoftmax softmax;
    for_keys_of(queries, [&](Band keys) {
      keys.read(k_tile, k);
      __syncthreads();
      Scores scores = scores_of<false>(q_tile, k_tile, queries, keys);
      float factors[2];
      softmax.absorb(scores, factors);
    });
    return softmax;
  }

  static INLINE Statistics statistics_of(Heads<const float> all, Band queries, int query) {
    if (query >= queries.count) return {};
    const float* three = queries.row_of(all, query);
    return {three[0], three[1], three[2]};
  }

  /// Turns probabilities into the gradient by the products of queries and keys.
  INLINE void to_gradient(Scores& probabilities, const ValueTile& rows, const ValueTile& columns,
                          auto expected) const {
    Scores through_values;
    add_product<false>(through_values, rows, columns);
    through_values.for_each([&](float& x, int half, int column) { x -= expected(half, column); });
    probabilities.multiply_by(through_values, scale);
  }
};
