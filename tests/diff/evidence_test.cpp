// Wrong ports that have much in common with the model, and right ones that look odd.
#include "../inspect/scene.h"
#include "diff_command.h"
#include "saved_activations.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

using nlohmann::json;

class Evidence : public ::testing::Test, protected SavedActivations {
 protected:
  /// Computes both, and records only the port. They may share nodes.
  void run(ggml_tensor* model, ggml_tensor* port) {
    Scene unrecorded;
    unrecorded.add(model);
    unrecorded.capture(folder / "model.einloom");
    scene.add(ggml_set_name(port, "result"));
    scene.capture(folder / "port.einloom");
  }

  json report(int status) {
    return diff_report({folder / "port.einloom", write(folder / "torch.safetensors")}, status);
  }

  ggml_tensor* linear(ggml_tensor* x, std::int64_t width) {
    return ggml_mul_mat(scene, scene.reals({x->ne[0], width}), x);
  }

  ggml_tensor* transposed(ggml_tensor* x) { return ggml_cont(scene, ggml_transpose(scene, x)); }

  TemporaryFolder folder;
  Scene scene;
};

TEST_F(Evidence, ARowOfZerosDoesNotConfirmALostLastRelu) {
  ggml_tensor* bias = scene.listed({1, 4}, f32, {0, 0, 0, -100});
  ggml_tensor* hidden = ggml_relu(scene, ggml_add(scene, linear(scene.reals({8, 4}), 7), bias));
  ggml_tensor* last = ggml_add(scene, linear(hidden, 7), bias);
  ggml_tensor* output = ggml_relu(scene, last);
  // The port has zeros of a row's size, as a bias may be.
  run(output, ggml_add(scene, last, scene.listed({7}, f32, {0})));
  save("hidden", hidden);
  save("last", last);
  save("output", output);
  EXPECT_TRUE(mentions(report(1)["first_different"]["activation"]["name"], "output"));
}

TEST_F(Evidence, APortThatStopsBeforeTheLastReluDiffers) {
  ggml_tensor* last = linear(scene.reals({8, 4}), 7);
  ggml_tensor* output = ggml_relu(scene, last);
  run(output, last);
  save("last", last);
  save("output", output);
  json found = report(1)["first_different"];
  EXPECT_EQ(found["node"]["name"], "result");
  EXPECT_TRUE(mentions(found["notes"][0], "lacks this step"));
}

TEST_F(Evidence, AnOutputOfZerosLeavesThePortUnjudged) {
  ggml_tensor* last = ggml_scale_bias(scene, linear(scene.reals({8, 4}), 7), 1, -100);
  ggml_tensor* output = ggml_relu(scene, last);
  run(output, output);
  save("last", last);
  save("output", output);
  EXPECT_TRUE(mentions(report(3)["notes"][0], "is 0 throughout"));
}

TEST_F(Evidence, AResultWithTheRightShapeInAnotherOrderDiffers) {
  ggml_tensor* product = linear(scene.reals({8, 5, 3}), 11);
  ggml_tensor* output = ggml_relu(scene, product);
  // The batch and the channels are mixed up, and then called by the right shape.
  ggml_tensor* mixed = ggml_cont_3d(scene, ggml_permute(scene, product, 0, 2, 1, 3), 11, 5, 3);
  run(output, ggml_relu(scene, mixed));
  save("product", product);
  save("output", output);
  json found = report(1)["first_different"];
  EXPECT_EQ(found["node"]["name"], "result");
  EXPECT_TRUE(mentions(found["notes"][0], "in another order"));
}

TEST_F(Evidence, RightValuesThatALastViewScramblesDiffer) {
  ggml_tensor* output = linear(scene.reals({8, 5}), 11);
  run(output, ggml_reshape_2d(scene, transposed(output), 11, 5));
  save("output", output);
  EXPECT_EQ(report(1)["first_different"]["node"]["name"], "result");
}

TEST_F(Evidence, HeadsMergedInTheWrongOrderAreBlamedOnTheCopy) {
  ggml_tensor *heads = linear(scene.reals({8, 5, 3}), 4), *weight = scene.reals({12, 7});
  ggml_tensor* merged = ggml_cont_2d(scene, ggml_permute(scene, heads, 0, 2, 1, 3), 12, 5);
  ggml_tensor* output = ggml_mul_mat(scene, weight, merged);
  ggml_tensor* mixed = ggml_set_name(ggml_cont_2d(scene, heads, 12, 5), "mixed");
  run(output, ggml_mul_mat(scene, weight, mixed));
  save("merged", merged);
  save("output", output);
  EXPECT_EQ(report(1)["first_different"]["node"]["name"], "mixed");
}

TEST_F(Evidence, ALoosePairDoesNotVouchForAnActivationThatIsMissing) {
  ggml_tensor* hidden =
      ggml_mul_mat(scene, scene.reals({32, 64}, GGML_TYPE_Q8_0), scene.reals({32, 4}));
  ggml_tensor* branch = ggml_set_name(ggml_scale(scene, ggml_sin(scene, hidden), 2), "branch");
  ggml_tensor* noisy =
      ggml_mul_mat(scene, scene.reals({64, 64}, GGML_TYPE_Q4_0, -0.2, 0.2), hidden);
  ggml_tensor* output = ggml_sub(scene, noisy, branch);
  run(output, ggml_add(scene, noisy, branch));
  save("hidden", hidden);
  save("noisy", noisy, {4, 64}, 1.05F);
  save("branch", branch, {4, 64}, -1);
  save("output", output);
  EXPECT_TRUE(mentions(report(1)["first_different"]["activation"]["name"], "branch"));
}

TEST_F(Evidence, AnErrorThatGrowsInSmallStepsIsNoAgreement) {
  ggml_tensor* x = ggml_mul_mat(scene, scene.reals({32, 64}, GGML_TYPE_Q8_0), scene.reals({32, 4}));
  ggml_tensor* output = linear(x, 9);
  run(output, output);
  save("hidden", x, {4, 64}, 1.07F);
  save("output", output, {4, 9}, 1.6F);
  EXPECT_TRUE(mentions(report(3)["notes"][0], "grew in small steps"));
}

TEST_F(Evidence, AWrongSizeIsNamedInAPortThatFlattensItsTensors) {
  ggml_tensor* input = ggml_sin(scene, scene.reals({8}));
  ggml_tensor *model = linear(input, 24), *port = ggml_set_name(linear(input, 20), "narrow");
  std::vector<ggml_tensor*> steps(6);
  for (ggml_tensor*& step : steps) step = model = linear(model, 24);
  model = linear(model, 5);
  run(model, linear(port, 5));
  save("input", input);
  for (const ggml_tensor* step : steps) save("step", step, {2, 3, 4});
  save("output", model);
  json found = report(1)["first_different"];
  EXPECT_EQ(found["node"]["name"], "narrow");
  EXPECT_TRUE(mentions(found["notes"][0], "no node has its size"));
}

TEST_F(Evidence, AWrongBiasIsNotBlamedOnAProductWithAFoldedNorm) {
  ggml_tensor* input = ggml_sin(scene, scene.reals({8, 4}));
  ggml_tensor *folded = linear(input, 7), *bias = scene.reals({7}, f32, -0.1, 0.1);
  ggml_tensor* output = ggml_add(scene, folded, bias);
  run(output, ggml_add(scene, folded, ggml_neg(scene, bias)));
  save("input", input);
  save("product", folded, {4, 7}, 5);
  save("norm", output);
  json found = report(1)["first_different"];
  EXPECT_TRUE(mentions(found["activation"]["name"], "norm"));
  EXPECT_EQ(found["node"]["name"], "result");
}

TEST_F(Evidence, ATransposedSquareResultDiffers) {
  ggml_tensor *a = scene.reals({8, 6}), *b = scene.reals({8, 6});
  ggml_tensor* output = ggml_mul_mat(scene, a, b);
  run(output, ggml_mul_mat(scene, b, a));
  save("output", output);
  EXPECT_TRUE(mentions(report(1)["first_different"]["notes"][0], "in another order"));
}

TEST_F(Evidence, ATransposedSquareAgreesIfThePortAlsoReadsItSo) {
  ggml_tensor *a = scene.reals({8, 6}), *b = scene.reals({8, 6}), *weight = scene.reals({6, 9});
  ggml_tensor* hidden = ggml_mul_mat(scene, a, b);
  ggml_tensor* output = ggml_mul_mat(scene, weight, ggml_relu(scene, hidden));
  ggml_tensor* swapped = ggml_relu(scene, ggml_mul_mat(scene, b, a));
  run(output, ggml_mul_mat(scene, weight, transposed(swapped)));
  save("hidden", hidden);
  save("output", output);
  EXPECT_EQ(report(0)["pairs"], 2);
}

TEST_F(Evidence, AResultInALayoutOfItsOwnAgrees) {
  ggml_tensor *a = scene.reals({8, 6}), *b = scene.reals({8, 5});
  ggml_tensor* output = ggml_mul_mat(scene, a, b);
  run(output, ggml_mul_mat(scene, b, a));
  save("output", output);
  EXPECT_EQ(report(0)["last_agreeing"]["activation"]["layout"], "permuted");
}

TEST_F(Evidence, AStrayReluAfterTheLastActivationIsNoAgreement) {
  ggml_tensor* output = linear(scene.reals({8, 4}), 7);
  run(output, ggml_relu(scene, output));
  save("output", output);
  EXPECT_TRUE(mentions(report(3)["notes"][0], "goes on to change the last activation"));
}

TEST_F(Evidence, ASoftmaxAfterTheLogitsIsHarmless) {
  ggml_tensor* output = linear(scene.reals({8, 4}), 7);
  run(output, ggml_soft_max(scene, output));
  save("output", output);
  EXPECT_EQ(report(0)["pairs"], 1);
}

TEST_F(Evidence, AnotherBranchDoesNotVouchForAWrongOutput) {
  ggml_tensor* hidden = linear(scene.reals({8, 4}), 7);
  ggml_tensor *boxes = linear(hidden, 5), *classes = linear(hidden, 9);
  scene.add(ggml_set_name(boxes, "boxes"));
  run(classes, classes);
  save("hidden", hidden);
  save("boxes", boxes, {4, 5}, 1.1F);
  save("classes", classes);
  EXPECT_EQ(report(1)["first_different"]["node"]["name"], "boxes");
}

}  // namespace
}  // namespace einloom::testing
