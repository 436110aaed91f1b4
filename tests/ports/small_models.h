// The models of examples/ports/ at the sizes of pytorch_fixture.py, and what PyTorch computes
// there.
#pragma once

#include <gtest/gtest.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "../../bench/hashed_arrays.h"
#include "../../examples/ports/minilm.h"
#include "../../examples/ports/resnet.h"
#include "../../examples/ports/whisper.h"
#include "support/tolerance.h"

namespace einloom::testing {

/// A model with a batch for its loss, and the inputs of `predict`.
struct SmallModel {
  std::string name;
  Traced<Loss> loss;
  Traced<Outputs> predict;
  std::vector<Array> batch, inputs;

  Weights weights(const Device& device) const {
    Weights made(device);
    Program(predict, made)(inputs);
    bench::hash_by_name(made);
    return made;
  }

  /// "before" and "after" training, or its "losses".
  std::vector<double> pytorchs(const std::string& part) const {
    std::ifstream file(EINLOOM_SOURCE_DIR "/tests/data/ports.json");
    return nlohmann::json::parse(file).at(name).at(part);
  }

  /// Within `share` of PyTorch's largest value.
  ::testing::AssertionResult matches(const std::vector<double>& actual, const std::string& part,
                                     double share = 1e-4) const {
    const std::vector<double> expected = pytorchs(part);
    return are_within(actual, expected, share * scale_of(expected));
  }
};

inline SmallModel small_resnet() {
  static constexpr ports::Resnet model{.classes = 5, .features = 32};
  const Array images = bench::uniform({3, 3, 40, 48}, 1);
  return {"resnet",
          [](Trace& t, Tensor x, Tensor labels) { return model.loss(t, x, labels); },
          [](Trace& t, Tensor x) { return model.classify(t, x); },
          {images, Array::of(DType::i32, {3}, {4, 0, 2})},
          {images}};
}

inline SmallModel small_minilm() {
  static constexpr ports::MiniLm model{.vocabulary = 40,
                                       .positions = 16,
                                       .width = 32,
                                       .heads = 2,
                                       .hidden = 64,
                                       .layers = 2,
                                       .hidden_dropout = 0,
                                       .attention_dropout = 0};
  const Array anchors =
      Array::of(DType::i32, {3, 5}, {5, 17, 30, 2, 9, 8, 3, 21, 0, 0, 39, 0, 0, 0, 0});
  return {"minilm",
          [](Trace& t, Tensor a, Tensor b) { return model.loss(t, a, b); },
          [](Trace& t, Tensor tokens) { return model.embed(t, tokens); },
          {anchors, Array::of(DType::i32, {3, 4}, {7, 7, 12, 0, 1, 33, 4, 26, 14, 6, 0, 0})},
          {anchors}};
}

inline constexpr ports::Whisper whisper_sizes{.vocabulary = 24,
                                              .start_token = 17,
                                              .mels = 16,
                                              .audio_positions = 12,
                                              .text_positions = 10,
                                              .width = 32,
                                              .heads = 2,
                                              .hidden = 64,
                                              .encoder_layers = 2,
                                              .decoder_layers = 2};

inline SmallModel small_whisper() {
  Array samples = bench::uniform({2, whisper_sizes.window()}, 2);
  std::ranges::fill(samples.data<float>().subspan(whisper_sizes.window() + 1000), 0);
  return {"whisper",
          [](Trace& t, Tensor x, Tensor labels) {
            return whisper_sizes.loss(t, whisper_sizes.log_mel(x), labels);
          },
          [](Trace& t, Tensor x, Tensor tokens) {
            return whisper_sizes.predict(t, whisper_sizes.log_mel(x), tokens);
          },
          {samples, Array::of(DType::i32, {2, 5}, {3, 9, 14, 1, 16, 8, 8, 16, -100, -100})},
          {samples, Array::of(DType::i32, {2, 5}, {17, 3, 9, 14, 1, 17, 8, 8, 0, 5})}};
}

}  // namespace einloom::testing
