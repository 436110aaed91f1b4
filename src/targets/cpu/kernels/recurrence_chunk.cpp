// The rows of a state never meet, so a few of them go through all the tokens while they are in the
// first-level cache. Token by token takes about as many multiplications as the form that GPUs use,
// with products of a chunk's matrices, and never divides by a decay, however strong.
#include "targets/cpu/kernels/recurrence_chunk.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/recurrence_chunk.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace einloom::cpu::HWY_NAMESPACE {
namespace {

constexpr int tall_block = std::min<int>(HWY_REGISTERS >= 32 ? state_block_rows : 4, lanes);

HWY_INLINE Floats load(const float* from) { return hn::LoadU(floats, from); }
HWY_INLINE void store(Floats values, float* to) { hn::StoreU(values, floats, to); }

/// A sum along each of some rows, kept as a vector until the end.
template <int rows>
struct RowSums {
  HWY_INLINE RowSums() {
    HWY_UNROLL(8)
    for (Floats& part : parts) part = hn::Zero(floats);
  }

  HWY_INLINE void add(int row, Floats a, Floats b) { parts[row] = hn::MulAdd(a, b, parts[row]); }

  HWY_INLINE void write(float* to) {
    if constexpr (rows == 1) {
      *to = hn::ReduceSum(floats, parts[0]);
    } else {
      const hn::FixedTag<float, rows> few;
      hn::StoreU(hn::ResizeBitCast(few, merged<lanes>(0)), few, to);
    }
  }

  /// `count` parts from `first` in one vector, each in `lanes / count` neighbouring lanes.
  template <int count>
  HWY_INLINE Floats merged(int first) const {
    if constexpr (count == 1) {
      return parts[first];
    } else {
      const Floats low = merged<count / 2>(first);
      Floats high = low;
      if constexpr (count <= rows) high = merged<count / 2>(first + count / 2);
      return hn::ConcatEven(floats, high, low) + hn::ConcatOdd(floats, high, low);
    }
  }

  Floats parts[rows];
};

HWY_INLINE void fetch_some(Lookahead& lookahead) {
  if (lookahead.empty()) return;
  for (auto ahead = lookahead.take(8); ahead.count > 0; --ahead.count, ahead.first += ahead.step)
    __builtin_prefetch(ahead.first, 0, 2);
}

/// Some rows of a state, from `top`. Their vectors lie in turns, so one register addresses all.
template <int rows, bool erases>
class StateBlock {
 public:
  StateBlock(const Chunk& chunk, std::int64_t top)
      : x_(chunk.x), width_(chunk.state.width), top_(top) {}

  /// Where the vector that starts at `column` lies.
  static std::int64_t place(int row, std::int64_t column) { return column * rows + row * lanes; }

  /// `found` gets what the probe finds in each row.
  template <bool reads>
  HWY_INLINE void step(std::int64_t t, const float* before, float* after, float* found) const {
    if constexpr (erases) {
      RowSums<rows> probed;
      for (std::int64_t i = 0; i < width_; i += lanes) {
        const Floats probe = load(x_.probe.row(t) + i);
        HWY_UNROLL(8)
        for (int r = 0; r < rows; ++r) probed.add(r, load(before + place(r, i)), probe);
      }
      probed.write(found);
    }
    const float* value = x_.value.row(t) + top_;
    const float *decays = x_.decay.row(t), *keys = x_.key.row(t), *queries = x_.query.row(t);
    const float* erasers = erases ? x_.erase.row(t) : keys;
    RowSums<rows> out;
    for (std::int64_t i = 0; i < width_; i += lanes) {
      const Floats decay = load(decays + i), key = load(keys + i), erase = load(erasers + i);
      const Floats query = reads ? load(queries + i) : key;
      HWY_UNROLL(8)
      for (int r = 0; r < rows; ++r) {
        Floats state = hn::MulAdd(splat(value[r]), key, load(before + place(r, i)) * decay);
        if constexpr (erases) state = hn::MulAdd(splat(found[r]), erase, state);
        store(state, after + place(r, i));
        if constexpr (reads) out.add(r, state, query);
      }
    }
    if constexpr (reads) out.write(x_.out.row(t) + top_);
  }

  /// Adds the output's part to `d_state`, and gives the gradients by what was written to the state.
  HWY_INLINE void through_writing(std::int64_t t, const float* after, const float* found,
                                  float* d_state, const TokenPanels& d, float* d_found) const {
    const float *value = x_.value.row(t) + top_, *d_out = d.out.row(t) + top_;
    const float *keys = x_.key.row(t), *queries = x_.query.row(t);
    const float* erasers = erases ? x_.erase.row(t) : keys;
    float *d_queries = d.query.row(t), *d_keys = d.key.row(t);
    float* d_erasers = erases ? d.erase.row(t) : d_keys;
    RowSums<rows> by_value, by_found;
    for (std::int64_t i = 0; i < width_; i += lanes) {
      const Floats query = load(queries + i), key = load(keys + i), erase = load(erasers + i);
      Floats d_query = load(d_queries + i), d_key = load(d_keys + i), d_erase = load(d_erasers + i);
      HWY_UNROLL(8)
      for (int r = 0; r < rows; ++r) {
        const Floats seed = splat(d_out[r]);
        const Floats gradient = hn::MulAdd(seed, query, load(d_state + place(r, i)));
        d_query = hn::MulAdd(seed, load(after + place(r, i)), d_query);
        d_key = hn::MulAdd(splat(value[r]), gradient, d_key);
        by_value.add(r, gradient, key);
        if constexpr (erases) {
          d_erase = hn::MulAdd(splat(found[r]), gradient, d_erase);
          by_found.add(r, gradient, erase);
        }
        store(gradient, d_state + place(r, i));
      }
      store(d_query, d_queries + i);
      store(d_key, d_keys + i);
      if constexpr (erases) store(d_erase, d_erasers + i);
    }
    if constexpr (erases) by_found.write(d_found);
    by_value.write(d.value.row(t) + top_);
  }

  /// Takes `d_state` to before the token, and gives the gradients by the decay and the probe.
  HWY_INLINE void through_fading(std::int64_t t, const float* before, const float* d_found,
                                 float* d_state, const TokenPanels& d) const {
    const float* decays = x_.decay.row(t);
    const float* probes = erases ? x_.probe.row(t) : decays;
    float* d_decays = d.decay.row(t);
    float* d_probes = erases ? d.probe.row(t) : d_decays;
    for (std::int64_t i = 0; i < width_; i += lanes) {
      const Floats decay = load(decays + i), probe = load(probes + i);
      Floats d_decay = load(d_decays + i), d_probe = load(d_probes + i);
      HWY_UNROLL(8)
      for (int r = 0; r < rows; ++r) {
        const Floats state = load(before + place(r, i));
        Floats gradient = load(d_state + place(r, i));
        d_decay = hn::MulAdd(gradient, state, d_decay);
        gradient *= decay;
        if constexpr (erases) {
          const Floats seed = splat(d_found[r]);
          d_probe = hn::MulAdd(seed, state, d_probe);
          gradient = hn::MulAdd(seed, probe, gradient);
        }
        store(gradient, d_state + place(r, i));
      }
      store(d_decay, d_decays + i);
      if constexpr (erases) store(d_probe, d_probes + i);
    }
  }

 private:
  TokenPanels x_;  // a copy, so that the stores cannot seem to change it
  std::int64_t width_, top_;
};

template <int rows, bool erases, bool reads>
HWY_NOINLINE void advance_block(const Chunk& chunk, std::int64_t top, float* state,
                                Lookahead& lookahead) {
  const StateBlock<rows, erases> block(chunk, top);
  float found[rows];
  for (std::int64_t t = 0; t < chunk.tokens; ++t) {
    fetch_some(lookahead);
    block.template step<reads>(t, state, state, found);
  }
}

/// Computes the block's states again, and then goes back through them. What the probe found waits
/// in the place of the values' gradients.
template <int rows, bool erases>
HWY_NOINLINE void retreat_block(const Chunk& chunk, std::int64_t top, const float* state,
                                float* d_state, const TokenPanels d, float* history,
                                Lookahead& lookahead) {
  const StateBlock<rows, erases> block(chunk, top);
  const std::int64_t size = StateShape{rows, chunk.state.width}.floats();
  const auto before = [&](std::int64_t t) { return history + t * size; };
  std::copy_n(state, size, history);
  for (std::int64_t t = 0; t < chunk.tokens; ++t) {
    fetch_some(lookahead);
    block.template step<false>(t, before(t), before(t + 1), d.value.row(t) + top);
  }
  float d_found[rows];
  for (std::int64_t t = chunk.tokens - 1; t >= 0; --t) {
    fetch_some(lookahead);
    block.through_writing(t, before(t + 1), d.value.row(t) + top, d_state, d, d_found);
    block.through_fading(t, before(t), d_found, d_state, d);
  }
}

/// Calls `visit(rows, top, start)` for each block: how many rows it has, as a constant, which is
/// the first of them, and where it starts in the state.
template <class Visit>
HWY_INLINE void for_each_block(StateShape shape, Visit visit) {
  std::int64_t top = 0;
  const auto start = [&] { return StateShape{top, shape.width}.floats(); };
  for (; top + tall_block <= shape.rows; top += tall_block)
    visit(std::integral_constant<int, tall_block>(), top, start());
  for (; top < shape.rows; ++top) visit(std::integral_constant<int, 1>(), top, start());
}

/// Calls `visit(row, column, place)` for each vector of a state.
template <class Visit>
HWY_INLINE void for_each_vector(StateShape shape, Visit visit) {
  for_each_block(shape, [&](auto rows, std::int64_t top, std::int64_t start) HWY_ATTR {
    for (std::int64_t i = 0; i < shape.width; i += lanes) {
      for (int r = 0; r < rows; ++r)
        visit(top + r, i, start + StateBlock<rows, false>::place(r, i));
    }
  });
}

void load_vectors(StateShape shape, ConstMatrix from, float* state) {
  for_each_vector(shape, [&](std::int64_t row, std::int64_t i, std::int64_t place) HWY_ATTR {
    store(load_some(from.row(row) + i, shape.width - i), state + place);
  });
}

void store_vectors(StateShape shape, const float* state, Matrix to) {
  for_each_vector(shape, [&](std::int64_t row, std::int64_t i, std::int64_t place) HWY_ATTR {
    store_some(load(state + place), to.row(row) + i, shape.width - i);
  });
}

void advance_chunk(const Chunk& chunk, float* state, Lookahead& lookahead) {
  for_each_block(chunk.state, [&](auto rows, std::int64_t top, std::int64_t start) HWY_ATTR {
    const bool reads = chunk.x.out.data != nullptr;
    const auto run =
        chunk.x.probe.data != nullptr
            ? (reads ? advance_block<rows, true, true> : advance_block<rows, true, false>)
            : (reads ? advance_block<rows, false, true> : advance_block<rows, false, false>);
    run(chunk, top, state + start, lookahead);
  });
}

void retreat_chunk(const Chunk& chunk, const float* state, float* d_state, const TokenPanels& d,
                   float* history, Lookahead& lookahead) {
  for (const Matrix& sums : {d.query, d.key, d.decay, d.probe, d.erase}) {
    if (sums.data != nullptr)
      std::memset(sums.data, 0, chunk.tokens * sums.row_stride * sizeof(float));
  }
  for_each_block(chunk.state, [&](auto rows, std::int64_t top, std::int64_t start) HWY_ATTR {
    const auto run =
        d.probe.data != nullptr ? retreat_block<rows, true> : retreat_block<rows, false>;
    run(chunk, top, state + start, d_state + start, d, history, lookahead);
  });
}

void spread_decay(const SharedDecay& shared, Matrix decay) {
  for (std::int64_t t = 0; t < shared.tokens; ++t) {
    const Floats number = splat(*shared.numbers.row(t));
    for (std::int64_t i = 0; i < shared.width; i += lanes) {
      store(shared.rates == nullptr
                ? number
                : exponential(number * load_some(shared.rates + i, shared.width - i)),
            decay.row(t) + i);
    }
  }
}

void collect_decay(const SharedDecay& shared, ConstMatrix decay, ConstMatrix d_decay,
                   Matrix d_numbers, float* d_rates) {
  for (std::int64_t t = 0; t < shared.tokens; ++t) {
    Floats total = hn::Zero(floats);
    for (std::int64_t i = 0; i < shared.width; i += lanes) {
      const std::int64_t left = shared.width - i;
      Floats gradient = load_some(d_decay.row(t) + i, left);
      if (shared.rates != nullptr) {
        gradient *= load(decay.row(t) + i);
        const Floats number = splat(*shared.numbers.row(t));
        store_some(hn::MulAdd(gradient, number, load_some(d_rates + i, left)), d_rates + i, left);
        gradient *= load_some(shared.rates + i, left);
      }
      total += gradient;
    }
    *d_numbers.row(t) = hn::ReduceSum(floats, total);
  }
}

}  // namespace
}  // namespace einloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace einloom::cpu {

HWY_EXPORT(load_vectors);
HWY_EXPORT(store_vectors);
HWY_EXPORT(advance_chunk);
HWY_EXPORT(retreat_chunk);
HWY_EXPORT(spread_decay);
HWY_EXPORT(collect_decay);

void load_state(StateShape shape, ConstMatrix from, float* state) {
  HWY_DYNAMIC_DISPATCH(load_vectors)(shape, from, state);
}

void store_state(StateShape shape, const float* state, Matrix to) {
  HWY_DYNAMIC_DISPATCH(store_vectors)(shape, state, to);
}

void advance(const Chunk& chunk, float* state, Lookahead& lookahead) {
  HWY_DYNAMIC_DISPATCH(advance_chunk)(chunk, state, lookahead);
}

void retreat(const Chunk& chunk, const float* state, float* d_state, const TokenPanels& d,
             float* history, Lookahead& lookahead) {
  HWY_DYNAMIC_DISPATCH(retreat_chunk)(chunk, state, d_state, d, history, lookahead);
}

void spread(const SharedDecay& shared, Matrix decay) {
  HWY_DYNAMIC_DISPATCH(spread_decay)(shared, decay);
}

void spread_gradient(const SharedDecay& shared, ConstMatrix decay, ConstMatrix d_decay,
                     Matrix d_numbers, float* d_rates) {
  HWY_DYNAMIC_DISPATCH(collect_decay)(shared, decay, d_decay, d_numbers, d_rates);
}

}  // namespace einloom::cpu
#endif
