// The examples of docs/notation.md, word for word. The last test keeps the two alike.
#include <einloom/einloom.h>
#include <gtest/gtest.h>

#include <cmath>
#include <fstream>
#include <sstream>

namespace einloom::testing {
namespace {

// Runs an example that returns a digest of its results.
void expect_digest(double expected, const std::function<Tensor(Trace&)>& example) {
  EXPECT_FLOAT_EQ(Program(example, Device::open("reference"))()[0].item(), expected);
}

std::string read(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(EINLOOM_SOURCE_DIR "/" + path).rdbuf();
  return text.str();
}

std::string without_spacing(std::string text) {
  std::erase_if(text, [](char c) { return c == ' ' || c == '\n'; });
  return text;
}

TEST(NotationGuide, Opening) {
  expect_digest(1, [](Trace& t) {
    Tensor images = t.full({8, 3, 224, 224}, 1);
    Tensor patches = id("b c (h p) (w q) -> b (h w) (p q c)", images, axis("p", 16), axis("q", 16));
    Tensor x = dot("b t [f], c [f] -> b t c", patches, t.weight("embed", init::he), axis("c", 64));
    Tensor pooled = mean("b [t] c", x);  // [8 64]

    EXPECT_EQ(pooled.shape(), (Shape{8, 64}));
    return mean(patches[0]);
  });
}

TEST(NotationGuide, Expressions) {
  expect_digest(16, [](Trace& t) {
    Tensor square = t.full({4, 4}, 1);
    Tensor diagonal = id("a a -> a", square);                      // [4]
    Tensor enlarged = id("h w -> (h 2) (w 2)", square);            // [8 8]
    Tensor bordered = id("h w, -> h (w + 1)", square, 0);          // [4 5]
    auto [left, right] = id<2>("h (1 + w) -> h, h w", square);     // [4], [4 3]
    Tensor shrunk = max("(s [p])...", square, axis("p", {2, 4}));  // [2 1]

    EXPECT_EQ(diagonal.shape(), (Shape{4}));
    EXPECT_EQ(enlarged.shape(), (Shape{8, 8}));
    EXPECT_EQ(left.shape(), (Shape{4}));
    EXPECT_EQ(right.shape(), (Shape{4, 3}));
    EXPECT_EQ(shrunk.shape(), (Shape{2, 1}));
    return sum(bordered);
  });
}

TEST(NotationGuide, Sizes) {
  SolvedAxes axes = solve_axes("b s... (h d)", Shape{2, 5, 6, 64}, axis("h", 4));
  std::int64_t depth = axes["d"];                                         // 16
  Shape spatial = axes.list("s");                                         // [5 6]
  Shape turned = solve_shapes("a b, b a", Shape{2, 3}, std::nullopt)[1];  // [3 2]
  bool even = matches("(a 2)", Shape{7});                                 // false

  EXPECT_EQ(depth, 16);
  EXPECT_EQ(spatial, (Shape{5, 6}));
  EXPECT_EQ(turned, (Shape{3, 2}));
  EXPECT_FALSE(even);
}

TEST(NotationGuide, Operations) {
  expect_digest(32, [](Trace& t) {
    Tensor x = t.full({2, 32, 7, 7}, 1);
    Tensor normed = layer_norm("b (g [c]) [s...]", x, axis("g", 4), NormOptions{.epsilon = 1e-6});
    Tensor shifted = roll("b c [h w]", normed, shift({-3, -3}));
    Tensor peaks = argmax("b c [h w] -> b c [2]", shifted);  // [2 32 2]
    Tensor loss =
        cross_entropy("b [k] h w, b h w", x, t.full({2, 7, 7}, 0, DType::i32));  // [2 7 7]

    EXPECT_EQ(peaks.shape(), (Shape{2, 32, 2}));
    EXPECT_EQ(loss.shape(), (Shape{2, 7, 7}));
    return exp(mean(loss)) + sum(peaks);
  });
}

TEST(NotationGuide, Contraction) {
  expect_digest(4096, [](Trace& t) {
    Tensor x = t.full({100, 512}, 1), down = t.full({4, 512}, 1), up = t.full({512, 4}, 1);
    Tensor adapted = dot("o [r], [r] [i], t [i] -> t o", up, down, x);  // never forms [512 512]
    Tensor trace = einsum("ij,ji", down, up);

    return mean(adapted) + trace;
  });
}

TEST(NotationGuide, Indexing) {
  expect_digest(170, [](Trace& t) {
    Tensor tokens = t.full({2, 5}, 3, DType::i32);
    Tensor rows = get_at("[v] c, b t -> b t c", t.weight("table", {256, 16}, init::ones), tokens);
    Tensor cache = set_at("b [s] c, t, b t c", t.full({2, 64, 16}, 0), t.arange(5), rows);
    Tensor counts = add_at("[v], b t,", t.full({256}, 0), tokens, 1);

    return sum(cache) + counts[3];
  });
}

TEST(NotationGuide, NumbersAndFactories) {
  expect_digest(42, [](Trace& t) {
    Tensor x = t.full({2, 6, 6}, 1);
    Tensor biased = add("b t s, s", x, t.weight("bias", init::zeros));
    Tensor noisy = add("b t s, b", biased, [&](const Shape& shape) { return t.normal(shape); });
    Tensor causal = greater_equal("t, s -> t s", t.arange(6), t.arange(6));
    Tensor masked = where("t s, b t s,", causal, noisy, -INFINITY);

    return sum(masked > -INFINITY);
  });
}

TEST(NotationGuide, AFunctionOfYourOwn) {
  expect_digest(20, [](Trace& t) {
    auto distance = [](Tensor p, Tensor q) { return sqrt(sum(pow(p - q, 2))); };
    Tensor table = vmap("a [c], b [c] -> a b", distance, t.full({5, 4}, 1), t.full({7, 4}, 2));

    Tensor w = t.weight("w", {4}, init::ones);
    auto slope = [&](Tensor row) { return gradients(sum(pow(row * w, 2)), {w})[0]; };
    Tensor per_example = vmap("b [c] -> b [c]", slope, t.full({5, 4}, 3));

    EXPECT_EQ(table.shape(), (Shape{5, 7}));
    EXPECT_EQ(per_example.shape(), (Shape{5, 4}));
    return mean(table) + mean(per_example);
  });
}

TEST(NotationGuide, Errors) {
  const auto model = [](Trace& t) {
    const Group block = t.group("block", 3);
    const Group mlp = t.group("mlp");
    return dot("b [c], d [c] -> b d", t.full({32, 768}, 0), t.full({3072, 512}, 0));
  };
  try {
    Program(model, Device::open("reference"))();
    FAIL() << "no error";
  } catch (const NotationError& error) {
    const std::string message = error.what();
    const std::string shown = "model.cpp:41" + message.substr(message.find(' ')) + "\n```";
    EXPECT_NE(read("docs/notation.md").find(shown), std::string::npos) << message;
  }
}

TEST(NotationGuide, EveryExampleIsInThisFile) {
  const std::string guide = read("docs/notation.md");
  const std::string source = without_spacing(read("tests/ops/notation_guide_test.cpp"));
  const std::string fence = "```cpp";
  ASSERT_NE(guide.find(fence), std::string::npos);
  for (std::size_t at = guide.find(fence); at != std::string::npos; at = guide.find(fence, at)) {
    at += fence.size();
    const std::string example = guide.substr(at, guide.find("```", at) - at);
    EXPECT_NE(source.find(without_spacing(example)), std::string::npos) << example;
  }
}

}  // namespace
}  // namespace einloom::testing
