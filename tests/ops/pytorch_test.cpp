// Ops, layers and whole models against PyTorch. pytorch_fixture.py has the same functions and
// their inputs, and writes the results.
#include <einloom/audio.h>
#include <einloom/trainer.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "ops/cases.h"
#include "support/devices.h"
#include "support/table_tests.h"
#include "support/tolerance.h"

namespace einloom::testing {
namespace {

Outputs slices(In in) {
  Tensor x = in[0];
  return {x[{Slice{1}, Slice{-5, 99, 2}}], x[{-1, Slice{{}, -2}}],
          slice(x, 1, {-99, 3}),           x[{0, 3}],
          slice(x, 1, {.step = -2}),       slice(x, 1, {5, 1, -3}),
          slice(x, 1, {99, -99, -1}),      slice(x, 1, {-2, -1, -1})};
}

Outputs every_scatter_reduce(In x) {
  using Reduction = ScatterOptions::Reduction;
  std::vector<Tensor> results;
  for (auto reduction :
       {Reduction::sum, Reduction::prod, Reduction::mean, Reduction::min, Reduction::max}) {
    for (bool include_old : {true, false}) {
      results.push_back(scatter_reduce(x[0], x[1], x[2], 1, {reduction, include_old}));
    }
  }
  return results;
}

Outputs sorts(In x) {
  const Sorted up = sort(x[0], 0);
  const Sorted down = sort(x[0], 1, {.descending = true});
  const Sorted top = top_k(x[0], 2, 0);
  return {up.values, up.indices, down.values, down.indices, top.values, top.indices};
}

Outputs interpolations(const Tensor& x, const Sizes& size,
                       const std::vector<Interpolation>& modes) {
  std::vector results = {interpolate(x, size),
                         interpolate(x, size, {Interpolation::nearest_exact})};
  for (const Interpolation mode : modes) {
    for (const bool corners : {false, true})
      results.push_back(interpolate(x, size, {mode, corners}));
  }
  return results;
}

Outputs uneven_pools(In in) {
  const Tensor& x = in[0];
  std::vector<Tensor> results;
  const auto add_all = [&](auto pool, bool counted) {
    const Here here = Here::current();
    results.push_back(pool(x, {3, 2}, {2, {1, 0}, true, counted}, here));
    results.push_back(pool(x, 2, {2, 1, true, counted}, here));
    results.push_back(pool(x, {4, 6}, {3, 0, true, counted}, here));
  };
  add_all(max_pool, true);
  add_all(average_pool, true);
  add_all(average_pool, false);
  for (const Sizes& size : {Sizes(1), Sizes{4, 7}})
    results.insert(results.end(), {adaptive_max_pool(x, size), adaptive_average_pool(x, size)});
  return results;
}

Outputs bidirectional(In in, decltype(lstm)* layer) {
  const bool has_cell = layer == lstm;
  const Tensor lengths = 10 - 3 * (cumsum(in[0][{Slice{}, 0, 0}] < 99, 0) - 1);
  const auto direction = [&](int index) {
    const std::span w = std::span(in).last(8 - 4 * index);
    return layer(in[0], {w[0], w[1], w[2], w[3]},
                 {.hidden = in[1][index],
                  .cell = has_cell ? in[2][index] : Tensor(),
                  .lengths = lengths,
                  .reverse = index == 1},
                 Here::current());
  };
  const RnnResult forward = direction(0), backward = direction(1);
  std::vector results = {cat({forward.outputs, backward.outputs}, -1),
                         stack({forward.hidden, backward.hidden})};
  if (has_cell) results.push_back(stack({forward.cell, backward.cell}));
  return results;
}

Outputs spectrograms(In x) {
  const Spectrum spectrum = stft(x[0], {.n_fft = 12, .hop_length = 5, .window = x[1]});
  return {spectrum.real, spectrum.imaginary, spectrogram(x[0], {.n_fft = 8}),
          spectrogram(x[0], {.n_fft = 9, .win_length = 6, .center = false, .normalized = true}, 1)};
}

Outputs mel_spectrograms(In x) {
  Tensor htk = mel_spectrogram(x[0], {.stft = {.n_fft = 32},
                                      .power = 1,
                                      .sample_rate = 22050,
                                      .n_mels = 4,
                                      .f_min = 50,
                                      .f_max = 9000});
  Tensor slaney = mel_spectrogram(x[0], {.stft = {.n_fft = 32, .hop_length = 20},
                                         .n_mels = 5,
                                         .mel_scale = MelScale::slaney,
                                         .slaney_norm = true});
  return {htk, slaney, power_to_db(slaney, 8)};
}

Tensor mlp(In in) {
  const std::span w = std::span(in).subspan(2);
  Tensor hidden = relu(linear(gelu(linear(in[0], w[0], w[1])), w[2], w[3]));
  return mean(cross_entropy(linear(hidden, w[4], w[5]), in[1]));
}

Tensor cnn(In in) {
  const std::span w = std::span(in).subspan(2);
  Tensor x = max_pool(relu(convolution(in[0], w[0], w[1], {.padding = 1})), 2);
  x = silu(group_norm(convolution(x, w[2], {}, {.padding = 1}), 2, w[3], w[4]));
  x = reshape(average_pool(x, 2), {x.size(0), -1});
  return mean(cross_entropy(linear(x, w[5]), in[1]));
}

Tensor as_heads(Tensor x) { return reshape(x, {x.size(0), x.size(1), -1, 4}); }
Tensor joined(Tensor heads) { return reshape(heads, {heads.size(0), heads.size(1), -1}); }

Tensor llama_block(Tensor x, std::span<const Tensor> w) {
  Tensor h = rms_norm(x, w[0]);
  Tensor mixed = attention(rope(as_heads(linear(h, w[1]))), rope(as_heads(linear(h, w[2]))),
                           as_heads(linear(h, w[3])), {.causal = true});
  x = x + linear(joined(mixed), w[4]);
  h = rms_norm(x, w[5]);
  return x + linear(silu(linear(h, w[6])) * linear(h, w[7]), w[8]);
}

Tensor llama(In in) {
  Tensor tokens = in[0];
  Tensor table = in[1];
  Tensor x = embedding(slice(tokens, 1, {0, -1}), table);
  for (int first : {3, 12}) x = llama_block(x, std::span(in).subspan(first));
  return mean(cross_entropy(linear(rms_norm(x, in[2]), table), slice(tokens, 1, {1})));
}

Tensor vit(In in) {
  const std::span w = std::span(in).subspan(2);
  const std::int64_t batch = in[0].size(0);
  Tensor patches = reshape(convolution(in[0], w[0], {}, {.stride = 3}), {batch, 8, -1});
  Tensor x = cat({expand(w[1], {batch, 1, 8}), permute(patches, {0, 2, 1})}, 1) + w[2];
  const auto parts = split(as_heads(linear(layer_norm(x, w[3], w[4]), w[5])), {2, 2, 2}, 2);
  x = x + linear(joined(attention(parts[0], parts[1], parts[2])), w[6]);
  x = x + linear(gelu_tanh(linear(layer_norm(x, w[7], w[8]), w[9])), w[10]);
  return mean(cross_entropy(linear(x[{Slice{}, 0}], w[11]), in[1]));
}

Tensor autoencoder(In in) {
  Tensor code = elu(convolution(in[0], in[1], in[2], {.stride = 2, .padding = 1}));
  Tensor y =
      transposed_convolution(code, in[3], in[4], {.stride = 2, .padding = 1, .output_padding = 1});
  return mean(pow(tanh(y) - in[0], 2));
}

Cases pytorch_cases() {
  return {
      {"activations",
       {},
       [](In x) {
         return Outputs{relu(x[0]),    leaky_relu(x[0]), elu(x[0]),
                        sigmoid(x[0]), silu(x[0]),       softplus(x[0]),
                        gelu(x[0]),    gelu_tanh(x[0]),  gelu_quick(x[0])};
       }},
      {"functions",
       {},
       [](In x) {
         return Outputs{exp(x[0]),   expm1(x[0]), log(x[0]), log1p(x[0]), sqrt(x[0]),
                        rsqrt(x[0]), sin(x[0]),   cos(x[0]), tanh(x[0]),  erf(x[0])};
       }},
      {"binary functions",
       {},
       [](In x) {
         return Outputs{pow(abs(x[0]), x[1]), logaddexp(x[0], x[1]), maximum(x[0], x[1]),
                        clamp(x[0], x[1], x[1] + 1), floor_divide(x[0], x[1])};
       }},
      {"reductions",
       {},
       [](In x) {
         return Outputs{sum(x[0], 0),      prod(x[0], 2),
                        mean(x[0]),        logsumexp(x[0], {1, 2}),
                        var(x[0], {0, 2}), stddev(x[0], 1, {.keepdims = true}),
                        max(x[0], {0, 1}), min(x[0], 2),
                        argmax(x[0]),      argmin(x[0], 1)};
       }},
      {"softmax", {}, [](In x) { return Outputs{softmax(x[0], 1), log_softmax(x[0])}; }},
      {"slices", {}, slices},
      {"roll and pad",
       {},
       [](In x) {
         return Outputs{roll(x[0], 2, 1), roll(x[0], -4, 0), pad(x[0], {{1, 0}, {0, 2}}, 0.5)};
       }},
      {"gather", {}, [](In x) { return Outputs{gather(x[0], x[1], 1), x[0][{Slice{}, x[1][0]}]}; }},
      {"scatter", {}, [](In x) { return scatter(x[0], cat({x[1], x[1] + 1}, 1), x[2], 1); }},
      {"scatter_reduce", {}, every_scatter_reduce},
      {"sort", {}, sorts},
      {"stable sort",
       {},
       [](In x) {
         return Outputs{sort(x[0]).indices, sort(x[0], -1, {.descending = true}).indices};
       }},
      {"linear", {}, [](In x) { return linear(x[0], x[1], x[2]); }},
      {"embedding", {}, [](In x) { return embedding(x[0], x[1]); }},
      {"layer_norm", {}, [](In x) { return layer_norm(x[0], x[1], x[2]); }},
      {"rms_norm", {}, [](In x) { return rms_norm(x[0], x[1]); }},
      {"group_norm", {}, [](In x) { return group_norm(x[0], 2, x[1], x[2], {.epsilon = 0.1}); }},
      {"rope", {}, [](In x) { return rope(x[0]); }},
      {"rope interleaved",
       {},
       [](In x) {
         return rope(x[0], {.positions = x[1], .base = 100, .dimensions = 4, .interleaved = true});
       }},
      {"attention causal", {}, [](In x) { return attention(x[0], x[1], x[2], {.causal = true}); }},
      {"attention with a mask",
       {},
       [](In x) { return attention(x[0], x[1], x[2], {.mask = x[3] == 0}); }},
      {"attention with a bias",
       {},
       [](In x) { return attention(x[0], x[1], x[2], {.mask = x[3], .scale = 0.3}); }},
      {"cross_entropy",
       {},
       [](In x) {
         return Outputs{cross_entropy(x[0], x[1]), cross_entropy(x[0], x[1] - 1, x[1] > 0)};
       }},
      {"convolution 1d",
       {},
       [](In x) {
         return convolution(x[0], x[1], x[2],
                            {.stride = 3, .padding = 2, .dilation = 2, .groups = 2});
       }},
      {"convolution 2d",
       {},
       [](In x) {
         return convolution(x[0], x[1], {},
                            {.stride = {2, 1}, .padding = {1, 0}, .dilation = {1, 2}});
       }},
      {"convolution 3d",
       {},
       [](In x) {
         return convolution(x[0], x[1], {},
                            {.stride = {1, 2, 2}, .padding = {0, 1, 0}, .groups = 2});
       }},
      {"transposed_convolution",
       {},
       [](In x) {
         return transposed_convolution(x[0], x[1], x[2],
                                       {.stride = {3, 1},
                                        .padding = 1,
                                        .dilation = {1, 2},
                                        .groups = 2,
                                        .output_padding = {2, 0}});
       }},
      {"pooling",
       {},
       [](In x) {
         return Outputs{max_pool(x[0], 2), max_pool(x[0], {3, 2}, {2, 1}), average_pool(x[0], 2),
                        average_pool(x[0], {3, 2}, {2, 1})};
       }},
      {"rounding, remainder and atan2",
       {},
       [](In x) {
         return Outputs{floor(x[0]), ceil(x[0]), round(x[0]), remainder(x[0], x[1]),
                        atan2(x[0], x[1])};
       }},
      {"cumsum and stack",
       {},
       [](In x) {
         return Outputs{cumsum(x[0], 0), cumsum(x[1], -1), cumsum(x[0] > 0, 1), stack(x, -2)};
       }},
      {"pad modes",
       {},
       [](In x) {
         const auto padded = [&](PadMode mode) { return pad(x[0], {{0, 2}, {3, 1}}, mode); };
         return Outputs{padded(PadMode::reflect), padded(PadMode::replicate),
                        padded(PadMode::circular)};
       }},
      {"interpolate 1d",
       {},
       [](In x) { return interpolations(x[0], 20, {Interpolation::linear}); }},
      {"interpolate 2d",
       {},
       [](In x) {
         return interpolations(x[0], {8, 4}, {Interpolation::linear, Interpolation::cubic});
       }},
      {"interpolate 3d",
       {},
       [](In x) { return interpolations(x[0], {4, 1, 3}, {Interpolation::linear}); }},
      {"ceil-mode and adaptive pooling", {}, uneven_pools},
      {"batch_norm",
       {},
       [](In x) {
         return Outputs{batch_norm(x[0], {}, {}, x[1], x[2]),
                        batch_norm(x[0], x[3], x[3] + 1, x[1], x[2], {.epsilon = 0.1})};
       }},
      {"lstm", {}, [](In x) { return bidirectional(x, lstm); }},
      {"gru", {}, [](In x) { return bidirectional(x, gru); }},
      {"spectrograms", {}, spectrograms},
      {"mel spectrograms", {}, mel_spectrograms},
      {"mlp", {}, mlp},
      {"cnn", {}, cnn},
      {"llama", {}, llama},
      {"vit", {}, vit},
      {"autoencoder", {}, autoencoder},
  };
}

const nlohmann::json& fixture() {
  static const auto cases =
      nlohmann::json::parse(std::ifstream(EINLOOM_SOURCE_DIR "/tests/data/pytorch.json"));
  return cases;
}

Case with_stored_inputs(Case c) {
  for (const nlohmann::json& input : fixture().at(c.name).at("inputs")) {
    const auto sample = input.at("whole") ? integers : reals;
    c.inputs.push_back(sample(input.at("shape"), input.at("low"), input.at("high")));
  }
  return c;
}

void expect_stored_results(const Case& c, const std::vector<Array>& actual,
                           const std::string& device) {
  const nlohmann::json& stored = fixture().at(c.name).at("results");
  ASSERT_EQ(actual.size(), stored.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const nlohmann::json& result = stored[i];
    const Array expected = Array::of(result.at("whole") ? DType::i32 : DType::f32,
                                     result.at("shape"), result.at("values"));
    EXPECT_TRUE(agrees(actual[i], expected, device)) << "result " << i;
  }
}

void check(const Case& function, const std::string& device) {
  const Case c = with_stored_inputs(function);
  expect_stored_results(
      c, Program(function_of(c, has_gradients(c)), Device::open(device))(inputs_of(c)), device);
}

[[maybe_unused]] const bool pytorch_registered = [] {
  for (const Case& c : pytorch_cases())
    add_device_tests("PyTorch", c.name, std::bind_front(check, c));
  return true;
}();

using PyTorchRun = DeviceTest;
ON_EVERY_DEVICE(PyTorchRun);

TEST_P(PyTorchRun, WithABatchNormUsedTwiceUnderAccumulationAndRecomputation) {
  const auto loss = [](Trace& t, Tensor x) {
    const auto norm = [&](Tensor y) {
      const Group group = t.group("norm");
      return batch_norm(y, t.state("mean", {3}), t.state("variance", {3}, DType::f32, init::ones),
                        t.weight("scale", {3}, init::ones), t.weight("bias", {3}, init::zeros));
    };
    return mean(sin(norm(sin(norm(x)) * 3 + 1)));
  };
  const Case c = with_stored_inputs({"a run with a batch_norm", {}, [](In x) { return x[0]; }});
  const Dataset data(inputs_of(c));
  for (const auto& recomputed : std::vector<std::vector<std::string>>{{}, {"norm"}}) {
    const Weights weights(device());
    Trainer trainer(loss, weights, SGD{.rate = 0.5}, {.recompute = recomputed});
    trainer.fit(
        data, {.batch = 8, .physical_batch = 4, .epochs = 2, .shuffle = false, .progress = false});
    const double evaluated = trainer.evaluate(data).loss();
    expect_stored_results(
        c,
        {weights.get("norm.scale"), weights.get("norm.bias"), weights.get("norm.mean"),
         weights.get("norm.variance"), Array::of(DType::f32, {}, {evaluated})},
        GetParam());
  }
}

TEST(PyTorchFixture, HasNoCaseWithoutATest) {
  EXPECT_EQ(fixture().size(), pytorch_cases().size() + 1);  // and the run above
}

}  // namespace
}  // namespace einloom::testing
