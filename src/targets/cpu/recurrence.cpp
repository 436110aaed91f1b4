// Linear recurrences, a head and a chunk of tokens at a time. The forward pass keeps no state. The
// gradient finds a head's states at the edges of its chunks, and those within each as it gets
// there.
#include <vector>

#include "targets/cpu/operands.h"
#include "targets/cpu/recurrence_chunk.h"

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace einloom::cpu {
namespace {

using Slots = ir::Recurrence::Slots;

constexpr std::int64_t chunk_tokens = 32;

/// A state that fades passes through the subnormal numbers, which take many x86 processors a
/// hundred times as long. While this lives, they become zeros.
class WithoutSubnormals {
 public:
  WithoutSubnormals(const WithoutSubnormals&) = delete;
  WithoutSubnormals& operator=(const WithoutSubnormals&) = delete;
#ifdef __SSE__
  WithoutSubnormals() { _mm_setcsr(outer_ | _MM_FLUSH_ZERO_ON); }
  ~WithoutSubnormals() { _mm_setcsr(outer_); }

 private:
  unsigned outer_ = _mm_getcsr();
#else
  WithoutSubnormals() = default;
#endif
};

/// Consecutive tokens of one head.
struct Stretch {
  std::int64_t example, head, group, first, tokens;
};

/// The float inputs of a `recurrence` node, or their gradients.
class RecurrenceTensors {
 public:
  RecurrenceTensors(std::span<const plan::View> views, const Slots& slots,
                    const Environment& environment) {
    for (int slot = 0; slot < slots.starts; ++slot) {
      const bool is_state = slot == Slots::state;
      tensors_.emplace_back(views[slot], environment, is_state ? 1 : 2, is_state ? 2 : 1);
    }
  }

  /// For those that have no axis of tokens.
  Matrix of_head(int slot, const Stretch& s) const { return tensors_[slot](s.example, s.head); }
  Matrix of_tokens(int slot, const Stretch& s) const {
    const bool is_shared = slot == Slots::query || slot == Slots::key;
    return tensors_[slot](s.example, is_shared ? s.group : s.head).from_row(s.first);
  }

 private:
  std::vector<Heads> tensors_;
};

/// What both directions share. `inputs` are those of the `recurrence` node.
class RecurrenceKernel : public PanelKernel {
 protected:
  RecurrenceKernel(std::span<const plan::View> inputs, const plan::Call& call,
                   const Environment& environment)
      : slots(std::get<ir::Recurrence>(call.attributes).slots()),
        x(inputs, slots, environment),
        examples(inputs[Slots::value].shape[0]),
        tokens(inputs[Slots::value].shape[1]),
        heads(inputs[Slots::value].shape[2]),
        rows(inputs[Slots::value].shape[3]),
        width(inputs[Slots::key].shape[3]),
        group_size(heads / inputs[Slots::key].shape[2]),
        chunks(divide_up(tokens, chunk_tokens)),
        decays_by_channel(inputs[Slots::decay].shape[3] > 1),
        starts_(matrix_of<std::uint8_t>(inputs[slots.starts], environment)),
        staged_(reserve_token_panels()) {
    const auto state = static_cast<double>(rows * round_up(width, widest_vector));
    divide(examples * heads, 4 * state * static_cast<double>(examples * heads * tokens),
           environment.threads);
  }

  /// A panel as wide as a key for each of five operands, then two as wide as a value.
  struct ScratchTokens {
    ScratchPanel by_key, by_value;
  };

  ScratchTokens reserve_token_panels() {
    return {reserve_panel(5 * chunk_tokens, width), reserve_panel(2 * chunk_tokens, rows)};
  }

  TokenPanels panels(const ScratchTokens& place, Share share) const {
    const auto by_key = [&](int i) { return place.by_key.in(share).from_row(i * chunk_tokens); };
    const Matrix by_value = place.by_value.in(share);
    const bool erases = slots.probe != 0;
    return {by_key(0),
            by_key(1),
            by_key(2),
            erases ? by_key(3) : Matrix(),
            erases ? by_key(4) : Matrix(),
            by_value,
            by_value.from_row(chunk_tokens)};
  }

  /// `task` counts the heads of all examples.
  Stretch stretch_at(std::int64_t task, std::int64_t chunk) const {
    const std::int64_t first = chunk * chunk_tokens;
    return {task / heads, task % heads, task % heads / group_size, first,
            std::min(chunk_tokens, tokens - first)};
  }

  SharedDecay shared_decay(const Stretch& s) const {
    return {s.tokens, width, x.of_tokens(Slots::decay, s),
            slots.rates != 0 ? x.of_head(slots.rates, s).data : nullptr};
  }

  /// Copies the operands into the cache.
  Chunk stage(const Stretch& s, Share share, bool with_queries = true) const {
    TokenPanels to = panels(staged_, share);
    if (with_queries) {
      pack(x.of_tokens(Slots::query, s), s.tokens, width, to.query);
    } else {
      to.out = {};
    }
    pack(x.of_tokens(Slots::key, s), s.tokens, width, to.key);
    pack(x.of_tokens(Slots::value, s), s.tokens, rows, to.value);
    if (decays_by_channel) {
      pack(x.of_tokens(Slots::decay, s), s.tokens, width, to.decay);
    } else {
      spread(shared_decay(s), to.decay);
    }
    if (slots.probe != 0) {
      pack(x.of_tokens(slots.probe, s), s.tokens, width, to.probe);
      pack(x.of_tokens(slots.erase, s), s.tokens, width, to.erase);
    }
    clear_at_starts(s, to);
    return {s.tokens, rows, width, to};
  }

  /// Without a decay and a probe, nothing is left of the state.
  void clear_at_starts(const Stretch& s, const TokenPanels& panels) const {
    for (std::int64_t t = 0; t < s.tokens; ++t) {
      if (starts_.at(s.example, s.first + t) == 0) continue;
      std::fill_n(panels.decay.row(t), width, 0.0F);
      if (slots.probe != 0) std::fill_n(panels.probe.row(t), width, 0.0F);
    }
  }

  Slots slots;
  RecurrenceTensors x;
  std::int64_t examples, tokens, heads, rows, width, group_size, chunks;
  bool decays_by_channel;

 private:
  Strided<const std::uint8_t> starts_;
  ScratchTokens staged_;
};

class RecurrenceForward final : public RecurrenceKernel {
 public:
  RecurrenceForward(const plan::Call& call, const Environment& environment)
      : RecurrenceKernel(call.inputs, call, environment),
        out_(call.results[0], environment),
        last_state_(call.results[1], environment, 1, 2),
        state_(reserve_panel(rows, width)) {}

  void run(Share share) override {
    [[maybe_unused]] const WithoutSubnormals guard;
    const Matrix state = state_.in(share);
    const Range mine = share.of(examples * heads);
    for (std::int64_t task = mine.begin; task < mine.end; ++task) {
      const Stretch head = stretch_at(task, 0);
      pack(x.of_head(Slots::state, head), rows, width, state);
      for (std::int64_t index = 0; index < chunks; ++index) {
        const Stretch s = stretch_at(task, index);
        const Chunk chunk = stage(s, share);
        advance(chunk, state);
        put_rows(chunk.x.out, s.tokens, rows, out_(s.example, s.head).from_row(s.first), false);
      }
      put_rows(state, rows, width, last_state_(head.example, head.head), false);
    }
  }

 private:
  Heads out_, last_state_;
  ScratchPanel state_;
};

/// All heads of a group add to the gradients of its queries and keys. A share that starts in the
/// middle of one keeps its sums for that group in its scratch area, and they are added at the end.
class RecurrenceBackward final : public RecurrenceKernel {
 public:
  RecurrenceBackward(const plan::Call& call, const Environment& environment)
      : RecurrenceKernel(std::span(call.inputs).subspan(2), call, environment),
        d_out_(call.inputs[0], environment),
        d_last_state_(call.inputs[1], environment, 1, 2),
        dx_(call.results, slots, environment),
        gradients_(reserve_token_panels()),
        edges_(reserve_panel(chunks * rows, width)),
        d_state_(reserve_panel(rows, width)),
        history_(reserve_panel((chunk_tokens + 1) * state_block_rows, width)),
        own_sums_(reserve_panel(group_size > 1 ? 2 * tokens : 0, width)) {}

  void run(Share share) override {
    [[maybe_unused]] const WithoutSubnormals guard;
    const Range mine = share.of(examples * heads);
    for (std::int64_t task = mine.begin; task < mine.end; ++task) {
      find_edges(task, share);
      differentiate_head(task, mine.begin, share);
    }
  }

  void finish(std::byte* scratch) override {
    for (int index = 1; index < shares(); ++index) {
      const Share share{index, shares(), scratch + index * scratch_bytes()};
      const std::int64_t first = share.of(examples * heads).begin;
      if (first % group_size == 0) continue;
      const Stretch s = stretch_at(first, 0);
      for (const int slot : {Slots::query, Slots::key})
        put_rows(own_sums(slot, share), tokens, width, dx_.of_tokens(slot, s), true);
    }
  }

 private:
  Matrix edge(std::int64_t chunk, Share share) const {
    return edges_.in(share).from_row(chunk * rows);
  }
  Matrix own_sums(int slot, Share share) const {
    return own_sums_.in(share).from_row(slot == Slots::key ? tokens : 0);
  }

  void find_edges(std::int64_t task, Share share) const {
    pack(x.of_head(Slots::state, stretch_at(task, 0)), rows, width, edge(0, share));
    for (std::int64_t index = 1; index < chunks; ++index) {
      pack(edge(index - 1, share), rows, width, edge(index, share));
      advance(stage(stretch_at(task, index - 1), share, false), edge(index, share));
    }
  }

  void differentiate_head(std::int64_t task, std::int64_t first_task, Share share) const {
    const Stretch head = stretch_at(task, 0);
    const TokenPanels d = panels(gradients_, share);
    const Matrix d_state = d_state_.in(share);
    const bool is_own = task - task % group_size < first_task;
    const bool adds = task != first_task && task % group_size != 0;
    pack(d_last_state_(head.example, head.head), rows, width, d_state);
    if (slots.rates != 0) std::fill_n(dx_.of_head(slots.rates, head).data, width, 0.0F);
    for (std::int64_t index = chunks - 1; index >= 0; --index) {
      const Stretch s = stretch_at(task, index);
      const Chunk chunk = stage(s, share);
      pack(d_out_(s.example, s.head).from_row(s.first), s.tokens, rows, d.out);
      retreat(chunk, edge(index, share), d_state, d, history_.in(share));
      clear_at_starts(s, d);
      for (const int slot : {Slots::query, Slots::key}) {
        put_rows(slot == Slots::key ? d.key : d.query, s.tokens, width,
                 is_own ? own_sums(slot, share).from_row(s.first) : dx_.of_tokens(slot, s), adds);
      }
      put_rows(d.value, s.tokens, rows, dx_.of_tokens(Slots::value, s), false);
      put_decay_gradient(s, chunk.x.decay, d.decay);
      if (slots.probe == 0) continue;
      put_rows(d.probe, s.tokens, width, dx_.of_tokens(slots.probe, s), false);
      put_rows(d.erase, s.tokens, width, dx_.of_tokens(slots.erase, s), false);
    }
    put_rows(d_state, rows, width, dx_.of_head(Slots::state, head), false);
  }

  void put_decay_gradient(const Stretch& s, ConstMatrix decay, ConstMatrix d_decay) const {
    const Matrix to = dx_.of_tokens(Slots::decay, s);
    if (decays_by_channel) return put_rows(d_decay, s.tokens, width, to, false);
    spread_gradient(shared_decay(s), decay, d_decay, to,
                    slots.rates != 0 ? dx_.of_head(slots.rates, s).data : nullptr);
  }

  Heads d_out_, d_last_state_;
  RecurrenceTensors dx_;
  ScratchTokens gradients_;
  ScratchPanel edges_, d_state_, history_, own_sums_;
};

}  // namespace

KernelPtr make_recurrence(const plan::Call& call, const Environment& environment) {
  if (call.op == ir::Op::recurrence) return std::make_unique<RecurrenceForward>(call, environment);
  return std::make_unique<RecurrenceBackward>(call, environment);
}

}  // namespace einloom::cpu
