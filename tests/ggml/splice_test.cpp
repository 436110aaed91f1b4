#include <einloom/einloom.h>
#include <einloom/ggml.h>

#include "ggml/ggml_devices.h"
#include "support/command.h"
#include "support/errors.h"
#include "support/samples.h"

namespace einloom::testing {
namespace {

class Splice : public DeviceTest {
 protected:
  static std::vector<Array> on_reference(const Traced<Outputs>& function,
                                         const std::vector<Array>& inputs) {
    return Program(function, Device::open("reference"))(inputs);
  }

  HostProgram host{GetParam()};
  ggml_context* ctx = host.context();
};
ON_EVERY_GGML_DEVICE(Splice);

/// For the tests that run nothing.
class SplicedNodes : public ::testing::Test {
 protected:
  ggml_tensor* tensor(std::vector<std::int64_t> ne, ggml_type type = GGML_TYPE_F32) {
    return ggml_new_tensor(ctx, type, static_cast<int>(ne.size()), ne.data());
  }

  ggml_context_ptr context{ggml_init({.mem_size = 1 << 20, .no_alloc = true})};
  ggml_context* ctx = context.get();
};

TEST_P(Splice, TakesQuantizedWeightsAlsoPermuted) {
  const Array x = reals({3, 64}).draw(0);
  const Array values = reals({2, 32, 64}).draw(1);
  for (ggml_type type : {GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_BF16}) {
    ggml_tensor* rows = host.input(x);
    ggml_tensor* weight = host.input(values, type);
    ggml_tensor* product = ggml::dot(ctx, "t [c], e d [c] -> t e d", rows, weight);
    EXPECT_EQ(product->view_src->op, GGML_OP_MUL_MAT);
    EXPECT_EQ(product->view_src->src[0]->view_src, weight);
    const std::vector<Array> actual = host.run(
        {product,
         ggml::dot(ctx, "t [c], d [c] e -> t e d", rows, ggml_permute(ctx, weight, 1, 2, 0, 3)),
         ggml::multiply(ctx, "e c d, -> e d c", ggml_transpose(ctx, weight), 1.0)});
    const Array exact = after_encoding(values, type);
    const Array expected = on_reference(
        [](Trace&, Tensor a, Tensor b) { return dot("t [c], e d [c] -> t e d", a, b); },
        {x, exact})[0];
    EXPECT_TRUE(has_values(actual[0], expected, 2e-2));
    EXPECT_TRUE(has_values(actual[1], expected, 2e-2));
    EXPECT_TRUE(has_values(actual[2], exact, 1e-6));
  }
}

TEST_P(Splice, TakesViewsWithOddOffsetsAndOverlappingRows) {
  ggml_tensor* line = host.input(Array({12}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
  ggml_tensor* windows = ggml_view_2d(ctx, line, 3, 3, sizeof(float), sizeof(float));
  ggml_tensor* odd = ggml_view_1d(ctx, line, 2, 3 * sizeof(float));
  const std::vector<Array> actual =
      host.run({ggml::sum(ctx, "w [k]", windows), ggml::softmax(ctx, "[n]", odd)});
  EXPECT_TRUE(has_values(actual[0], Array({3}, {6, 9, 12}), 0));
  EXPECT_TRUE(has_values(actual[1], Array({2}, {0.26894142, 0.73105858}), 1e-6));
}

// As llama.cpp's last layer does in each micro-batch of a prompt but the last.
TEST_P(Splice, TakesAndGivesTensorsOfNoRows) {
  ggml_tensor* wanted = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, 0);
  ggml_tensor* rows = ggml_get_rows(ctx, host.input(reals({3, 32}).draw(0)), wanted);
  ggml_tensor* weight = host.input(reals({5, 32}).draw(1), GGML_TYPE_Q8_0);
  ggml_tensor* logits =
      ggml::dot(ctx, "t [c], v [c] -> t v", ggml::rms_norm(ctx, "t [c]", rows), weight);
  ggml_tensor* best = ggml::argmax(ctx, "t [v]", logits);
  EXPECT_EQ(best->type, GGML_TYPE_I32);
  ggml_tensor* some = host.input(Array({1, 5}, {1, 2, 3, 4, 5}));
  const std::vector<Array> actual =
      host.run({ggml_scale(ctx, logits, 2), best, ggml::sum(ctx, "[t] v", logits),
                ggml::id(ctx, "t v, s v -> (t + s) v", logits, some)});
  EXPECT_EQ(actual[0].shape(), (Shape{1, 1, 0, 5}));
  EXPECT_EQ(actual[1].shape(), (Shape{1, 1, 0, 1}));
  EXPECT_TRUE(has_values(actual[2], Array({5}, {0, 0, 0, 0, 0}), 0));
  EXPECT_TRUE(has_values(actual[3], Array({5}, {1, 2, 3, 4, 5}), 0));
  EXPECT_NE(wanted->buffer, nullptr) << "llama.cpp asserts that when it fills its inputs";
}

TEST_P(Splice, ARepeatedCallReadsItsOwnInputs) {
  ggml_tensor* a = host.input(Array({2}, {1, 2}));
  ggml_tensor* b = host.input(Array({2}, {10, 20}));
  const auto difference = [&](ggml_tensor* x, ggml_tensor* y) {
    return ggml::subtract(ctx, "i, j -> i j", x, y);
  };
  const std::vector<Array> actual = host.run({difference(a, a), difference(b, a)});
  EXPECT_TRUE(has_values(actual[0], Array({4}, {0, -1, 1, 0}), 0));
  EXPECT_TRUE(has_values(actual[1], Array({4}, {9, 8, 19, 18}), 0));
}

TEST_P(Splice, AnUpdateLeavesItsTargetAsItWas) {
  ggml_tensor* target = host.input(Array({3}, {1, 2, 3}));
  ggml_tensor* places = host.input(Array::of(DType::i32, {3}, {2, 7, 2}));
  const std::vector<Array> actual =
      host.run({ggml::add_at(ctx, "[n], p,", target, places, 10), target});
  EXPECT_TRUE(has_values(actual[0], Array({3}, {1, 2, 23}), 0));
  EXPECT_TRUE(has_values(actual[1], Array({3}, {1, 2, 3}), 0));
}

TEST_P(Splice, TakesAWholeFunctionWithItsGradient) {
  const auto function = [](Trace& t, Tensor q, Tensor k) -> Outputs {
    Tensor out = attention(rope(q), k, k * t.constant(Array({2}, {1, -2})), {.causal = true});
    return {out, gradients(sum(out * out), {q})[0]};
  };
  const std::vector inputs = {reals({1, 1, 2, 2}).draw(0), reals({1, 5, 2, 2}).draw(1)};
  const std::vector<Array> actual = host.run(ggml::splice(
      ctx, function, {{host.input(inputs[0]), 4}, {host.input(inputs[1]), 4}}, {.strict = true}));
  const std::vector<Array> expected = on_reference(function, inputs);
  EXPECT_TRUE(has_values(actual[0], expected[0], 1e-5));
  EXPECT_TRUE(has_values(actual[1], expected[1], 1e-5));
}

// Of more rows than a GPU takes without tiles, and below the range of f16.
TEST_P(Splice, KeepsSmallGradients) {
  const auto function = [](Trace&, Tensor x, Tensor weight) {
    Tensor y = linear(x, weight);
    return gradients(sum(y * y) * 1e-11, {x})[0];
  };
  for (const DType type : {DType::f32, DType::f16}) {
    const std::vector inputs = {reals({70, 64}).draw(0), reals({130, 64}).as(type).draw(1)};
    const std::vector<Array> actual = host.run(
        ggml::splice(ctx, function, {{host.input(inputs[0]), 2}, {host.input(inputs[1]), 2}}));
    EXPECT_TRUE(has_values(actual[0], on_reference(function, inputs)[0], 1e-5));
  }
}

TEST_F(SplicedNodes, AreNamedAfterTheirLineAndGroup) {
  const int line = __LINE__ + 1;
  ggml_tensor* total = ggml::sum(ctx, "a [b]", tensor({4, 3}));
  EXPECT_EQ(total->name, "splice_test.cpp:" + std::to_string(line));
  const auto grouped = [](Trace& t, Tensor x) {
    const Group group = t.group("block", 3);
    return exp(x);
  };
  EXPECT_EQ(ggml::splice(ctx, grouped, {{total, 1}})[0]->name,
            "splice_test.cpp:" + std::to_string(line + 4) + " (block.3)");
}

TEST_F(SplicedNodes, AreViewsOnlyOnRequest) {
  ggml_tensor* fused = tensor({192, 5});
  const auto [q, rest] = ggml::id.outputs<2>(ctx, "t (q + r) -> t q, t r", fused, axis("q", 64));
  EXPECT_TRUE(ggml_is_contiguous(q) && ggml_is_contiguous(rest));
  const auto views = ggml::id.outputs<2>(ctx, "t (q + r) -> t q, t r", fused, axis("q", 64),
                                         ggml::Options{.views = true});
  EXPECT_EQ(views[1]->view_src, fused);
  EXPECT_EQ(views[1]->view_offs, 64 * sizeof(float));
  EXPECT_EQ(views[1]->nb[1], fused->nb[1]);
}

TEST_F(SplicedNodes, TakeTheirRankFromTheExpression) {
  ggml_tensor* one_image = tensor({3, 8, 6});
  EXPECT_EQ(ggml::mean(ctx, "b [h w] c", one_image)->ne[1], 1);
  EXPECT_EQ(ggml::mean(ctx, "... [c]", one_image)->ne[1], 6);
  EXPECT_TRUE(fails_with([&] { ggml::mean(ctx, "b [s...] c", one_image); },
                         {"splice_test.cpp:", "mean", "ne = [3, 8, 6, 1]", "ggml::Ranked{x, 3}"}));
  EXPECT_EQ(ggml::mean(ctx, "b [s...] c", ggml::Ranked{one_image, 4})->ne[1], 1);
  EXPECT_EQ(ggml::mean(ctx, "b [s...] c", ggml::Ranked{one_image, 3})->ne[1], 6);
  EXPECT_EQ(ggml::id(ctx, "(a b) c d -> a b 5 c d", one_image, axis("a", 2))->ne[3], 6);
}

TEST_F(SplicedNodes, AreRefusedWithTheReasonAndLeaveNothingBehind) {
  ggml_tensor* x = tensor({4, 3});
  ggml_tensor* wide = tensor({4}, GGML_TYPE_I64);
  ggml_tensor* empty = tensor({0});
  ggml_tensor* long_row = tensor({1 << 16});
  ggml_tensor* cut = ggml_view_2d(ctx, x, 2, 2, 9, 0);
  const std::size_t used = ggml_used_mem(ctx);
  const auto refuses = [](const std::function<void()>& call, std::string_view reason) {
    return fails_with(call, {"splice_test.cpp:", reason});
  };
  EXPECT_TRUE(refuses([&] { ggml::dot(ctx, "a [b], [b] c -> a c", x, x); }, "axis b is 4"));
  EXPECT_TRUE(refuses([&] { ggml::sum(ctx, "[a]", x); }, "f32[3 4]"));
  EXPECT_TRUE(refuses([&] { ggml::sum(ctx, "a [b", x); }, "a [b"));
  EXPECT_TRUE(refuses([&] { ggml::sum(ctx, "[a]", wide); }, "i64"));
  EXPECT_TRUE(refuses([&] { ggml::max(ctx, "[a]", empty); }, "f32[0]"));
  EXPECT_TRUE(refuses([&] { ggml::sum(ctx, "a [b]", cut); }, "cut through its elements"));
  EXPECT_TRUE(refuses([&] { ggml::sum(ctx, "[a]", ggml::Ranked{x, 1}); }, "cannot have 1 axes"));
  EXPECT_TRUE(refuses([&] { ggml::sum(ctx, "[a]", ggml::Ranked{}); }, "null"));
  EXPECT_TRUE(refuses([&] { ggml::sum(nullptr, "a [b]", x); }, "the context is null"));
  EXPECT_TRUE(
      refuses([&] { ggml::id(ctx, "a (b + c) -> a b, a c", x, axis("b", 1)); }, "outputs<2>"));
  EXPECT_TRUE(refuses([&] { ggml::add(ctx, "a, b -> a b", long_row, long_row); }, "2^31 - 1"));
  EXPECT_TRUE(refuses([&] { ggml::sort(ctx, "a [b]", x, ggml::Options{.strict = true}); }, "host"));
  EXPECT_TRUE(refuses([&] { ggml::Operation("blur")(ctx, "a b", x); }, "blur"));
  const auto with_weight = [](Trace& t) { return t.weight("w", {2}, init::ones); };
  EXPECT_TRUE(refuses([&] { ggml::splice(ctx, with_weight, {}); }, "no weights"));
  EXPECT_EQ(ggml_used_mem(ctx), used);
}

TEST_F(SplicedNodes, FitAContextExactlyOrAreRefused) {
  ggml_tensor* x = tensor({5, 3});
  for (bool no_alloc : {true, false}) {
    const auto bytes_used = [&](std::size_t bytes) {
      const ggml_context_ptr small(ggml_init({.mem_size = bytes, .no_alloc = no_alloc}));
      ggml::max(small.get(), "[a] b", x);
      return ggml_used_mem(small.get());
    };
    const std::size_t needed = bytes_used(1 << 20);
    EXPECT_EQ(bytes_used(needed), needed);
    EXPECT_TRUE(fails_with([&] { bytes_used(needed - 16); },
                           {"splice_test.cpp:", std::to_string(needed) + " bytes", "mem_size"}));
  }
}

TEST(SpliceExample, AgreesWithHandWrittenGgmlAndCopiesNoMore) {
  const Finished run = run_command({built_program("ggml-splice")});
  EXPECT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(run.out,
            "llama block: the results agree; copies: 2 by hand, 2 in notation\n"
            "pixel unshuffle: the results agree; copies: 2 by hand, 2 in notation\n"
            "window partition: the results agree; copies: 1 by hand, 1 in notation\n");
}

}  // namespace
}  // namespace einloom::testing
