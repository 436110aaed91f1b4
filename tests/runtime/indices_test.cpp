// An index out of range is an error that names its site, unless the call asks to ignore it.
#include <einloom/einloom.h>
#include <fmt/format.h>

#include "support/devices.h"
#include "support/errors.h"

namespace einloom::testing {
namespace {

using Indices = DeviceTest;
ON_EVERY_DEVICE(Indices);

Array integers(const std::vector<double>& values) {
  return Array::of(DType::i32, {std::ssize(values)}, values);
}

/// `x` is `[3]`.
struct IndexingCall {
  const char* name;
  Tensor (*apply)(Tensor x, Tensor i, IndexOptions options);
};

const IndexingCall indexing_calls[] = {
    {"take", [](Tensor x, Tensor i, IndexOptions o) { return take(x, i, 0, o); }},
    {"gather", [](Tensor x, Tensor i, IndexOptions o) { return gather(x, i, 0, o); }},
    {"scatter", [](Tensor x, Tensor i, IndexOptions o) { return scatter(x, i, 9, 0, o); }},
    {"scatter_reduce",
     [](Tensor x, Tensor i, IndexOptions o) {
       return scatter_reduce(x, i, 9, 0, {.ignore_out_of_range = o.ignore_out_of_range});
     }},
    {"embedding",
     [](Tensor x, Tensor i, IndexOptions o) { return embedding(i, reshape(x, {3, 1}), o); }},
    {"get_at", [](Tensor x, Tensor i, IndexOptions o) { return get_at("[v], t -> t", x, i, o); }},
    {"set_at", [](Tensor x, Tensor i, IndexOptions o) { return set_at("[v], t,", x, i, 9, o); }},
    {"add_at", [](Tensor x, Tensor i, IndexOptions o) { return add_at("[v], t,", x, i, 9, o); }},
    {"subtract_at",
     [](Tensor x, Tensor i, IndexOptions o) { return subtract_at("[v], t,", x, i, 9, o); }},
};

TEST_P(Indices, EveryIndexingCallNamesItsSiteAndTheIndex) {
  const Array x({3}, {1, 2, 3});
  for (const IndexingCall& call : indexing_calls) {
    SCOPED_TRACE(call.name);
    const auto program_with = [&](IndexOptions options) {
      return Program([=](Trace&, Tensor a, Tensor i) { return call.apply(a, i, options); },
                     device());
    };
    Program checked = program_with({}), lenient = program_with({.ignore_out_of_range = true});
    for (const int index : {3, -1, 5000}) {
      const Array indices = integers({2, 1.0 * index});
      EXPECT_TRUE(fails_with([&] { checked(x, indices); },
                             {"indices_test.cpp:", call.name, "an axis of size 3",
                              fmt::format("the index {} is out of range", index)}));
      EXPECT_EQ(lenient(x, indices), lenient(x, integers({2, 4})));
    }
    EXPECT_EQ(checked(x, integers({2, 0})), lenient(x, integers({2, 0})));
  }
}

TEST_P(Indices, EachCoordinateIsHeldToItsOwnAxis) {
  Program program([](Trace&, Tensor x, Tensor row,
                     Tensor column) { return get_at("[h w], t, t -> t", x, row, column); },
                  device());
  const Array x({2, 3}, {0, 1, 2, 3, 4, 5});
  EXPECT_EQ(program(x, integers({1}), integers({2}))[0].item(), 5);
  EXPECT_TRUE(fails_with([&] { program(x, integers({0}), integers({3})); }, {"index 3", "size 3"}));
  EXPECT_TRUE(fails_with([&] { program(x, integers({2}), integers({0})); }, {"index 2", "size 2"}));
}

TEST_P(Indices, ASubscriptAndAComputedIndexAreChecked) {
  Program program([](Trace&, Tensor x, Tensor i) { return x[2 * i + 1]; }, device());
  const Array x({3}, {1, 2, 3});
  EXPECT_EQ(program(x, integers({0}))[0].item(), 2);
  EXPECT_TRUE(fails_with([&] { program(x, integers({1})); }, {"the index 3"}));
}

TEST_P(Indices, AWriteToAFullCacheChangesNoState) {
  Weights weights(device());
  Program append(
      [](Trace& t, Tensor row) {
        const Tensor cache = t.state("cache", {2, 1}), length = t.state("length", {1}, DType::i32);
        t.update(cache, set_at("[s] c, t, t c", cache, length, row));
        t.update(length, length + 1);
        return length;
      },
      weights);
  for (const float value : {5.0F, 6.0F}) append(Array({1, 1}, {value}));
  EXPECT_TRUE(fails_with([&] { append(Array({1, 1}, {7})); }, {"set_at", "the index 2"}));
  EXPECT_EQ(weights.get("cache"), Array({2, 1}, {5, 6}));
  EXPECT_EQ(weights.get("length").item(), 2);
}

TEST_P(Indices, ATokenPastTheVocabularyTrainsNothing) {
  const auto loss = [](Trace& t, Tensor tokens) {
    return mean(embedding(tokens, t.weight("table", {3, 2}, init::ones)));
  };
  for (const int logical_batch : {2, 4}) {
    Weights weights(device());
    Trainer trainer(loss, weights);
    const Array bad = integers({0, 3});
    EXPECT_TRUE(fails_with([&] { trainer.accumulate(logical_batch, bad); }, {"the index 3"}));
    EXPECT_TRUE(fails_with([&] { trainer.evaluate(bad); }, {"embedding", "the index 3"}));
    EXPECT_EQ(trainer.steps(), 0);
    EXPECT_EQ(weights.get("table").values(), std::vector<double>(6, 1));
    EXPECT_EQ(trainer.accumulator("table").values(), std::vector<double>(6, 0));
  }
}

}  // namespace
}  // namespace einloom::testing
