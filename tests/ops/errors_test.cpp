// What the ops say about a user's mistake.
#include "support/errors.h"

#include <einloom/audio.h>
#include <einloom/error.h>
#include <einloom/layers.h>

#include "ops/builder.h"
#include "support/graphs.h"

namespace einloom::testing {
namespace {

/// A trace to make mistakes in.
class OpErrors : public ::testing::Test {
 protected:
  Tensor x(const Shape& shape) { return t.full(shape, 0); }
  Tensor ints(const Shape& shape) { return t.full(shape, 0, DType::i32); }

  Trace t = std::make_shared<Builder>()->trace();
};

// Every message must also start from the caller's line and group.
#define EXPECT_REFUSED(call, text)               \
  EXPECT_TRUE(fails_with(                        \
      [&] {                                      \
        const Group group = t.group("block", 3); \
        (void)(call);                            \
      },                                         \
      {"errors_test.cpp:", " (block.3): ", text}))

TEST_F(OpErrors, OfResizing) {
  const Tensor image = x({1, 2, 3, 4});
  EXPECT_REFUSED(interpolate(image, {2, 2, 2}), "does not fit 2 spatial axes");
  EXPECT_REFUSED(interpolate(image, 0), "between 1 and 2^24");
  EXPECT_REFUSED(interpolate(image, 2, {.align_corners = true}), "linear or cubic");
  EXPECT_REFUSED(pad(image, {{0, 4}}, PadMode::reflect), "too short to fill a margin of 4");
  EXPECT_REFUSED(pad(x({2, 0}), {{1, 0}}, PadMode::replicate), "too short");
  EXPECT_REFUSED(max_pool(image, 8, {.stride = 2, .ceil_mode = true}), "does not fit an image");
  EXPECT_REFUSED(adaptive_average_pool(x({1, 2, 0}), 1), "no pixels");
  EXPECT_REFUSED(stack({x({2}), x({3})}), "piece 1 is f32[3]");
  EXPECT_REFUSED(stack({x({2})}, 2), "has no axis 2");
}

TEST_F(OpErrors, OfSequencesAndSignals) {
  const RnnWeights weights = {x({8, 3}), x({8, 2})};
  EXPECT_REFUSED(gru(x({1, 5, 3}), weights), "weight_ih must be [3h 3]");
  EXPECT_REFUSED(lstm(x({5, 3}), weights), "[batch time features]");
  EXPECT_REFUSED(lstm(x({1, 1 << 20, 3}), weights), "past the limit");
  EXPECT_REFUSED(lstm(x({1, 5, 3}), weights, {.cell = x({3})}), ".cell is f32[3]");
  EXPECT_REFUSED(lstm(x({1, 5, 3}), weights, {.lengths = x({1})}), "must be integers [1]");
  EXPECT_REFUSED(stft(x({300}), {.center = false}), "shorter than a frame of 400");
  EXPECT_REFUSED(stft(x({900}), {.n_fft = 1 << 20}), "from 1 to 8192");
  EXPECT_REFUSED(stft(x({900}), {.window = x({401})}), "from 1 to n_fft");
  EXPECT_REFUSED(mel_spectrogram(x({900}), {.f_min = 9000}), "to f_max, 8000 Hz");
}

TEST_F(OpErrors, OfCustomGradients) {
  const auto summed = [](Tensor dy) { return sum(dy); };
  const auto alone = [](Tensor dy) { return std::vector{dy}; };
  EXPECT_REFUSED(custom_gradient(x({2}), x({2}), summed), "its gradient cannot be f32[]");
  EXPECT_REFUSED(custom_gradient(ints({2}), x({}), summed), "y must be a float");
  EXPECT_REFUSED(custom_gradient(x({2}), {x({2}), x({2})}, alone), "2 gradients, not 1");
}

TEST_F(OpErrors, NameTheLineTheGroupsTheCallAndTheShapes) {
  const Group outer = t.group("block", 3);
  const Group inner = t.group("mlp");
  const int line = __LINE__ + 2;
  try {
    (void)(x({32, 768}) + ints({512}));
    ADD_FAILURE() << "nothing was thrown";
  } catch (const Error& error) {
    EXPECT_EQ(error.what(), "errors_test.cpp:" + std::to_string(line) +
                                " (block.3.mlp): add: the shapes do not broadcast: axis -1 is 768 "
                                "in one and 512 in another\n  inputs: f32[32 768], i32[512]");
  }
}

TEST_F(OpErrors, LeaveTheTraceUsable) {
  EXPECT_REFUSED(sum(x({2}), 1), "sum: f32[2] has no axis 1");
  EXPECT_REFUSED(mean(x({2}), -2), "mean: f32[2] has no axis -2");
  EXPECT_EQ(sum(x({2, 3}), 1).shape(), Shape{2});
}

TEST_F(OpErrors, OfElementwiseOps) {
  EXPECT_REFUSED(x({2}) > x({3}), "greater: the shapes do not broadcast");
  EXPECT_REFUSED(where(x({2}), x({3}), 0), "where: the shapes do not broadcast");
  EXPECT_REFUSED(ints({2}) + 3000000000, "add: 3000000000 does not fit i32");
  EXPECT_REFUSED(-(x({2}) > 0), "negate: bool has no negative");
  EXPECT_REFUSED(x({2}).as(DType::i64), "cast: a Tensor cannot be i64; use i32");
  EXPECT_TRUE(fails_with([] { maximum(1, 2); }, {"errors_test.cpp:", "must be a Tensor"}));
}

TEST_F(OpErrors, OfMovement) {
  EXPECT_REFUSED(reshape(x({2, 3}), {4, -1}), "6 elements of [2 3] do not fill the shape [4 -1]");
  EXPECT_REFUSED(reshape(x({2, 3}), {-1, -1}), "reshape: only one size of [-1 -1] may be -1");
  EXPECT_REFUSED(permute(x({2, 3}), {0}), "permute: f32[2 3] needs 2 axes, not 1");
  EXPECT_REFUSED(permute(x({2, 3}), {1, -1}), "permute: axis 1 of f32[2 3] is named twice");
  EXPECT_REFUSED(expand(x({2, 3}), {3}), "expand: f32[2 3] does not broadcast to [3]");
  EXPECT_REFUSED(cat({x({2, 3}), x({4, 5})}, 0), "other axis\n  inputs: f32[2 3], f32[4 5]");
  EXPECT_REFUSED(cat({x({2, 3}), x({2})}, 1), "cat: the pieces must have the same rank");
  EXPECT_REFUSED(split(x({5}), {2, 2}, 0), "the sizes [2 2] do not add up to axis 0 of f32[5]");
  EXPECT_REFUSED(slice(x({5}), 0, {.step = 0}), "slice: the step is 0");
  EXPECT_REFUSED(roll(x({5}), 1, 1), "roll: f32[5] has no axis 1");
  EXPECT_REFUSED(x({5})[-6], "position -6 is outside axis 0 of f32[5]");
  EXPECT_REFUSED((x({5})[{0, 0}]), "2 subscripts are too many for f32[5]");
  EXPECT_REFUSED(pad(x({5}), {{-1, 0}}), "pad: the margins -1 and 0 must be between");
  EXPECT_TRUE(fails_with([] { cat({}, 0); }, {"errors_test.cpp:", "cat: there are no pieces"}));
}

TEST_F(OpErrors, OfReductionsAndIndexing) {
  EXPECT_REFUSED(max(x({2, 0}), 1), "max: an empty axis of f32[2 0] has no extreme");
  EXPECT_REFUSED(min(x({0})), "min: an empty axis of f32[0] has no extreme");
  EXPECT_REFUSED(argmax(x({0})), "argmax: an empty axis of f32[0] has no extreme");
  EXPECT_REFUSED(argmin(x({0})), "argmin: an empty axis of f32[0] has no extreme");
  EXPECT_REFUSED(softmax(x({})), "softmax: f32[] has no axis -1");
  EXPECT_REFUSED(top_k(x({5}), 6), "top_k: axis -1 of f32[5] has no 6 largest");
  EXPECT_REFUSED(take(x({5}), x({2})), "take: indices must be integers, not f32[2]");
  EXPECT_REFUSED(gather(x({4, 5}), ints({3, 2}), 1), "indices i32[3 2] must have the rank of");
  EXPECT_REFUSED(scatter(x({5}), ints({2}), x({3}), 0), "f32[3] does not broadcast to [2]");
  EXPECT_REFUSED(embedding(ints({2}), x({5})), "must be [vocabulary width], not f32[5]");
}

TEST_F(OpErrors, OfLayers) {
  EXPECT_REFUSED(linear(x({2, 3}), x({3, 4})), "but they are f32[2 3] and f32[3 4]");
  EXPECT_REFUSED(linear(x({2, 3}), x({4, 3}), x({3})), "linear: the bias must be [4], not f32[3]");
  EXPECT_REFUSED(layer_norm(x({2, 3}), x({2})), "layer_norm: the scale must be [3], not f32[2]");
  EXPECT_REFUSED(rms_norm(x({3}), {}, {.epsilon = -1}), "rms_norm: epsilon is -1");
  EXPECT_REFUSED(group_norm(x({2, 6, 3}), 4), "with channels that split into 4 groups");
  EXPECT_REFUSED(rope(x({2, 4})), "rope: x must be [batch time heads channels], not f32[2 4]");
  EXPECT_REFUSED(rope(x({1, 2, 1, 8}), {.divisors = {1, 2}}), "one for each pair");
  EXPECT_REFUSED(rope(x({1, 2, 1, 8}), {.divisors = {0}}), "a divisor is 0");
  EXPECT_REFUSED(rope(x({1, 2, 1, 5})), "rope: the rotated channels must be even in number");
  EXPECT_REFUSED(rope(x({1, 2, 1, 4}), {.positions = ints({3})}), "must be i32 [t] or [b t]");
  EXPECT_REFUSED(dropout(x({2}), 1.5), "dropout: the rate is 1.5; it must be between 0 and 1");
  EXPECT_REFUSED(cross_entropy(x({2, 3}), x({2})), "but they are f32[2 3] and f32[2]");
  EXPECT_REFUSED(cross_entropy(x({2, 3}), ints({2}), x({3})), "f32[3] does not broadcast to [2]");
}

TEST_F(OpErrors, OfAttention) {
  Tensor q = x({1, 5, 4, 8});
  Tensor k = x({1, 7, 3, 8});
  EXPECT_REFUSED(attention(q, k, k), "attention: the query heads must be a multiple of the key");
  EXPECT_REFUSED(attention(q, k, q), "inputs: f32[1 5 4 8], f32[1 7 3 8], f32[1 5 4 8]");
  EXPECT_REFUSED(attention(q, q, q, {.mask = x({5, 4})}), "mask must broadcast to the scores");
  EXPECT_REFUSED(attention(q, q, q, {.offset = ints({})}), "an offset needs .causal = true");
  EXPECT_REFUSED(attention(q, q, q, {.causal = true, .offset = x({})}), "must be one i32");
  EXPECT_REFUSED(attention(q, q, q, {.window = 2}), "a window needs .causal = true");
  EXPECT_REFUSED(attention(q, q, q, {.causal = true, .window = 0}), "the window is 0");
  EXPECT_REFUSED(attention(q, q, q, {.first_keys = x({5})}), "first keys must be i32 [t] or [b t]");
  EXPECT_REFUSED(attention(q, q, q, {.cap = 0}), "the cap is 0; it must be finite and above 0");
  EXPECT_REFUSED(attention(q, q, q, {.sinks = x({3})}), "one number for each query head");
}

TEST_F(OpErrors, OfExpertsAndRecurrences) {
  EXPECT_REFUSED(expert_linear(x({5, 4}), x({3, 2, 4}), ints({5, 2})),
                 "but they are f32[5 4], f32[3 2 4] and i32[5 2]");
  EXPECT_REFUSED(expert_linear(x({5, 3, 4}), x({3, 2, 4}), ints({5, 2})), "x is [... used in] or");
  EXPECT_REFUSED(expert_linear(x({1, 4}), x({0, 2, 4}), ints({2})), "needs at least one expert");
  Tensor k = x({1, 5, 2, 8});
  EXPECT_REFUSED(linear_recurrence(k, k, x({1, 5, 3, 8})), "must be a multiple of the key heads");
  EXPECT_REFUSED(linear_recurrence(k, k, k, {.probe = k}), "give .probe and .erase, or neither");
  EXPECT_REFUSED(linear_recurrence(k, k, k, {.decay = x({5, 2})}),
                 ".decay is f32[5 2], which does not broadcast to [1 5 2 8]");
}

TEST_F(OpErrors, OfWindows) {
  Tensor image = x({1, 4, 5, 5});
  Tensor weight = x({4, 4, 3, 3});
  EXPECT_REFUSED(convolution(image, x({4, 3, 3, 3})), "must be [out c/groups kernel...]");
  EXPECT_REFUSED(convolution(image, x({4, 4, 3})), "are f32[1 4 5 5] and f32[4 4 3]");
  EXPECT_REFUSED(convolution(image, x({3, 2, 1, 1}), {}, {.groups = 2}), "multiple of the groups");
  EXPECT_REFUSED(convolution(image, weight, x({3})), "the bias must be [4], not f32[3]");
  EXPECT_REFUSED(convolution(image, weight, {}, {.stride = 0}), "stride [0] must be between 1");
  EXPECT_REFUSED(convolution(image, weight, {}, {.padding = {1, 1, 1}}), "fit 2 spatial axes");
  EXPECT_REFUSED(convolution(image, weight, {}, {.dilation = 3}), "not fit an image of [5 5]");
  EXPECT_REFUSED(convolution(image, weight, {}, {.output_padding = 1}), "only transposed");
  EXPECT_REFUSED(transposed_convolution(image, weight, {}, {.output_padding = 1}),
                 "the output padding [1 1] must be less than the stride [1 1]");
  EXPECT_REFUSED(max_pool(x({5, 5}), 2), "one to three spatial ones, but is f32[5 5]");
  EXPECT_REFUSED(average_pool(image, 3, {.padding = 2}), "more than half the window [3 3]");
}

TEST_F(OpErrors, OfGradients) {
  Tensor weight = t.weight("up", {2}, init::zeros);
  Tensor other = x({2});
  EXPECT_REFUSED(gradients(weight, {weight}), "y must be one float, not f32[2]");
  EXPECT_REFUSED(gradients(sum(other), {weight}), "\"up\" gets no gradient");
  EXPECT_REFUSED(gradients(sum(detach(weight)), {weight}), "\"up\" gets no gradient");
  EXPECT_REFUSED(gradients(sum(floor_divide(weight, 2)), {weight}), "\"up\" gets no gradient");
  EXPECT_REFUSED(gradients(mean(other > 0), {other}), "xs[0], f32[2], gets no gradient");
}

TEST_F(OpErrors, OfTensorsThatAreNotOfThisTrace) {
  Trace another = std::make_shared<Builder>()->trace();
  EXPECT_REFUSED(x({2}) * another.full({2}, 0), "multiply: an operand belongs to another trace");
  EXPECT_REFUSED(linear(x({2}), {}), "linear: an operand is a Tensor that was never given a value");
  EXPECT_TRUE(fails_with([] { exp(Tensor()); }, {"errors_test.cpp:", "exp: an operand is"}));
  Tensor kept;
  traced([&](Trace& trace) { return kept = trace.full({2}, 0); });
  EXPECT_TRUE(fails_with([&] { exp(kept); }, {"exp: an operand's trace has ended"}));
}

TEST_F(OpErrors, PastTheLimits) {
  EXPECT_EQ(x(Shape(64, 1)).rank(), 64);
  EXPECT_REFUSED(x(Shape(65, 1)), "past the limit of 64 axes");
  EXPECT_EQ(x({1 << 20, 1 << 20}).size(0), 1 << 20);
  EXPECT_REFUSED(x({1 << 20, 1 << 20, 2}), "past the limit of 2^40 elements");
  EXPECT_REFUSED(x({1 << 30, 1}) * x({1 << 30}), "past the limit of 2^40 elements");
  EXPECT_REFUSED(x({-2}), "a negative size");
  EXPECT_REFUSED(argmax(x({1 << 16, 1 << 15})), "2^31 elements or more is past the limit");
  EXPECT_REFUSED(sort(x({std::int64_t{1} << 31})), "sort: positions are i32");
  EXPECT_REFUSED(cross_entropy(x({std::int64_t{1} << 31}), ints({})), "positions are i32");
  EXPECT_REFUSED(max_pool(x({1, 1, 1 << 16, 1 << 15}), 2), "max_pool: positions are i32");
  EXPECT_REFUSED(t.arange(-2000000000, 2000000000), "arange: positions are i32");
  EXPECT_REFUSED(convolution(x({1, 1, 4}), x({1, 1, 1}), {}, {.groups = 1 << 21}), "and 2^20");
  EXPECT_REFUSED(t.arange(3000000000), "arange: 3000000000 does not fit i32");
  EXPECT_REFUSED(max_pool(x({1, 1, 4}), 2, {.stride = 1 << 21}), "must be between 1 and 2^20");
}

}  // namespace
}  // namespace einloom::testing
