// Inference leaves no trace in a file, and the state that a model needs is saved.
#include <einloom/einloom.h>

#include "support/devices.h"
#include "support/errors.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

class SavedState : public DeviceTest {
 protected:
  static Tensor centered(Trace& t, Tensor x) {
    const Tensor center = t.state("center", {2});
    t.update(center, 0.5 * center + 0.5 * mean(x, 0));
    return linear(x - center, t.weight("w", {2, 2}, init::he));
  }
  static Tensor loss(Trace& t, Tensor x) { return mean(pow(centered(t, x), 2)); }

  /// Its position depends on no input, but belongs with its cache.
  static Tensor decode(Trace& t, Tensor x) {
    const Tensor cache = t.state("cache", {4, 2}), position = t.state("position", {1}, DType::i32);
    const Tensor keys = linear(x, t.weight("w", {2, 2}, init::he));
    const Tensor next = set_at("[s] c, t, t c", cache, position, keys);
    t.update(cache, next);
    t.update(position, position + 1);
    return next;
  }

  Weights reloaded() const {
    Weights weights(device());
    weights.load(path);
    return weights;
  }

  using Names = std::vector<std::string>;
  const Array example{{1, 2}, {2, 4}}, prompt{{1, 2}, {7, 9}};
  TemporaryFolder folder;
  const std::string path = folder / "model.gguf";
};

TEST_P(SavedState, ACacheIsLeftOutUnlessItIsAskedFor) {
  const Weights weights(device());
  Program program(decode, weights);
  const Array first = program(prompt)[0];
  weights.save(path);
  EXPECT_EQ(reloaded().names(), Names{"w"});
  EXPECT_EQ(Program(decode, reloaded())(prompt)[0], first);

  weights.save(path, {.caches = true});
  EXPECT_EQ(Program(decode, reloaded())(example)[0], program(example)[0]);
}

TEST_P(SavedState, InferenceChangesNoByteOfAnyFile) {
  for (const std::optional<LoraOptions>& lora : {std::optional<LoraOptions>(), {LoraOptions{}}}) {
    const Weights weights(device());
    Trainer trainer(loss, weights, AdamW{}, {.lora = lora});
    trainer.step(example);
    const TemporaryFolder files;
    const auto saved = [&] {
      weights.save(files / "weights");
      if (lora) save_adapters(weights, files / "adapters");
      return read_file(files / "weights") + (lora ? read_file(files / "adapters") : "");
    };
    const auto checkpoint = [&] {
      trainer.save(files / "run");
      return read_file(files / "run");
    };
    const std::string before = saved(), checkpoint_before = checkpoint();
    Program(decode, weights, {.lora = lora})(prompt);
    EXPECT_TRUE(checkpoint() == checkpoint_before);
    Program(centered, weights, {.lora = lora})(prompt);
    EXPECT_TRUE(saved() == before);
  }
}

TEST_P(SavedState, StateIsWrittenAsItWasLastTrainedLoadedOrSet) {
  Weights weights(device());
  Program(centered, weights)(Array({1, 2}, {0, 0}));
  Trainer(loss, weights).step(example);
  const auto center_after_inference = [&](const Weights& of) {
    Program program(centered, of);
    for (int i = 0; i < 2; ++i) program(prompt);
    of.save(path);
    return reloaded().get("center");
  };
  EXPECT_EQ(center_after_inference(weights), Array({2}, {1, 2}));
  EXPECT_EQ(center_after_inference(reloaded()), Array({2}, {1, 2}));
  for (const Array& values : {Array({2}, {3, 0}), Array({2}, {0, 0})}) {
    weights.set("center", values);
    EXPECT_EQ(center_after_inference(weights), values);
  }
  weights.save(path, {.caches = true});
  weights.load(path);
  const Array loaded = weights.get("center");
  EXPECT_EQ(center_after_inference(weights), loaded);
}

TEST_P(SavedState, ACheckpointKeepsTheStateThatTheNextStepReads) {
  const Weights weights(device());
  Trainer trainer(loss, weights), resumed(loss, Weights(device()));
  trainer.step(example);
  Program(centered, weights)(prompt);
  trainer.save(path);
  resumed.load(path);
  EXPECT_EQ(resumed.step(example).loss(), trainer.step(example).loss());
}

TEST_P(SavedState, AProgramThatTrainsOrAveragesWeightsIsNoInference) {
  const Weights weights(device());
  const auto descend = [](Trace& t, Tensor x) {
    const Tensor w = t.weight("w", {2, 2}, init::ones), velocity = t.state("velocity", {2, 2});
    t.update(velocity, velocity + x);
    t.update(w, w - velocity);
    return w;
  };
  const auto average = [](Trace& t) {
    const Tensor old = t.state("average", {2, 2});
    t.update(old, 0.5 * (old + t.weight("w", {2, 2}, init::ones)));
    return old;
  };
  const auto copy_cache = [](Trace& t) {
    const Tensor copy = t.state("copy", {4, 2});
    t.update(copy, linear(t.state("cache", {4, 2}), t.weight("w", {2, 2}, init::ones)));
    return copy;
  };
  Program(descend, weights)(example);
  Program(average, weights)();
  Program(decode, weights)(prompt);
  Program(copy_cache, weights)();
  weights.save(path);
  EXPECT_EQ(reloaded().names(), (Names{"average", "velocity", "w"}));
  EXPECT_EQ(reloaded().get("average"), weights.get("average"));
}

TEST_P(SavedState, NothingButACacheIsRefused) {
  const Weights weights(device());
  const auto remember = [](Trace& t, Tensor x) {
    t.update(t.state("last", {1, 2}), x);
    return x;
  };
  Program(remember, weights)(prompt);
  EXPECT_TRUE(fails_with([&] { weights.save(path); }, {path, "{.caches = true}"}));
}

ON_EVERY_DEVICE(SavedState);

}  // namespace
}  // namespace einloom::testing
