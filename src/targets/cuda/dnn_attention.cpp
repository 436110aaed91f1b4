// Describing attention to cuDNN, on whole rows or on the sequences that are packed in them.
#include <fmt/ranges.h>

#include <algorithm>

#include "base/dtype.h"
#include "targets/cuda/attention.h"
#include "targets/cuda/kernel_writer.h"

namespace einloom::cuda {
namespace {

// Without atomics the gradient keeps every score, in bf16. Up to 256 MiB that is worth repeating
// its bits.
constexpr std::int64_t most_kept_scores = std::int64_t{1} << 27;
// cuDNN's grid grows with the sequences that there is room for, so it gets none for shorter ones.
constexpr std::int64_t shortest_mean_sequence = 8;

bool is_row_major(const plan::View& view) {
  return view.offset == 0 && plan::is_dense(view, plan::row_major_order(view.shape.size()));
}

/// Whether every row starts on a multiple of 16 bytes, and no two overlap.
bool suits_dnn(const plan::View& view) {
  for (int axis = 0; axis < 3; ++axis) {
    if (view.shape[axis] > 1 && (view.strides[axis] < view.shape[3] || view.strides[axis] % 8 != 0))
      return false;
  }
  return view.offset % 8 == 0 && view.shape[3] % 8 == 0;
}

/// Whether the tokens of all rows lie evenly apart, each with all its heads.
bool is_one_run_of_tokens(const plan::View& view) {
  return view.strides[1] >= view.shape[2] * view.strides[2] &&
         (view.shape[0] == 1 || view.strides[0] == view.shape[1] * view.strides[1]);
}

Strided heads_first(const plan::View& view) {
  Shape strides = view.strides;
  for (int axis = 2; axis >= 0; --axis) {
    if (view.shape[axis] == 1) strides[axis] = strides[axis + 1] * view.shape[axis + 1];
  }
  const plan::View turned = plan::permuted({{view.buffer, 0, strides}, view.shape}, {0, 2, 1, 3});
  return {turned.shape, turned.strides};
}

bool is_constant_zero(const Launches& launches, const plan::View& offset) {
  const plan::Buffer& buffer = launches.buffer(offset);
  return buffer.array && buffer.array->values()[offset.offset] == 0;
}

bool is_for_dnn(const Launches& launches, const plan::Call& call) {
  const AttentionTensors t(call);
  if (launches.dtype(t.q) != DType::bf16 || t.has_bias() ||
      (t.options.causal && !is_constant_zero(launches, t.offset)) ||
      !std::ranges::all_of(t.inputs.first(3), suits_dnn) || !is_row_major(t.out) ||
      !is_row_major(t.logsumexp) || (t.is_gradient && !is_row_major(call.inputs[2]))) {
    return false;
  }
  return !t.options.has_first_keys ||
         (t.options.causal && t.q.shape[1] == t.k.shape[1] && t.q.shape[1] > 1 &&
          t.q.shape[0] * t.q.shape[1] < (1 << 28) &&
          std::ranges::all_of(t.inputs.first(3), is_one_run_of_tokens));
}

FusedAttention on_whole_rows(const plan::Call& call) {
  const AttentionTensors t(call);
  const Shape& rows = t.logsumexp.shape;
  FusedAttention attention{
      .gradient = t.is_gradient,
      .causal = t.options.causal,
      .uses_atomics = t.is_gradient && element_count(rows) > most_kept_scores / t.k.shape[1],
      .scale = static_cast<float>(t.options.scale),
      .q = heads_first(t.q),
      .k = heads_first(t.k),
      .v = heads_first(t.v),
      .out = heads_first(t.out),
      .logsumexp = {{rows[0], rows[1], rows[2], 1}, {rows[1] * rows[2], rows[2], 1, 1}}};
  if (t.is_gradient) {
    attention.d_q = heads_first(call.results[0]);
    attention.d_k = heads_first(call.results[1]);
    attention.d_v = heads_first(call.results[2]);
  }
  return attention;
}

/// In the order of the operands.
std::vector<Strided*> tensors_of(FusedAttention& a) {
  if (!a.gradient) return {&a.q, &a.k, &a.v, &a.out, &a.logsumexp};
  return {&a.q, &a.k, &a.v, &a.out, &a.logsumexp, &a.out, &a.d_q, &a.d_k, &a.d_v};
}

FusedAttention on_sequences(FusedAttention attention) {
  const Shape queries = attention.q.shape;
  attention.packed_tokens = queries[0] * queries[2];
  attention.uses_atomics = attention.gradient;
  // The front end sizes its own sums by a token's stride, so the heads must lie within that.
  attention.logsumexp.strides = {queries[2] * queries[1], 1, queries[1], 1};
  for (Strided* tensor : tensors_of(attention))
    tensor->shape[0] = queries[0] * divide_up(queries[2], shortest_mean_sequence);
  return attention;
}

/// Adds the kernel that finds the sequences, and their operands. Gives the `is_done` of `DnnShare`.
plan::View add_sequences(Launches& launches, const AttentionTensors& t, FusedAttention attention,
                         std::vector<Operand>& operands) {
  const std::int64_t sequences = attention.q.shape[0];
  const std::int64_t pitch = round_up(sequences + 1, 2);  // 16 bytes
  Shape strides;
  for (const Strided* tensor : tensors_of(attention)) strides.push_back(tensor->strides[2]);
  const plan::View lengths = launches.temporary(DType::i32, {sequences});
  const plan::View offsets = launches.temporary(DType::i64, {std::ssize(strides), pitch});
  plan::View is_packed = launches.temporary(DType::boolean, {1});

  KernelWriter out(launches, "sequences.cuh");
  const std::string first_keys = out.read_rows(t.inputs[t.slots.first_keys]);
  const std::vector results = {out.write(launches.temporary(DType::i32, {sequences})),
                               out.write(lengths), out.write(offsets), out.write(is_packed)};
  out.line("constexpr long long strides[] = {{{}}};", fmt::join(strides, ", "));
  out.line("find_sequences({{{}, {}, {}}}, {}, strides, {}, {});", t.q.shape[0], t.q.shape[1],
           sequences, first_keys, pitch, fmt::join(results, ", "));
  out.launch("find_sequences", usual_threads);

  operands.insert(operands.end(), 2, reading(lengths));
  for (std::int64_t i = 0; i < std::ssize(strides); ++i)
    operands.push_back({offsets.buffer, i * pitch});
  return is_packed;
}

}  // namespace

DnnShare add_dnn_attention(Launches& launches, const plan::Call& call) {
  if (!is_for_dnn(launches, call)) return {};
  const AttentionTensors t(call);
  const bool packs = t.options.has_first_keys;
  const FusedAttention attention = packs ? on_sequences(on_whole_rows(call)) : on_whole_rows(call);
  Launch launch{
      .label = fmt::format("cuDNN {} {}{}{}", name_of(call.op), to_text(t.q.shape),
                           packs ? " packed" : "", attention.uses_atomics ? " with atomics" : ""),
      .routine = launches.gpu().routine(attention),
      .operands = {reading(t.q), reading(t.k), reading(t.v)},
      .uses_dnn = true};
  if (launch.routine == nullptr) return {.has_declined = true};

  const plan::View logsumexp =
      packs ? launches.temporary(DType::f32, t.logsumexp.shape, {0, 2, 1}) : t.logsumexp;
  std::vector<Operand>& operands = launch.operands;
  if (t.is_gradient) {
    if (packs) launches.copy(t.logsumexp, logsumexp);
    operands.insert(operands.end(), {reading(t.out), reading(logsumexp), reading(call.inputs[2])});
    for (const plan::View& result : call.results) operands.push_back(writing(result));
  } else {
    operands.insert(operands.end(), {writing(t.out), writing(logsumexp)});
  }
  DnnShare share{.is_all = !packs};
  if (packs) share.is_done = add_sequences(launches, t, attention, operands);
  launches.add(std::move(launch));
  if (packs && !t.is_gradient) launches.copy(logsumexp, t.logsumexp);
  return share;
}

}  // namespace einloom::cuda
