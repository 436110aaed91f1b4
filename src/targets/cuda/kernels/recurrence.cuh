// The linear recurrence of einloom/layers.h, a token at a time. The rows of a head's state `[v k]`
// do not depend on each other, so a block takes a slab of them and holds it in registers.
#pragma once

#include "indexing.cuh"

/// A tensor of four axes in f32 or bf16, whose last is contiguous. The compiler folds the choice.
struct Floats {
  Floats() = default;
  template <class T>
  INLINE Floats(const T* data, long long first, long long second, long long third)
      : data(const_cast<T*>(data)), is_narrow(sizeof(T) == 2), strides{first, second, third} {}

  INLINE long long place(int a, int b, int c, int d) const {
    return a * strides[0] + b * strides[1] + c * strides[2] + d;
  }
  INLINE float get(int a, int b, int c, int d) const {
    const long long i = place(a, b, c, d);
    return is_narrow ? +static_cast<BFloat*>(data)[i] : static_cast<float*>(data)[i];
  }
  INLINE void set(int a, int b, int c, int d, float x) const {
    if (is_narrow) {
      static_cast<BFloat*>(data)[place(a, b, c, d)] = BFloat(x);
    } else {
      static_cast<float*>(data)[place(a, b, c, d)] = x;
    }
  }

  void* data;
  bool is_narrow;
  long long strides[3];
};

struct RecurrenceTensors {
  Floats query, key, value, decay, state, probe, erase, rates;
};

struct RecurrenceSizes {
  int tokens, heads, key_heads, key_width, value_width;
  // A block is `groups` groups of `lanes` threads, each with `rows` rows of `columns` elements.
  int lanes, groups, columns, rows;
  int slabs, chunk;
  bool decays_by_channel, erases, has_rates;
};

template <int count>
INLINE void unrolled(auto visit) {
#pragma unroll
  for (int i = 0; i < count; ++i) visit(i);
}

template <RecurrenceSizes n>
struct Recurrence {
  static constexpr int threads = n.lanes * n.groups;

  // This thread's parts of a vector along the keys' channels, and of a state. The rest is 0.
  struct Line {
    float at[n.columns];
  };
  struct State {
    Line rows[n.rows];
  };
  struct Token {
    Line query, key, decay, probe, erase;
    bool starts;
  };

  RecurrenceTensors in;
  Rows<const bool> starts;

  INLINE void forward(Floats out, Floats last_state) const {
    State state = read_state(in.state);
#pragma unroll 1
    for (int t = 0; t < n.tokens; ++t) {
      const Token token = read_token(t);
      advance(state, token, t);
      unrolled<n.rows>([&](int r) { set_row(out, t, r, dot(state.rows[r], token.query)); });
    }
    write_state(last_state, state);
  }

  /// `saved` has room for the states at the chunks' starts, and for all those of one chunk. In
  /// `d`, all but the value and the state have a head for each head and slab, to be summed.
  INLINE void backward(Floats d_out, Floats d_last, const RecurrenceTensors& d,
                       float* saved) const {
    constexpr int chunks = (n.tokens + n.chunk - 1) / n.chunk;
    constexpr long long size = n.rows * n.columns * threads;
    float* const edges = saved + blockIdx.x * size * (chunks + n.chunk) + threadIdx.x;
    float* const inner = edges + chunks * size;
    State state = read_state(in.state);
#pragma unroll 1
    for (int t = 0; t < n.tokens; ++t) {
      if (t % n.chunk == 0) save(edges + t / n.chunk * size, state);
      advance(state, read_token(t), t);
    }
    State d_state = read_state(d_last);
    Line d_rates = {};
#pragma unroll 1
    for (int first = (chunks - 1) * n.chunk; first >= 0; first -= n.chunk) {
      const int end = scalar::minimum(first + n.chunk, n.tokens);
      state = restore(edges + first / n.chunk * size);
#pragma unroll 1
      for (int t = first; t < end; ++t) {
        save(inner + (t - first) * size, state);
        advance(state, read_token(t), t);
      }
#pragma unroll 1
      for (int t = end - 1; t >= first; --t) {
        const State before = restore(inner + (t - first) * size);
        retreat(before, state, d_out, d_state, d_rates, d, t);
        state = before;
      }
    }
    write_state(d.state, d_state);
    if constexpr (n.has_rates) write_total(d.rates, 0, d_rates);
  }

  INLINE void advance(State& state, const Token& token, int t) const {
    unrolled<n.rows>([&](int r) {
      Line& own = state.rows[r];
      const float found = n.erases ? dot(own, token.probe) : 0;
      unrolled<n.columns>([&](int c) { own.at[c] *= token.decay.at[c]; });
      if constexpr (n.erases) add_scaled(own, found, token.erase);
      add_scaled(own, get_row(in.value, t, r), token.key);
    });
  }

  /// Takes `d_state` from the state after token t to the one before, and writes the token's
  /// gradients.
  INLINE void retreat(const State& before, const State& after, Floats d_out, State& d_state,
                      Line& d_rates, const RecurrenceTensors& d, int t) const {
    const Token token = read_token(t);
    Token sums = {};
    unrolled<n.rows>([&](int r) {
      Line& own = d_state.rows[r];
      const float d_output = get_row(d_out, t, r);
      add_scaled(own, d_output, token.query);
      add_scaled(sums.query, d_output, after.rows[r]);
      add_scaled(sums.key, get_row(in.value, t, r), own);
      set_row(d.value, t, r, dot(own, token.key));
      const float d_found = n.erases ? dot(own, token.erase) : 0;
      if constexpr (n.erases) {
        add_scaled(sums.probe, d_found, before.rows[r]);
        add_scaled(sums.erase, dot(before.rows[r], token.probe), own);
      }
      unrolled<n.columns>([&](int c) {
        sums.decay.at[c] = fmaf(own.at[c], before.rows[r].at[c], sums.decay.at[c]);
        own.at[c] *= token.decay.at[c];
      });
      if constexpr (n.erases) add_scaled(own, d_found, token.probe);
    });
    if (token.starts) sums.decay = sums.probe = Line{};
    write_total(d.query, t, sums.query);
    write_total(d.key, t, sums.key);
    if constexpr (n.erases) {
      write_total(d.probe, t, sums.probe);
      write_total(d.erase, t, sums.erase);
    }
    if constexpr (n.has_rates) {
      const Line rates = read_line(in.rates, 0, head());
      unrolled<n.columns>([&](int c) { sums.decay.at[c] *= token.decay.at[c]; });
      add_scaled(d_rates, in.decay.get(example(), t, head(), 0), sums.decay);
      unrolled<n.columns>([&](int c) { sums.decay.at[c] *= rates.at[c]; });
    }
    if constexpr (n.decays_by_channel) {
      write_total(d.decay, t, sums.decay);
    } else {
      float total = 0;
      unrolled<n.columns>([&](int c) { total += sums.decay.at[c]; });
      total = across<Combine::sum, 1, threads>(total);
      if (threadIdx.x == 0) d.decay.set(example(), t, head_and_slab(), 0, total);
    }
  }

  INLINE Token read_token(int t) const {
    const int key_head = head() / (n.heads / n.key_heads);
    Token token = {read_line(in.query, t, key_head), read_line(in.key, t, key_head)};
    token.starts = *starts.at(example(), t);
    if constexpr (n.erases) token.erase = read_line(in.erase, t, head());
    if (token.starts) return token;  // without a decay and a probe, nothing is left of the state
    if constexpr (n.erases) token.probe = read_line(in.probe, t, head());
    if constexpr (n.decays_by_channel) {
      token.decay = read_line(in.decay, t, head());
    } else {
      const float decay = in.decay.get(example(), t, head(), 0);
      const Line rates = n.has_rates ? read_line(in.rates, 0, head()) : Line{};
      unrolled<n.columns>(
          [&](int c) { token.decay.at[c] = n.has_rates ? expf(decay * rates.at[c]) : decay; });
    }
    return token;
  }

  static INLINE int example() { return blockIdx.x / (n.heads * n.slabs); }
  static INLINE int head_and_slab() { return blockIdx.x % (n.heads * n.slabs); }
  static INLINE int head() { return head_and_slab() / n.slabs; }
  static INLINE int row(int r) {
    return (blockIdx.x % n.slabs * n.rows + r) * n.groups + threadIdx.x / n.lanes;
  }
  static INLINE int column(int c) { return c * n.lanes + threadIdx.x % n.lanes; }

  /// Of the whole lines.
  static INLINE float dot(const Line& a, const Line& b) {
    float sum = 0;
    unrolled<n.columns>([&](int c) { sum = fmaf(a.at[c], b.at[c], sum); });
    return across<Combine::sum, 1, n.lanes>(sum);
  }
  static INLINE void add_scaled(Line& sum, float factor, const Line& line) {
    unrolled<n.columns>([&](int c) { sum.at[c] = fmaf(factor, line.at[c], sum.at[c]); });
  }

  static INLINE Line read_line(Floats from, int second, int third) {
    Line line = {};
    unrolled<n.columns>([&](int c) {
      if (column(c) < n.key_width) line.at[c] = from.get(example(), second, third, column(c));
    });
    return line;
  }
  /// Writes the sum over the block's groups.
  static INLINE void write_total(Floats to, int t, const Line& line) {
    unrolled<n.columns>([&](int c) {
      const float total = across<Combine::sum, n.lanes, threads>(line.at[c]);
      if (threadIdx.x < n.lanes && column(c) < n.key_width)
        to.set(example(), t, head_and_slab(), column(c), total);
    });
  }

  // For tensors `[b t h v]`.
  static INLINE float get_row(Floats from, int t, int r) {
    return row(r) < n.value_width ? from.get(example(), t, head(), row(r)) : 0;
  }
  static INLINE void set_row(Floats to, int t, int r, float x) {
    if (row(r) < n.value_width && column(0) == 0) to.set(example(), t, head(), row(r), x);
  }

  static INLINE State read_state(Floats from) {
    State state = {};
    unrolled<n.rows>([&](int r) {
      if (row(r) < n.value_width) state.rows[r] = read_line(from, head(), row(r));
    });
    return state;
  }
  static INLINE void write_state(Floats to, const State& state) {
    unrolled<n.rows * n.columns>([&](int i) {
      const int r = i / n.columns, c = i % n.columns;
      if (row(r) < n.value_width && column(c) < n.key_width)
        to.set(example(), head(), row(r), column(c), state.rows[r].at[c]);
    });
  }

  // A thread reads back only what it saved itself, so these need no barrier.
  static INLINE void save(float* to, const State& state) {
    unrolled<n.rows * n.columns>(
        [&](int i) { to[i * threads] = state.rows[i / n.columns].at[i % n.columns]; });
  }
  static INLINE State restore(const float* from) {
    State state;
    unrolled<n.rows * n.columns>(
        [&](int i) { state.rows[i / n.columns].at[i % n.columns] = from[i * threads]; });
    return state;
  }
};
