// The usual layers, as functions of their input and weights. Weights have PyTorch's layouts.
// Pass `{}` for a scale or bias that a layer does not have.
#pragma once

#include <einloom/tensor.h>

#pragma GCC visibility push(default)
namespace einloom {

/// `x[... in]` times `weight[out in]`, plus `bias[out]`.
Tensor linear(Tensor x, Tensor weight, Tensor bias = {}, Here here = Here::current());

/// The rows of `table[vocabulary width]` for integer `tokens` of any shape.
Tensor embedding(Tensor tokens, Tensor table, IndexOptions options = {},
                 Here here = Here::current());

/// A mixture of experts: `x[... used in]` times the matrices of `weight[experts out in]` that the
/// integers `indices[... used]` pick, giving `[... used out]`. With `x[... 1 in]`, all the experts
/// of a token read one row. Work and memory grow with the experts used, not with those there are.
Tensor expert_linear(Tensor x, Tensor weight, Tensor indices, IndexOptions options = {},
                     Here here = Here::current());

/// Options of the norms.
struct NormOptions {
  /// Added to the variance or the mean square.
  double epsilon = 1e-5;
};

/// Zero mean and unit variance along the last axis, then `scale` and `bias`.
Tensor layer_norm(Tensor x, Tensor scale = {}, Tensor bias = {}, NormOptions options = {},
                  Here here = Here::current());
/// Unit mean square along the last axis, then `scale`.
Tensor rms_norm(Tensor x, Tensor scale = {}, NormOptions options = {}, Here here = Here::current());
/// Zero mean and unit variance within each group of channels of `x[b c spatial...]`, then
/// `scale[c]` and `bias[c]`.
Tensor group_norm(Tensor x, WholeNumber groups, Tensor scale = {}, Tensor bias = {},
                  NormOptions options = {}, Here here = Here::current());

/// Options of `batch_norm`.
struct BatchNormOptions {
  /// Added to the variance.
  double epsilon = 1e-5;
  /// The share of a batch in the running statistics.
  double momentum = 0.1;
  /// Whether training too uses the running statistics and leaves them alone, as `eval()` does.
  bool frozen = false;
};

/// Zero mean and unit variance for each channel of `x[b c ...]`, then `scale[c]` and `bias[c]`.
/// Training uses the statistics of the batch, and updates the running ones, which are states `[c]`
/// (`Trace::state`). Anything else uses the running ones. Without them, it is always the batch's.
Tensor batch_norm(Tensor x, Tensor running_mean, Tensor running_variance, Tensor scale = {},
                  Tensor bias = {}, BatchNormOptions options = {}, Here here = Here::current());

/// Options of `rope`.
struct RopeOptions {
  /// The integer position of each token, `[t]` or `[b t]`. By default, they count from 0.
  Tensor positions;
  /// Pair i turns by `position * base^(-2i / dimensions)`.
  double base = 10000;
  /// How many leading channels of each head rotate. By default, all do.
  OptionalWholeNumber dimensions;
  /// Whether pairs are neighbouring channels (ggml's normal mode), not the two halves (NEOX).
  bool interleaved = false;
  /// What divides the angle of each pair, as Llama 3's `rope_freqs.weight` does. One number serves
  /// all pairs, which scales the positions linearly.
  std::vector<double> divisors;
};

/// Rotary position embedding of `x[b t h d]`.
Tensor rope(Tensor x, const RopeOptions& options = {}, Here here = Here::current());

/// Options of `attention`.
struct AttentionOptions {
  /// Whether a query sees only the keys up to its own position.
  bool causal = false;
  /// With `causal`, the position of the first query among the keys, as an i32 scalar. By default,
  /// the last query is at the last key.
  Tensor offset;
  /// Broadcasts to the scores, `[b h t s]`. A bool mask is true for the keys that may be seen;
  /// a float mask is added to the scores.
  Tensor mask;
  /// The factor on the scores. By default, `1 / sqrt(d)`.
  std::optional<double> scale;
  /// With `causal`, how many keys a query sees, the one at its own position included.
  OptionalWholeNumber window;
  /// The first key that each query sees, as integers `[t]` or `[b t]`: where its example starts, if
  /// several are packed in a row. Unlike a mask, it saves the work on the keys that it hides.
  Tensor first_keys;
  /// Scaled scores become `cap * tanh(score / cap)`, before the mask is added.
  std::optional<double> cap;
  /// `[h]`: for each head, a score that takes its share of the softmax and has no value.
  Tensor sinks;
  /// `[h]`, for ALiBi: scores fall by the head's slope times the distance from query to key. A
  /// float mask takes the place of the negated distances, and is multiplied by the slope.
  Tensor slopes;
  /// The rate of `dropout` on the attention weights. Above 0, training holds all `[b h t s]`
  /// scores.
  double dropout = 0;
};

/// Scaled dot-product attention of `queries[b t h d]` over `keys[b s g d]` and `values[b s g e]`,
/// giving `[b t h e]`. Each of the g key heads serves h / g neighbouring query heads.
Tensor attention(Tensor queries, Tensor keys, Tensor values, const AttentionOptions& options = {},
                 Here here = Here::current());

/// Options of `linear_recurrence`.
struct RecurrenceOptions {
  /// The factor on the state at each token. It broadcasts to `[b t h k]`. By default, 1.
  Tensor decay;
  /// `[h k]`. With it, `decay` holds time steps `[b t h 1]`, and the factor is
  /// `exp(step * rate)`, as in Mamba.
  Tensor rates;
  /// Both or neither; they broadcast to `[b t h k]`. The gated delta rule has `probe = decay * key`
  /// and `erase = -beta * key`, with `beta * value` as its values.
  ///@{
  Tensor probe;
  Tensor erase;
  ///@}
  /// The state before the first token. It broadcasts to `[b h v k]`. By default, zeros.
  Tensor state;
  /// Bool `[t]` or `[b t]`: the tokens before which the state is cleared, such as the first of each
  /// example that is packed in a row.
  Tensor starts;
};

/// What `linear_recurrence` gives.
struct RecurrenceResult {
  /// `[b t h v]`.
  Tensor outputs;
  /// `[b h v k]`: the state after the last token.
  Tensor state;
};

/// The recurrence of Mamba, the gated delta rule, RWKV and gated linear attention, for
/// `queries[b t g k]`, `keys[b t g k]` and `values[b t h v]`. Each of the g key heads serves h / g
/// neighbouring heads. A head's state is a matrix `S[v k]`, and at each token
///
///     S = S diag(decay) + (S probe) erase' + value key'
///     output = S query
RecurrenceResult linear_recurrence(Tensor queries, Tensor keys, Tensor values,
                                   const RecurrenceOptions& options = {},
                                   Here here = Here::current());

/// The weights of one layer and direction of an LSTM or a GRU. Their rows are those of each gate in
/// turn: input, forget, cell and output for an LSTM, and reset, update and new for a GRU.
struct RnnWeights {
  /// `[gates*h in]`.
  Tensor weight_ih;
  /// `[gates*h h]`.
  Tensor weight_hh;
  /// `[gates*h]`, or none.
  ///@{
  Tensor bias_ih;
  Tensor bias_hh;
  ///@}
};

/// Options of `lstm` and `gru`.
struct RnnOptions {
  /// The hidden state before the first step. It broadcasts to `[b h]`. By default, zeros.
  Tensor hidden;
  /// The same for the cell of an LSTM.
  Tensor cell;
  /// Integers `[b]`: how many leading steps of each example count, as with `pack_padded_sequence`.
  /// The others give zeros and leave the state alone.
  Tensor lengths;
  /// Whether it runs from the last step to the first. Each output stays at the place of its input.
  bool reverse = false;
};

/// What `lstm` and `gru` give.
struct RnnResult {
  /// `[b t h]`.
  Tensor outputs;
  /// `[b h]`: the hidden state after the step that runs last.
  Tensor hidden;
  /// The same for the cell. A GRU has none.
  Tensor cell;
};

/// One layer and direction of PyTorch's `LSTM`, on `x[b t in]`.
RnnResult lstm(Tensor x, const RnnWeights& weights, const RnnOptions& options = {},
               Here here = Here::current());
/// One layer and direction of PyTorch's `GRU`, on `x[b t in]`.
RnnResult gru(Tensor x, const RnnWeights& weights, const RnnOptions& options = {},
              Here here = Here::current());

/// One size for all spatial axes, or a size for each.
struct Sizes {
  /// From `2` or `{2, 3}`.
  Sizes(std::int64_t size) : list{size} {}
  Sizes(std::floating_point auto size) = delete;
  Sizes(std::initializer_list<std::int64_t> sizes) : list(sizes) {}

  /// The sizes as given.
  Shape list;
};

/// Options of the convolutions.
struct ConvolutionOptions {
  /// The distance between windows.
  Sizes stride = 1;
  /// The zeros on both sides of each spatial axis.
  Sizes padding = 0;
  /// The distance between the taps of the kernel.
  Sizes dilation = 1;
  /// Into how many independent groups the channels are split.
  std::int64_t groups = 1;
  /// For `transposed_convolution` only: added to the end of each axis of the result.
  Sizes output_padding = 0;
};

/// Convolves `x[b c spatial...]` with `weight[out c/groups kernel...]` and adds `bias[out]`,
/// over one to three spatial axes.
Tensor convolution(Tensor x, Tensor weight, Tensor bias = {},
                   const ConvolutionOptions& options = {}, Here here = Here::current());
/// The transpose of `convolution`, with `weight[c out/groups kernel...]`.
Tensor transposed_convolution(Tensor x, Tensor weight, Tensor bias = {},
                              const ConvolutionOptions& options = {}, Here here = Here::current());

/// Options of pooling.
struct PoolOptions {
  /// The distance between windows. By default, their size.
  std::optional<Sizes> stride;
  /// Added on both sides of each spatial axis, at most half a window.
  Sizes padding = 0;
  /// Whether the last window may reach past the end of the padding, so that no pixel is left out.
  bool ceil_mode = false;
  /// Whether `average_pool` counts the padding as zeros, or leaves it out.
  bool count_include_pad = true;
};

/// The largest value in each window of `x[b c spatial...]`.
Tensor max_pool(Tensor x, const Sizes& window, const PoolOptions& options = {},
                Here here = Here::current());
/// The mean of each window of `x[b c spatial...]`.
Tensor average_pool(Tensor x, const Sizes& window, const PoolOptions& options = {},
                    Here here = Here::current());

/// Pooling of `x[b c spatial...]` to a given size. Along an axis of n pixels, window i of m reaches
/// from `floor(i n / m)` up to `ceil((i + 1) n / m)`.
///@{
Tensor adaptive_max_pool(Tensor x, const Sizes& size, Here here = Here::current());
Tensor adaptive_average_pool(Tensor x, const Sizes& size, Here here = Here::current());
///@}

/// PyTorch's modes of `interpolate`. `linear` is also its bilinear and trilinear, and `cubic` its
/// bicubic. `nearest` goes by the pixels' first corners, and `nearest_exact` by their centres.
enum class Interpolation { nearest, nearest_exact, linear, cubic };

/// Options of `interpolate`.
struct InterpolateOptions {
  /// How a value between pixels is found.
  Interpolation mode = Interpolation::nearest;
  /// For `linear` and `cubic`: whether the centres of the corner pixels meet, not their outer
  /// edges.
  bool align_corners = false;
};

/// `x[b c spatial...]` resized to `size`, over one to three spatial axes.
Tensor interpolate(Tensor x, const Sizes& size, InterpolateOptions options = {},
                   Here here = Here::current());

/// How much `pad` adds to one axis.
struct Margin {
  /// How many elements come before the first.
  std::int64_t before = 0;
  /// How many come after the last.
  std::int64_t after = 0;
};

/// Surrounds the last `margins.size()` axes, in order, with `value`.
Tensor pad(Tensor x, const std::vector<Margin>& margins, double value = 0,
           Here here = Here::current());

/// What `pad` puts before and after `a b c`.
enum class PadMode {
  constant,   ///< `0 0 | a b c | 0 0`
  reflect,    ///< `c b | a b c | b a`. The margins must be shorter than the axis.
  replicate,  ///< `a a | a b c | c c`
  circular,   ///< `b c | a b c | a b`
};

/// Surrounds the last `margins.size()` axes, in order, as `mode` says.
Tensor pad(Tensor x, const std::vector<Margin>& margins, PadMode mode, Here here = Here::current());

/// In training, zeroes each element with probability `rate` and scales the rest to keep the mean.
Tensor dropout(Tensor x, double rate, Here here = Here::current());

/// The loss of each row of `logits[... classes]` for its integer label, unreduced. Where `mask` is
/// false or 0 the loss is 0 and the label is ignored; a float mask weighs the rows. Any other
/// label out of range gives NaN.
Tensor cross_entropy(Tensor logits, Tensor labels, Tensor mask = {}, Here here = Here::current());

}  // namespace einloom
#pragma GCC visibility pop
