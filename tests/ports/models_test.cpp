// The models of examples/ports/ against the classes of timm and transformers.
#include "small_models.h"
#include "support/devices.h"

namespace einloom::testing {
namespace {

class Ports : public DeviceTest {
 protected:
  static void expect_pytorchs_training(const SmallModel& model) {
    const Weights weights = model.weights(device());
    Program predict(model.predict, weights);
    EXPECT_TRUE(model.matches(predict(model.inputs)[0].values(), "before"));
    Trainer trainer(model.loss, weights, SGD{.rate = 1e-3});
    std::vector<double> losses(3);
    for (double& loss : losses) loss = trainer.step(model.batch).loss();
    EXPECT_TRUE(model.matches(losses, "losses"));
    EXPECT_TRUE(model.matches(predict(model.inputs)[0].values(), "after"));
  }
};
ON_EVERY_DEVICE(Ports);

TEST_P(Ports, ResnetTrainsAsTimms) {
  if (GetParam() == "reference") GTEST_SKIP() << "its convolutions take too long";
  expect_pytorchs_training(small_resnet());
}

TEST_P(Ports, MiniLmTrainsAsTransformers) { expect_pytorchs_training(small_minilm()); }

TEST_P(Ports, WhisperTrainsAsTransformers) { expect_pytorchs_training(small_whisper()); }

TEST_P(Ports, WhispersCachesGiveTheLogitsOfWholeSequences) {
  const SmallModel model = small_whisper();
  const Weights weights = model.weights(device());
  Program listen(
      [](Trace& t, Tensor samples) {
        whisper_sizes.listen(t, whisper_sizes.log_mel(samples));
        return Outputs();
      },
      weights);
  Program next([](Trace& t, Tensor x, Tensor start) { return whisper_sizes.next(t, x, start); },
               weights);
  const std::vector<double> expected = model.pytorchs("before");
  // The second recording finds the caches as the first has left them.
  for (const std::int64_t row : {0, 1}) {
    const std::vector<Array> example = Dataset(model.inputs).batch(row, 1);
    listen(example[0]);
    const std::vector<double> tokens = example[1].values();
    for (const auto& [start, stop] : {std::pair(0, 3), {3, 4}, {4, 5}}) {
      const Array some =
          Array::of(DType::i32, {1, stop - start}, {tokens.begin() + start, tokens.begin() + stop});
      const Array logits = next(some, Array::of(DType::i32, {}, {static_cast<double>(start)}))[0];
      const auto wanted = std::span(expected).subspan((row * 5 + stop - 1) * 24, 24);
      EXPECT_TRUE(are_within(logits.values(), wanted, 1e-4 * scale_of(expected))) << start;
    }
  }
}

}  // namespace
}  // namespace einloom::testing
