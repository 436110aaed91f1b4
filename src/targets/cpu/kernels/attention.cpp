// Attention, a block of queries at a time, so that only that block's scores ever exist. The
// gradient computes them again. Keys that causality or the first keys hide from a whole block are
// skipped.
#include <cmath>
#include <optional>
#include <utility>

#include "targets/cpu/kernel.h"
#include "targets/cpu/kernels/attention_rows.h"
#include "targets/cpu/operands.h"

namespace einloom::cpu {
namespace {

constexpr std::int64_t block_queries = 32;

/// Consecutive queries of one head.
struct Block {
  std::int64_t example, head, first, queries;
  std::int64_t first_key, keys;  // a run that holds all that any of them sees, from a whole vector

  Matrix of(const Heads& tensor) const { return tensor(example, head).from_row(first); }
};

/// What both directions share. `inputs` are those of the `attention` node.
class AttentionKernel : public PanelKernel {
 protected:
  AttentionKernel(std::span<const plan::View> inputs, const plan::Call& call,
                  const Environment& environment)
      : q(inputs[0], environment),
        k(inputs[1], environment),
        v(inputs[2], environment),
        examples(inputs[0].shape[0]),
        queries(inputs[0].shape[1]),
        keys(inputs[1].shape[1]),
        key_heads(inputs[1].shape[2]),
        group_size(inputs[0].shape[2] / key_heads),
        key_width(inputs[1].shape[3]),
        value_width(inputs[2].shape[3]),
        blocks_per_key_head(group_size * divide_up(queries, block_queries)),
        keys_transposed(reserve_panel(key_width, keys)),
        scores(reserve_panel(block_queries, keys)),
        attention_(std::get<ir::Attention>(call.attributes)),
        offset_(environment.address<std::int32_t>(inputs[3])) {
    const ir::Attention::Slots slots = attention_.slots(inputs.size());
    if (slots.bias != 0) bias_.emplace(inputs[slots.bias], environment, 1, 2);
    if (slots.first_keys != 0)
      first_keys_ = matrix_of<std::int32_t>(inputs[slots.first_keys], environment);
    if (slots.sinks != 0) sinks_ = matrix_of<float>(inputs[slots.sinks], environment);
    if (slots.slopes != 0) slopes_ = matrix_of<float>(inputs[slots.slopes], environment);
    const std::int64_t heads = examples * key_heads;
    if (heads < 4 * environment.threads && heads % environment.threads != 0) {
      parts = std::min<std::int64_t>(environment.threads, blocks_per_key_head);
    }
  }

  std::int64_t tasks() const { return examples * key_heads * parts; }

  double cost() const {
    return static_cast<double>(examples * key_heads * group_size * queries) *
           static_cast<double>(keys * (key_width + value_width));
  }

  /// How many keys the queries up to `query` see.
  std::int64_t visible_to(std::int64_t query) const {
    return attention_.causal ? std::clamp<std::int64_t>(query + *offset_ + 1, 0, keys) : keys;
  }

  std::int64_t first_key_of(std::int64_t example, std::int64_t query) const {
    return first_keys_ ? std::max(first_keys_->at(example, query), 0) : 0;
  }

  Block block_at(std::int64_t example, std::int64_t key_head, std::int64_t index) const {
    const std::int64_t first = index / group_size * block_queries;
    const std::int64_t count = std::min(block_queries, queries - first);
    const std::int64_t end = visible_to(first + count - 1);
    std::int64_t begin = end;
    for (std::int64_t query = first; query < first + count && begin > 0; ++query)
      begin = std::min(begin, first_key_of(example, query));
    begin -= begin % widest_vector;
    return {example, key_head * group_size + index % group_size, first, count, begin, end - begin};
  }

  void compute_scores(const Block& block, Share share, Lookahead& lookahead) const {
    multiply(block.of(q), keys_transposed.in(share).from_column(block.first_key), scores.in(share),
             {block.queries, block.keys, key_width, false, &lookahead});
  }

  /// Forgets the other requests. `head` counts the key heads of all examples.
  void request_keys(std::int64_t head, Lookahead& lookahead) const {
    lookahead.clear();
    if (head == examples * key_heads) return;
    const std::int64_t seen = visible_to(queries - 1);
    request(lookahead, v(head / key_heads, head % key_heads), seen, value_width);
    request(lookahead, k(head / key_heads, head % key_heads), seen, key_width);
  }

  ScoreRow score_row(const Block& block, std::int64_t row, Share share) const {
    const std::int64_t query = block.first + row;
    return {.scores = scores.in(share).row(row),
            .bias = bias_ ? block.of(*bias_).row(row) + block.first_key : nullptr,
            .scale = static_cast<float>(attention_.scale),
            .cap = static_cast<float>(attention_.cap),
            .sink = sinks_ ? sinks_->at(block.example, block.head) : -INFINITY,
            .slope = slopes_ ? &slopes_->at(block.example, block.head) : nullptr,
            .position = query + keys - queries - block.first_key,
            .first = first_key_of(block.example, query) - block.first_key,
            .visible = std::max<std::int64_t>(visible_to(query) - block.first_key, 0),
            .width = block.keys};
  }

  Heads q, k, v;
  std::int64_t examples, queries, keys, key_heads, group_size, key_width, value_width,
      blocks_per_key_head;
  ScratchPanel keys_transposed, scores;
  /// With few key heads, the blocks of each are dealt out in turn to this many tasks.
  std::int64_t parts = 1;

 private:
  ir::Attention attention_;
  const std::int32_t* offset_;
  std::optional<Heads> bias_;
  std::optional<Strided<const std::int32_t>> first_keys_;
  std::optional<ConstMatrix> sinks_, slopes_;
};

class Forward final : public AttentionKernel {
 public:
  Forward(const plan::Call& call, const Environment& environment)
      : AttentionKernel(call.inputs, call, environment),
        out_(call.results[0], environment),
        logsumexp_(call.results[1], environment, 1, 2),
        values_(reserve_panel(keys, value_width)) {
    divide(tasks(), cost(), environment.threads);
  }

  void run(Share share) override {
    const Range mine = share.of(tasks());
    const std::int64_t seen = visible_to(queries - 1);
    Lookahead lookahead;
    for (std::int64_t task = mine.begin; task < mine.end; ++task) {
      const std::int64_t example = task / parts / key_heads;
      const std::int64_t key_head = task / parts % key_heads;
      if (task == mine.begin || task % parts == 0) {
        pack(k(example, key_head).transposed(), key_width, seen, keys_transposed.in(share));
        pack(v(example, key_head), seen, value_width, values_.in(share));
        request_keys(task / parts + 1, lookahead);
      }
      for (std::int64_t index = task % parts; index < blocks_per_key_head; index += parts) {
        attend(block_at(example, key_head, index), share, lookahead);
      }
    }
  }

 private:
  void attend(const Block& block, Share share, Lookahead& lookahead) const {
    request(lookahead, block.of(out_), block.queries, value_width);
    compute_scores(block, share, lookahead);
    for (std::int64_t row = 0; row < block.queries; ++row) {
      *block.of(logsumexp_).row(row) = softmax_row(score_row(block, row, share));
    }
    multiply(scores.in(share), values_.in(share).from_row(block.first_key), block.of(out_),
             {block.queries, value_width, block.keys, false, &lookahead});
  }

  Heads out_, logsumexp_;
  ScratchPanel values_;
};

/// All queries of a key head add to its gradients. A share that starts in the middle of one keeps
/// its sums for that head in its scratch area, and they are added at the end.
class Backward final : public AttentionKernel {
 public:
  Backward(const plan::Call& call, const Environment& environment)
      : AttentionKernel(std::span(call.inputs).subspan(3), call, environment),
        d_out_(call.inputs[2], environment),
        d_q_(call.results[0], environment),
        d_k_(call.results[1], environment),
        d_v_(call.results[2], environment),
        keys_(reserve_panel(keys, key_width)),
        values_transposed_(reserve_panel(value_width, keys)),
        d_scores_(reserve_panel(block_queries, keys)),
        cap_slopes_(reserve_panel(1, keys)),
        block_(reserve_panel(block_queries, std::max(key_width, value_width))),
        own_d_k_(reserve_panel(parts > 1 ? keys : 0, key_width)),
        own_d_v_(reserve_panel(parts > 1 ? keys : 0, value_width)) {
    divide(tasks(), 2.5 * cost(), environment.threads);
  }

  void run(Share share) override {
    const Range mine = share.of(tasks());
    for (std::int64_t head = mine.begin / parts; head * parts < mine.end; ++head) {
      differentiate_head(head / key_heads, head % key_heads,
                         {mine.begin - head * parts, mine.end - head * parts}, share);
    }
  }

  void finish(std::byte* scratch) override {
    for (int index = 1; index < shares(); ++index) {
      const Share share{index, shares(), scratch + index * scratch_bytes()};
      const std::int64_t first = share.of(tasks()).begin;
      if (first % parts == 0) continue;
      const std::int64_t head = first / parts;
      put_rows(own_d_k_.in(share), keys, key_width, d_k_(head / key_heads, head % key_heads), true);
      put_rows(own_d_v_.in(share), keys, value_width, d_v_(head / key_heads, head % key_heads),
               true);
    }
  }

 private:
  /// `own` are the parts of this head that the share has, and may reach beyond them.
  void differentiate_head(std::int64_t example, std::int64_t key_head, Range own,
                          Share share) const {
    const std::int64_t seen = visible_to(queries - 1);
    pack(k(example, key_head).transposed(), key_width, seen, keys_transposed.in(share));
    pack(k(example, key_head), seen, key_width, keys_.in(share));
    pack(v(example, key_head).transposed(), value_width, seen, values_transposed_.in(share));
    const Matrix d_k = own.begin > 0 ? own_d_k_.in(share) : d_k_(example, key_head);
    const Matrix d_v = own.begin > 0 ? own_d_v_.in(share) : d_v_(example, key_head);
    Lookahead lookahead;
    request_keys(example * key_heads + key_head + 1, lookahead);
    request(lookahead, d_k, seen, key_width);
    request(lookahead, d_v, seen, value_width);
    // The last block tends to see the most keys, so it goes first and the others add to it.
    bool accumulate = false;
    for (std::int64_t index = blocks_per_key_head - 1; index >= 0; --index) {
      if (index % parts < own.begin || index % parts >= own.end) continue;
      const Block block = block_at(example, key_head, index);
      for (std::int64_t key = 0; key < keys && !accumulate; ++key) {
        if (key >= block.first_key && key < block.first_key + block.keys) continue;
        std::fill_n(d_k.row(key), key_width, 0.0F);
        std::fill_n(d_v.row(key), value_width, 0.0F);
      }
      differentiate(block, d_k.from_row(block.first_key), d_v.from_row(block.first_key),
                    std::exchange(accumulate, true), share, lookahead);
    }
  }

  void differentiate(const Block& block, Matrix d_k, Matrix d_v, bool accumulate, Share share,
                     Lookahead& lookahead) const {
    const Matrix d_scores = d_scores_.in(share);
    const Matrix packed = block_.in(share);
    request(lookahead, block.of(d_q_), block.queries, key_width);
    request(lookahead, block.of(d_out_), block.queries, value_width);
    compute_scores(block, share, lookahead);
    pack(block.of(d_out_), block.queries, value_width, packed);
    multiply(packed, values_transposed_.in(share).from_column(block.first_key), d_scores,
             {block.queries, block.keys, value_width, false, &lookahead});
    for (std::int64_t row = 0; row < block.queries; ++row) {
      softmax_row_gradient(score_row(block, row, share), d_scores.row(row),
                           cap_slopes_.in(share).data);
    }
    multiply(scores.in(share).transposed(), packed, d_v,
             {block.keys, value_width, block.queries, accumulate, &lookahead});
    pack(block.of(q), block.queries, key_width, packed);
    multiply(d_scores.transposed(), packed, d_k,
             {block.keys, key_width, block.queries, accumulate, &lookahead});
    multiply(d_scores, keys_.in(share).from_row(block.first_key), block.of(d_q_),
             {block.queries, key_width, block.keys, false, &lookahead});
  }

  Heads d_out_, d_q_, d_k_, d_v_;
  ScratchPanel keys_, values_transposed_, d_scores_, cap_slopes_, block_, own_d_k_, own_d_v_;
};

}  // namespace

KernelPtr make_attention(const plan::Call& call, const Environment& environment) {
  if (call.op == ir::Op::attention) return std::make_unique<Forward>(call, environment);
  return std::make_unique<Backward>(call, environment);
}

}  // namespace einloom::cpu
