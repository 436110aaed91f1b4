// Linear recurrences, a chunk of one head's tokens at a time. The forward pass keeps no state. The
// gradient finds a head's states at the edges of its chunks, and those within each as it gets
// there.
#include <algorithm>
#include <vector>

#include "targets/cpu/kernels/recurrence_chunk.h"
#include "targets/cpu/operands.h"
#include "targets/cpu/subnormals.h"

namespace einloom::cpu {
namespace {

using Slots = ir::Recurrence::Slots;

constexpr std::int64_t chunk_tokens = 32, bundle_rows = 256;

/// Consecutive tokens of one head.
struct Stretch {
  std::int64_t example, head, group, first, tokens;
};

/// Neighbouring heads that go through each chunk in turn, since their rows share pages of memory,
/// or even cache lines. They count through all examples.
using Bundle = Range;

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
        bundle_size(std::min(divide_up(bundle_rows, rows), heads)),
        shape{rows, width},
        decays_by_channel(inputs[Slots::decay].shape[3] > 1),
        starts_(matrix_of<std::uint8_t>(inputs[slots.starts], environment)),
        staged_(reserve_token_panels()) {
    const auto state = static_cast<double>(shape.floats());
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

  std::int64_t state_bytes() const { return shape.floats() * std::int64_t{sizeof(float)}; }

  template <class Visit>
  void for_each_bundle(Share share, Visit visit) const {
    [[maybe_unused]] const WithoutSubnormals guard;
    const Range mine = share.of(examples * heads);
    for (std::int64_t first = mine.begin; first < mine.end; first += bundle_size)
      visit(Bundle{first, std::min(first + bundle_size, mine.end)});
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

  /// Asks for those of `tensors`, the operands or their gradients, that have a row for each token.
  void request_tokens(Lookahead& lookahead, const RecurrenceTensors& tensors,
                      const Stretch& s) const {
    const auto ask = [&](int slot, std::int64_t columns) {
      request(lookahead, tensors.of_tokens(slot, s), s.tokens, columns);
    };
    ask(Slots::query, width);
    ask(Slots::key, width);
    ask(Slots::value, rows);
    ask(Slots::decay, decays_by_channel ? width : 1);
    if (slots.probe == 0) return;
    ask(slots.probe, width);
    ask(slots.erase, width);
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
    return {s.tokens, shape, to};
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
  std::int64_t examples, tokens, heads, rows, width, group_size, chunks, bundle_size;
  StateShape shape;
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
        states_(reserve(bundle_size * state_bytes())) {}

  void run(Share share) override {
    for_each_bundle(share, [&](Bundle bundle) {
      for (std::int64_t index = 0; index < chunks; ++index) {
        for (std::int64_t task = bundle.begin; task < bundle.end; ++task) {
          const std::int64_t place = (task - bundle.begin) * state_bytes();
          run_chunk(task, index, scratch_at<float>(share, states_ + place), share);
        }
      }
    });
  }

 private:
  void run_chunk(std::int64_t task, std::int64_t index, float* state, Share share) const {
    const Stretch s = stretch_at(task, index);
    const Matrix out = out_(s.example, s.head).from_row(s.first);
    if (index == 0) load_state(shape, x.of_head(Slots::state, s), state);
    Lookahead lookahead;
    if (index + 1 < chunks) request_tokens(lookahead, x, stretch_at(task, index + 1));
    request(lookahead, out, s.tokens, rows);
    const Chunk chunk = stage(s, share);
    advance(chunk, state, lookahead);
    put_rows(chunk.x.out, s.tokens, rows, out, false);
    if (index + 1 == chunks) store_state(shape, state, last_state_(s.example, s.head));
  }

  Heads out_, last_state_;
  std::size_t states_;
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
        edges_(reserve(bundle_size * (chunks + 1) * state_bytes())),
        history_(reserve((chunk_tokens + 1) * StateShape{state_block_rows, width}.floats() *
                         sizeof(float))),
        own_sums_(reserve_panel(group_size > 1 ? 2 * tokens : 0, width)) {}

  void run(Share share) override {
    for_each_bundle(share, [&](Bundle bundle) {
      for (std::int64_t index = 0; index < chunks; ++index) {
        for (std::int64_t task = bundle.begin; task < bundle.end; ++task)
          find_edge(task, index, share);
      }
      for (std::int64_t index = chunks - 1; index >= 0; --index) {
        for (std::int64_t task = bundle.begin; task < bundle.end; ++task)
          differentiate(task, index, share);
      }
    });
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
  /// The state before a chunk. After the last is the state's gradient.
  float* edge(std::int64_t task, std::int64_t chunk, Share share) const {
    return scratch_at<float>(share,
                             edges_ + (chunk * bundle_size + task % bundle_size) * state_bytes());
  }
  Matrix own_sums(int slot, Share share) const {
    return own_sums_.in(share).from_row(slot == Slots::key ? tokens : 0);
  }

  void find_edge(std::int64_t task, std::int64_t index, Share share) const {
    const Stretch s = stretch_at(task, index);
    float* state = edge(task, index, share);
    if (index == 0) return load_state(shape, x.of_head(Slots::state, s), state);
    Lookahead lookahead;
    lookahead.request(edge(task, index + 1, share), state_bytes());
    request_tokens(lookahead, x, s);
    std::copy_n(edge(task, index - 1, share), shape.floats(), state);
    advance(stage(stretch_at(task, index - 1), share, false), state, lookahead);
  }

  void differentiate(std::int64_t task, std::int64_t index, Share share) const {
    const Stretch s = stretch_at(task, index);
    const TokenPanels d = panels(gradients_, share);
    float* d_state = edge(task, chunks, share);
    if (index + 1 == chunks) {
      load_state(shape, d_last_state_(s.example, s.head), d_state);
      if (slots.rates != 0) std::fill_n(dx_.of_head(slots.rates, s).data, width, 0.0F);
    }
    Lookahead lookahead;
    if (index > 0) {
      const Stretch next = stretch_at(task, index - 1);
      lookahead.request(edge(task, index - 1, share), state_bytes());
      request(lookahead, d_out_(s.example, s.head).from_row(next.first), next.tokens, rows);
      request_tokens(lookahead, x, next);
    }
    request_tokens(lookahead, dx_, s);
    const Chunk chunk = stage(s, share);
    pack(d_out_(s.example, s.head).from_row(s.first), s.tokens, rows, d.out);
    retreat(chunk, edge(task, index, share), d_state, d, scratch_at<float>(share, history_),
            lookahead);
    clear_at_starts(s, d);
    put_shared_gradients(task, s, d, share);
    put_rows(d.value, s.tokens, rows, dx_.of_tokens(Slots::value, s), false);
    put_decay_gradient(s, chunk.x.decay, d.decay);
    if (slots.probe != 0) {
      put_rows(d.probe, s.tokens, width, dx_.of_tokens(slots.probe, s), false);
      put_rows(d.erase, s.tokens, width, dx_.of_tokens(slots.erase, s), false);
    }
    if (index == 0) store_state(shape, d_state, dx_.of_head(Slots::state, s));
  }

  void put_shared_gradients(std::int64_t task, const Stretch& s, const TokenPanels& d,
                            Share share) const {
    const std::int64_t first_task = share.of(examples * heads).begin;
    const bool is_own = task - task % group_size < first_task;
    const bool adds = task != first_task && task % group_size != 0;
    for (const int slot : {Slots::query, Slots::key}) {
      put_rows(slot == Slots::key ? d.key : d.query, s.tokens, width,
               is_own ? own_sums(slot, share).from_row(s.first) : dx_.of_tokens(slot, s), adds);
    }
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
  std::size_t edges_, history_;
  ScratchPanel own_sums_;
};

}  // namespace

KernelPtr make_recurrence(const plan::Call& call, const Environment& environment) {
  if (call.op == ir::Op::recurrence) return std::make_unique<RecurrenceForward>(call, environment);
  return std::make_unique<RecurrenceBackward>(call, environment);
}

}  // namespace einloom::cpu
