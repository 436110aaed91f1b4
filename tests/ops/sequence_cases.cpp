// Cases of LSTMs and GRUs, of loops that a user unrolls, and of spectrograms. The gradient of a
// value with more than eight readers is summed in another way (passes/gradient_sum.h).
#include <einloom/audio.h>

#include "ops/cases.h"

namespace einloom::testing {
namespace {

Sample gate_weights(Shape shape) { return reals(std::move(shape), -0.5, 0.5); }

/// The sum over 12 steps of `sin(read(t))`, with another factor in each.
template <class Read>
Tensor over_steps(Read read) {
  Tensor total = sin(read(0));
  for (int t = 1; t < 12; ++t) total = total + sin(read(t) * (1 + 0.1 * t));
  return total;
}

}  // namespace

Cases sequence_cases() {
  return {
      {"lstm",
       {reals({2, 12, 3}), gate_weights({20, 3}), gate_weights({20, 5}), gate_weights({20})},
       [](In x) {
         const RnnResult y = lstm(x[0], {x[1], x[2], {}, x[3]});
         return Outputs{y.outputs, y.hidden, y.cell};
       }},
      {"gru in reverse, with a state and lengths",
       {reals({3, 3, 2}), gate_weights({9, 2}), gate_weights({9, 3}), reals({3}),
        integers({3}, 0, 3)},
       [](In x) {
         const RnnResult y =
             gru(x[0], {x[1], x[2]}, {.hidden = x[3], .lengths = x[4], .reverse = true});
         return Outputs{y.outputs, y.hidden};
       }},
      {"lstm of no steps",
       {reals({2, 0, 3}), gate_weights({8, 3}), gate_weights({8, 2}).fixed(), reals({2, 2})},
       [](In x) {
         const RnnResult y = lstm(x[0], {x[1], x[2]}, {.cell = x[3]});
         return Outputs{y.outputs, y.hidden, y.cell};
       }},

      {"a loop over slices that overlap and leave gaps",
       {reals({2, 40}), reals({40, 2})},
       [](In x) {
         const auto window = [&](int t) { return slice(x[0], 1, {t * 5 % 12, t * 5 % 12 + 3}); };
         const auto spaced = [&](int t) { return x[1][Slice{3 * t, 3 * t + 2}]; };
         const auto strided = [&](int t) { return x[1][Slice{t, t + 6, 2}]; };
         return Outputs{over_steps(window), over_steps(spaced), over_steps(strided)};
       }},
      {"a loop over slices of views",
       {reals({2, 24, 4})},
       [](In x) {
         const auto part = [&](int t) { return x[0][{Slice{}, t, Slice{t % 2, t % 2 + 2}}]; };
         const auto moved = [&](int t) { return permute(x[0], {1, 2, 0})[t]; };
         const auto sparse = [&](int t) { return slice(x[0], 1, {1, {}, 2})[{Slice{}, t}]; };
         return Outputs{over_steps(part), over_steps(moved), over_steps(sparse)};
       }},
      {"a loop over products with a transposed weight",
       {reals({12, 2, 5}), gate_weights({5, 7})},
       [](In x) {
         return over_steps([&](int t) { return linear(x[0][t], permute(x[1], {1, 0})); });
       }},

      {"stft",
       {reals({2, 41}), positives({7})},
       [](In x) {
         const Spectrum y = stft(x[0], {.n_fft = 12, .window = x[1], .normalized = true});
         return Outputs{y.real, y.imaginary};
       }},
      {"spectrograms",
       {reals({33})},
       [](In x) {
         return Outputs{spectrogram(x[0], {.n_fft = 9, .center = false}, 1),
                        spectrogram(x[0], {.n_fft = 8, .pad_mode = PadMode::constant}, 1.5)};
       }},
      {"log-mel features",
       {reals({2, 90})},
       [](In x) {
         return power_to_db(mel_spectrogram(x[0], {.stft = {.n_fft = 32}, .n_mels = 4}), 9);
       }},
  };
}

}  // namespace einloom::testing
