// From examples to steps: lengths, the validation split, the plan and packing.
#include "models/finetune/plan.h"

#include <algorithm>
#include <array>

#include "base/random.h"
#include "models/data_fixture.h"
#include "models/finetune/data/lengths.h"
#include "models/finetune/data/split.h"

namespace einloom::models {
namespace {

using Lengths = DataTest;

/// Each differs from all others, in its second token.
ExampleList numbered_examples(int count, int learned) {
  ExampleList examples;
  for (int i = 0; i < count; ++i) examples.push_back({{learning_from(Tokens(learned + 1, i), 1)}});
  return examples;
}

TEST_F(Lengths, EveryTokenOfALongTextIsLearnedOnce) {
  EXPECT_EQ(shown(fit_to_length(read("0123456789\n", "a.txt").examples, {4}, 1).examples),
            (Texts{"<s>{0123}", "<s>{4567}", "<s>{89}"}));
  model_.adds_bos = false;
  EXPECT_EQ(shown(fit_to_length(read(R"({"text": "01234567"})").examples, {4}, {}).examples),
            (Texts{"0{1234}", "4{567</s>}"}));
}

TEST_F(Lengths, LongExamplesAreCutOrLeftOutByChoice) {
  encoding_.raw = true;
  const ExampleList examples = read(R"({"prompt": "12", "completion": "345"}
{"prompt": "12", "completion": "3456"}
{"prompt": "123456", "completion": "789"})")
                                   .examples;
  const Fitted cut = fit_to_length(examples, {6, "", TooLong::cut}, 1);
  EXPECT_EQ(shown(cut.examples), (Texts{"<s>12{345</s>}", "<s>12{3456}"}));
  EXPECT_TRUE(describe(cut.cut).ends_with("line 2") && describe(cut.dropped).ends_with("line 3"));
  EXPECT_EQ(cut.needed, 10);
  const Fitted skipped = fit_to_length(examples, {6, "", TooLong::skip}, 1);
  EXPECT_EQ(shown(skipped.examples), Texts{"<s>12{345</s>}"});
  EXPECT_TRUE(describe(skipped.dropped).ends_with("2 lines (2, 3)"));
}

TEST(Split, HoldsOutEnoughToMeasureOrNothing) {
  for (const auto& [count, learned, held] : std::vector<std::array<int, 3>>{{30, 500, 0},
                                                                            {100, 2, 0},
                                                                            {100, 13, 8},
                                                                            {100, 50, 5},
                                                                            {300, 3, 20},
                                                                            {1000, 2, 50},
                                                                            {10'000, 9, 200}}) {
    ExampleList examples = numbered_examples(count, learned);
    EXPECT_EQ(hold_out(examples, {}, 0).size(), held) << count << " of " << learned;
    EXPECT_EQ(examples.size(), count - held);
  }
}

TEST(Split, CopiesStayOnOneSide) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    ExampleList examples;
    for (int copy = 0; copy < 3; ++copy)
      std::ranges::copy(numbered_examples(60, 30), std::back_inserter(examples));
    const ExampleList held =
        hold_out(examples, seed % 2 == 0 ? std::optional(0.25) : std::nullopt, seed);
    EXPECT_EQ(held.size(), seed % 2 == 0 ? 45 : 15);
    EXPECT_EQ(count_copies(held, examples), 0);
    EXPECT_EQ(count_copies(held, held), held.size());
  }
}

TEST(Split, APlainTextGivesATwentiethOfItsTokens) {
  for (const auto& [tokens, held] : std::map<int, int>{{900, 0}, {1500, 100}, {7681, 384}}) {
    ExampleList text = numbered_examples(1, tokens);
    text[0].kind = Example::Kind::plain_text;
    EXPECT_EQ(total(hold_out(text, {}, 0), &Example::learned), held);
    EXPECT_EQ(text[0].learned(), tokens - held);
  }
}

TEST(Plans, FewExamplesGetEnoughUpdatesAndManyOneEpoch) {
  for (const int count : {12, 30, 100, 1000, 100'000}) {
    const ExampleList examples = numbered_examples(count, 4);
    const Plan plan(examples, 512, {});
    EXPECT_GE(plan.steps(), 100) << count;
    EXPECT_EQ(plan.steps() == plan.steps_per_epoch(), count == 100'000) << count;
    EXPECT_EQ(Plan(examples, 8, {}).steps(), plan.steps()) << "packing decides nothing";
  }
}

TEST(Plans, AnEpochHasEachExampleOnceInANewOrder) {
  const ExampleList examples = numbered_examples(50, 4);
  for (const std::optional<std::int64_t> batch : {std::optional<std::int64_t>(), {3}}) {
    Plan plan(examples, 8, {.batch = batch});
    EXPECT_EQ(plan.steps_per_epoch(), batch ? 9 : 50) << "a batch counts rows, of two examples";
    std::array<Selection, 2> epochs;
    for (std::int64_t step = 0; step < 2 * plan.steps_per_epoch(); ++step)
      std::ranges::copy(plan.examples_of(step),
                        std::back_inserter(epochs[step / plan.steps_per_epoch()]));
    EXPECT_NE(epochs[0], epochs[1]);
    for (const Selection& epoch : epochs)
      EXPECT_TRUE(std::ranges::is_permutation(epoch, select_all(examples)));
  }
}

TEST(Packing, FillsRowsAndCountsEachSequenceFromZero) {
  const ExampleList examples = {{{learning_from({1, 10, 11, 2}, 2)}},
                                {{learning_from({1, 20, 21, 22, 23, 24, 2}, 1)}},
                                {{learning_from({1, 30, 31, 32, 2}, 1)}}};
  const Layout layout{.row = 8, .widest = 8, .relabelled = {{2, 5}}};
  const std::vector<Block> blocks = pack(select_all(examples), layout);
  ASSERT_EQ(blocks.size(), 1);
  const auto rows = [](const std::vector<double>& values) {
    return Array::of(DType::i32, {2, 8}, values);
  };
  EXPECT_EQ(to_arrays(blocks[0], layout),
            (std::vector{rows({1, 30, 31, 32, 1, 10, 11, 0, 1, 20, 21, 22, 23, 24, 0, 0}),
                         rows({30, 31, 32, 5, -1, 11, 5, -1, 20, 21, 22, 23, 24, 5, -1, -1}),
                         rows({0, 1, 2, 3, 0, 1, 2, 0, 0, 1, 2, 3, 4, 5, 0, 1})}));
}

TEST(Packing, SharesAPrefixUpToTheFirstLabelWhereThatPays) {
  const Layout layout{.row = 8, .widest = 8, .shares_prefixes = true};
  const ExampleList examples = {{{learning_from({1, 7, 8, 9, 10, 2}, 4)}},
                                {{learning_from({1, 7, 8, 9, 20, 21, 2}, 5)}}};
  const auto row = [](const std::vector<double>& values) {
    return Array::of(DType::i32, {1, 8}, values);
  };
  EXPECT_EQ(to_arrays(pack(select_all(examples), layout).at(0), layout),
            (std::vector{row({1, 7, 8, 9, 20, 21, 9, 10}), row({-1, -1, -1, -1, 21, 2, 10, 2}),
                         row({0, 1, 2, 3, 4, 5, 3, 4}), Array::of(DType::i32, {1}, {3})}));

  const ExampleList little = {{{learning_from({1, 10, 11, 12, 2}, 3)}},
                              {{learning_from({1, 20, 21, 22, 2}, 3)}}};
  EXPECT_FALSE(pack(select_all(little), layout).at(0).shares_prefixes);
}

TEST(Packing, RunsManyRowsAtOnceButPadsNoneToALongOne) {
  ExampleList examples(9, {{learning_from(Tokens(513, 7), 1)}});
  examples.push_back({{learning_from(Tokens(2049, 7), 1)}});
  std::vector<Shape> shapes;
  for (const Block& block : pack(select_all(examples), {.widest = 2048, .tokens_at_once = 4096}))
    shapes.push_back({std::ssize(block.rows), block.width});
  EXPECT_EQ(shapes, (std::vector<Shape>{{1, 2048}, {8, 512}, {1, 512}}));
}

TEST(Packing, CanKeepSequencesApartAlsoWithinAPreference) {
  const Layout layout{.row = 3, .widest = 3, .packs = false};
  const Sequence first = learning_from({1, 10, 2}, 1), second = learning_from({1, 2}, 1);
  const ExampleList plain = {{{first}}, {{second}}}, pair = {{{first}, {second}}};
  const std::vector<double> tokens = {1, 10, 0, 1, 0, 0}, labels = {10, 2, -1, 2, -1, -1};
  EXPECT_EQ(
      to_arrays(pack(select_all(plain), layout).at(0), layout),
      (std::vector{Array::of(DType::i32, {2, 3}, tokens), Array::of(DType::i32, {2, 3}, labels)}));
  EXPECT_EQ(to_arrays(pack(select_all(pair), layout).at(0), layout),
            (std::vector{Array::of(DType::i32, {1, 2, 3}, tokens),
                         Array::of(DType::i32, {1, 2, 3}, labels),
                         Array::of(DType::f32, {1, 2, 3}, {1, 1, 0, -1, 0, 0})}));
}

TEST(Packing, ALongPromptGetsNoLogits) {
  const ExampleList examples = {{{learning_from(Tokens(101, 7), 99)}}};
  const std::vector<Array> arrays = to_arrays(pack(select_all(examples), {})[0], {});
  std::vector<double> labels = {7, 7}, positions = {98, 99};
  labels.resize(32, no_label);
  positions.resize(32);
  ASSERT_EQ(arrays.size(), 3);
  EXPECT_EQ(arrays[1], Array::of(DType::i32, {1, 32}, labels));
  EXPECT_EQ(arrays[2], Array::of(DType::i32, {1, 32}, positions));
}

TEST(Packing, LosesNoLabelPadsLittleAndHasFewShapes) {
  ExampleList examples;
  for (int i = 0; i < 3000; ++i) {
    const std::uint64_t length = 20 + random_bits(1, i) % (i % 100 == 0 ? 4000 : 200);
    examples.push_back({{learning_from(Tokens(length, i), 10)}});
  }
  Plan plan(examples, 4020, {});
  const Layout layout{.widest = 4020};
  std::set<Shape> shapes;
  std::int64_t labels = 0, padded = 0;
  for (std::int64_t step = 0; step < plan.steps_per_epoch(); ++step) {
    for (const Block& block : pack(plan.examples_of(step), layout)) {
      const std::vector<Array> arrays = to_arrays(block, layout);
      shapes.insert({arrays[0].size(), arrays[1].size(), std::ssize(arrays)});
      padded += arrays[0].size();
      labels += arrays[1].size() - std::ranges::count(arrays[1].data<Token>(), no_label);
    }
  }
  EXPECT_EQ(labels, total(examples, &Example::learned));
  EXPECT_LT(padded, total(examples, &Example::length) * 11 / 10);
  EXPECT_LT(shapes.size(), 40);
}

}  // namespace
}  // namespace einloom::models
