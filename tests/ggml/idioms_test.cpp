// The table of docs/ggml.md: each idiom gives what its expression does.
#include <einloom/ggml.h>

#include "ggml/ggml_devices.h"
#include "support/files.h"
#include "support/samples.h"

namespace einloom::testing {
namespace {

class Idioms : public ::testing::Test {
 protected:
  ggml_tensor* input(const Shape& shape) { return host.input(reals(shape).draw(key_++)); }

  template <class... Args>
  void expect_same(ggml_tensor* by_hand, ggml::Operation operation, const std::string& expression,
                   const Args&... args) {
    EXPECT_NE(manual_.find('"' + expression + '"'), std::string::npos) << expression;
    hand_.push_back(ggml_cont(ctx, by_hand));
    spliced_.push_back(operation(ctx, expression, args...));
    expressions_.push_back(expression);
  }

  void TearDown() override {
    const std::vector<Array> expected = host.run(hand_);
    const std::vector<Array> actual = host.run(spliced_);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(has_values(actual[i], expected[i], 1e-5)) << expressions_[i];
    }
  }

  HostProgram host{"ggml:CPU"};
  ggml_context* ctx = host.context();

 private:
  std::string manual_ = read_file(EINLOOM_SOURCE_DIR "/docs/ggml.md");
  std::uint64_t key_ = 0;
  std::vector<ggml_tensor*> hand_, spliced_;
  std::vector<std::string> expressions_;
};

TEST_F(Idioms, OfProducts) {
  ggml_tensor* x = input({3, 8});
  ggml_tensor* w = input({6, 8});
  expect_same(ggml_mul_mat(ctx, w, x), ggml::dot, "t [c], d [c] -> t d", x, w);
  expect_same(ggml_mul_mat(ctx, w, x), ggml::dot, "t [c], (h d) [c] -> t h d", x, w, axis("d", 2));
  ggml_tensor* b = input({3, 5});
  expect_same(ggml_out_prod(ctx, x, b), ggml::dot, "[k] m, [k] n -> n m", x, b);

  const auto heads_first = [&](ggml_tensor* y) { return ggml_permute(ctx, y, 0, 2, 1, 3); };
  ggml_tensor* q = input({3, 4, 8});
  ggml_tensor* k = input({5, 2, 8});
  ggml_tensor* p = input({4, 3, 5});
  expect_same(ggml_mul_mat(ctx, heads_first(k), heads_first(q)), ggml::dot,
              "t (g r) [d], s g [d] -> (g r) t s", q, k);
  expect_same(heads_first(ggml_mul_mat(ctx, ggml_cont(ctx, ggml_permute(ctx, k, 1, 2, 0, 3)), p)),
              ggml::dot, "(g r) t [s], [s] g d -> t (g r d)", p, k);
}

TEST_F(Idioms, OfMovement) {
  ggml_tensor* x = input({3, 8});
  ggml_tensor* y = input({2, 8});
  ggml_tensor* k = input({5, 2, 8});
  ggml_tensor* image = input({1, 4, 6, 5});
  expect_same(ggml_transpose(ctx, x), ggml::id, "a b -> b a", x);
  expect_same(ggml_permute(ctx, image, 1, 2, 0, 3), ggml::id, "b c h w -> b h w c", image);
  expect_same(ggml_reshape_2d(ctx, k, 16, 5), ggml::id, "t h d -> t (h d)", k);
  expect_same(ggml_concat(ctx, x, y, 1), ggml::id, "s c, t c -> (s + t) c", x, y);
  expect_same(ggml_repeat_4d(ctx, ggml_reshape_4d(ctx, k, 8, 1, 2, 5), 8, 4, 2, 5), ggml::id,
              "s g d -> s (g r) d", k, axis("r", 4));
  expect_same(ggml_win_part(ctx, image, 2), ggml::id, "b (h p) (w q) c -> (b h w) p q c", image,
              axis("p", 2), axis("q", 2));
  expect_same(ggml_roll(ctx, image, 0, -3, -3, 0), ggml::roll, "b [h w] c", image, shift({-3, -3}));
}

TEST_F(Idioms, OfRows) {
  ggml_tensor* x = input({3, 8});
  ggml_tensor* image = input({2, 4, 6, 5});
  ggml_tensor* bias = input({4});
  ggml_tensor* places = host.input(Array::of(DType::i32, {2}, {2, 0}));
  ggml_tensor* rows = input({2, 8});
  expect_same(ggml_add(ctx, image, ggml_reshape_4d(ctx, bias, 1, 1, 4, 1)), ggml::add, "b c h w, c",
              image, bias);
  expect_same(ggml_scale(ctx, x, 0.125F), ggml::multiply, "...,", x, 0.125);
  expect_same(ggml_sum_rows(ctx, ggml_cont(ctx, ggml_transpose(ctx, x))), ggml::sum, "[t] c", x);
  expect_same(ggml_pool_2d(ctx, image, GGML_OP_POOL_AVG, 5, 6, 5, 6, 0, 0), ggml::mean, "b c [h w]",
              image);
  expect_same(ggml_soft_max(ctx, x), ggml::softmax, "h t [s]", x);
  expect_same(ggml_rms_norm(ctx, x, 0.5F), ggml::rms_norm, "t [c]", x, NormOptions{.epsilon = 0.5});
  expect_same(ggml_group_norm(ctx, image, 2, 1e-5F), ggml::layer_norm, "b (g [c]) [h w]", image,
              axis("g", 2));
  expect_same(ggml_get_rows(ctx, x, places), ggml::get_at, "[v] c, t -> t c", x, places);
  expect_same(ggml_set_rows(ctx, ggml_cont(ctx, x), rows, places), ggml::set_at, "[s] c, t, t c", x,
              places, rows);
}

}  // namespace
}  // namespace einloom::testing
