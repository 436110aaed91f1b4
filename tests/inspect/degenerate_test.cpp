// Corners of ops that few models reach.
#include <gtest/gtest.h>

#include <cmath>

#include "inspect/check.h"
#include "scene.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

/// Node 0 must be right, and wrong once its first element is `spoiled`.
void expect_judged(const Scene& scene, double spoiled) {
  const TemporaryFolder folder;
  const std::string path = scene.capture(folder / "run.einloom");
  const inspect::Report report = inspect::check(path, {});
  EXPECT_EQ(report.exit_status(), 0) << to_text(report);
  Forgery forgery(path, folder / "forged.einloom");
  forgery.set_result(0, {}, spoiled);
  EXPECT_EQ(inspect::check(forgery.save(), {}).wrong, 1);
}

TEST(Degenerate, AnEmptyKernelGivesZeros) {
  Scene s;
  s.add(ggml_conv_3d_direct(s, s.reals({1, 0, 1}), s.reals({2, 2, 2}), 1, 1, 1, 0, 0, 0, 1, 1, 1, 1,
                            1, 1));
  expect_judged(s, 1e-6);
}

TEST(Degenerate, AnEmbeddingOfOneChannelIsOnlyPadding) {
  Scene s;
  s.add(ggml_timestep_embedding(s, s.positives({5}), 1, 10000));
  expect_judged(s, 1e-6);
}

TEST(Degenerate, TheLargestOfAMaskedWindowIsTheLowestFloatOrMinusInfinity) {
  for (const bool is_2d : {false, true}) {
    Scene s;
    ggml_tensor* x = s.listed({4, 2}, f32, {-INFINITY, -INFINITY, -INFINITY, 3});
    s.add(is_2d ? ggml_pool_2d(s, x, GGML_OP_POOL_MAX, 2, 2, 2, 2, 0, 0)
                : ggml_pool_1d(s, x, GGML_OP_POOL_MAX, 2, 2, 0));
    expect_judged(s, -1e38);
    const TemporaryFolder folder;
    Forgery forgery(s.capture(folder / "run.einloom"), folder / "forged.einloom");
    forgery.set_result(0, {}, -INFINITY);
    EXPECT_EQ(inspect::check(forgery.save(), {}).exit_status(), 0);
  }
}

// Here the table's entries are below the smallest normal f16.
TEST(Degenerate, AGateMultipliesWhatATableLoses) {
  Scene s;
  s.add(ggml_geglu_quick_split(s, s.reals({500}, f32, -12, -7), s.reals({500}, f32, 100, 150)));
  expect_judged(s, 1e-2);
}

// ggml 0.12 reads the rows as if they were contiguous, and its own test compares that with itself.
TEST(Degenerate, ASumOfATransposedMatrixIsWrongIfItsValueIs) {
  Scene s;
  ggml_tensor* sum = s.add(ggml_sum(s, ggml_transpose(s, s.listed({2, 2}, f32, {1, 2, 4, 8}))));
  const TemporaryFolder folder;
  const std::string path = s.capture(folder / "run.einloom");
  EXPECT_EQ(inspect::check(path, {}).wrong, *static_cast<float*>(sum->data) == 15 ? 0 : 1);
}

}  // namespace
}  // namespace einloom::testing
