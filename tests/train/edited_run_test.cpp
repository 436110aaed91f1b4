// A program that is edited, and run again beside its old checkpoint.
#include "models.h"
#include "storage/tensor_file.h"
#include "support/errors.h"
#include "support/files.h"

namespace einloom {
namespace {

using testing::fails_with;

struct Edits {
  Tensor (*activation)(Tensor) = [](Tensor x) { return relu(x); };
  double dropout = 0.25;
  Init init = init::he;
  std::uint64_t seed = 1;
  std::optional<float> first_head;
  AdamW optimizer{.rate = 0.01};
  TrainerOptions options;
  int epochs = 2;
  bool allow_edited_model = false;
};

class EditedRun : public ::testing::Test {
 protected:
  /// Returns the number of steps that it took.
  int run(const Edits& edits) const {
    const auto loss = [&](Trace& t, Tensor x, Tensor labels) {
      const Tensor hidden = edits.activation(linear(x, t.weight("body", {8, 4}, edits.init)));
      const Tensor head = t.weight("head", {3, 8}, init::he);
      return cross_entropy_loss(dot("b [c], k [c] -> b k", dropout(hidden, edits.dropout), head),
                                labels);
    };
    Weights weights(Device::open("reference"), {.seed = edits.seed});
    if (edits.first_head) weights.set("head", Array({3, 8}, std::vector(24, *edits.first_head)));
    int steps = 0;
    Trainer(loss, weights, edits.optimizer, edits.options)
        .fit(testing::points(8), {.batch = 4,
                                  .epochs = edits.epochs,
                                  .checkpoint = path,
                                  .allow_edited_model = edits.allow_edited_model,
                                  .on_step = [&](const StepReport&) { ++steps; }});
    return steps;
  }

  ::testing::AssertionResult is_refused(const Edits& edits, std::string_view cause) const {
    const std::string before = testing::read_file(path);
    ::testing::AssertionResult result = fails_with([&] { run(edits); }, {path, cause});
    EXPECT_TRUE(testing::read_file(path) == before);
    return result;
  }

  testing::TemporaryFolder folder;
  const std::string path = folder / "run.gguf";
};

TEST_F(EditedRun, AnotherModelOrSeedIsRefusedEvenWithStepsLeft) {
  run({});
  for (const int epochs : {2, 3}) {
    EXPECT_TRUE(is_refused({.activation = [](Tensor x) { return tanh(x); }, .epochs = epochs},
                           "another model"));
    EXPECT_TRUE(is_refused({.dropout = 0.5, .epochs = epochs}, "another model"));
    EXPECT_TRUE(is_refused({.init = init::normal(2), .epochs = epochs}, "another model"));
    EXPECT_TRUE(is_refused({.seed = 2, .epochs = epochs}, "its seed is 1, but this run's is 2"));
  }
  EXPECT_EQ(run({.dropout = 0.5, .epochs = 3, .allow_edited_model = true}), 2);
}

TEST_F(EditedRun, OtherFirstWeightsAreRefused) {
  run({.first_head = 1});
  EXPECT_TRUE(is_refused({.first_head = 2, .epochs = 3}, "other weights: \"head\""));
  EXPECT_EQ(run({.first_head = 1, .epochs = 3}), 2);
  EXPECT_EQ(run({.epochs = 4}), 2) << "a program may skip its loading when it resumes";
}

TEST_F(EditedRun, NewHyperParametersNeedStepsToUseThem) {
  run({});
  EXPECT_EQ(run({}), 0);
  EXPECT_TRUE(is_refused({.optimizer = {.rate = 1e-5}}, "was 0.01, but is now 1e-05"));
  EXPECT_TRUE(
      is_refused({.optimizer = {.rate = cosine_decay(0.01, {.steps = 4})}}, "rate in step"));
  EXPECT_TRUE(is_refused({.optimizer = {.rate = 0.01, .weight_decay = 0.5}}, "weight_decay"));
  EXPECT_TRUE(is_refused({.options = {.clip_norm = 1}}, "clip_norm was not set"));
  EXPECT_TRUE(is_refused({.options = {.groups = {{.names = "head", .rate_factor = 2}}}},
                         "rate_factor for \"head\""));
  EXPECT_EQ(run({.optimizer = {.rate = 1e-5}, .epochs = 3}), 2);
  EXPECT_EQ(run({.optimizer = {.rate = 1e-5}, .epochs = 3}), 0);
}

TEST_F(EditedRun, MovedLinesAndUnusedResultsAreNoEdit) {
  run({});
  const auto elsewhere = [](Tensor x) {
    sum(x);
    return relu(x);
  };
  EXPECT_EQ(run({.activation = elsewhere, .epochs = 3}), 2);
}

// Users' checkpoints hold fingerprints, so a later release must compute the same one.
TEST_F(EditedRun, TheFingerprintOfAModelNeverChanges) {
  const auto loss = [](Trace& t, Tensor images, Tensor labels) {
    Tensor x = reshape(images, {-1, 1, 2, 2}).as(DType::f32);
    x = convolution(x, t.weight("kernel", {4, 1, 3, 3}, init::he), {}, {.padding = 1});
    x = id("b (h d) y x -> b (y x) h d", gelu(group_norm(x, 2)), axis("d", 2));
    x = attention(rope(x), x, x, {.causal = true});
    x = layer_norm(mean("b [t] h d -> b (h d)", x)) + t.state("offset", {4});
    x = x + embedding(labels, t.weight("table", {3, 4}, init::normal(0.02)));
    return cross_entropy_loss(linear(dropout(x / 2, 0.1), t.weight("head", {3, 4}, init::he)),
                              labels);
  };
  Trainer(loss, Weights(Device::open("reference"))).fit(testing::points(2), {.checkpoint = path});
  EXPECT_EQ(TensorFile(path).get<std::string>("einloom.run.model"), "8cfa3308db7776e2");
}

}  // namespace
}  // namespace einloom
