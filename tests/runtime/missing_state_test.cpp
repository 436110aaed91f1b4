// A state that a strictly loaded file lacks may be a cache, or a misspelt name.
#include <einloom/einloom.h>

#include "support/errors.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

class MissingState : public ::testing::Test {
 protected:
  void SetUp() override {
    Weights saved(device);
    saved.set("running_mean", Array({2}, {3, 4}));
    saved.save(path);
  }

  static Traced<Outputs> reading(const char* name, const Shape& shape, bool updates) {
    return [=](Trace& t) {
      const Tensor state = t.state(name, shape);
      if (updates) t.update(state, state + 1);
      return state;
    };
  }

  const Device device = Device::open("reference");
  Weights weights{device};
  TemporaryFolder folder;
  const std::string path = folder / "model.gguf";
};

TEST_F(MissingState, OneThatIsNeverUpdatedIsRefused) {
  weights.load(path);
  EXPECT_TRUE(fails_with([&] { Program(reading("mask", {5}, false), weights)(); },
                         {path, "no state \"mask\"", "never updates it"}));
  EXPECT_FALSE(weights.contains("mask"));
}

TEST_F(MissingState, AnUnusedTensorOfItsShapeIsNamed) {
  weights.load(path);
  EXPECT_TRUE(fails_with([&] { Program(reading("runing_mean", {2}, true), weights)(); },
                         {"no state \"runing_mean\"", "\"running_mean\""}));
}

TEST_F(MissingState, ALoadAfterTheFirstRunIsCheckedToo) {
  Program(reading("runing_mean", {2}, true), weights)();
  EXPECT_TRUE(fails_with([&] { weights.load(path); }, {"\"runing_mean\"", "\"running_mean\""}));
  EXPECT_FALSE(weights.contains("running_mean"));
}

TEST_F(MissingState, ACacheStartsFromItsInitialValue) {
  weights.load(path);
  Program program(
      [](Trace& t) {
        const Tensor cache = t.state("cache", {2});
        t.update(cache, cache + t.state("running_mean", {2}));
        return cache;
      },
      weights);
  EXPECT_EQ(program()[0], Array({2}, {0, 0}));
  EXPECT_EQ(program()[0], Array({2}, {3, 4}));
}

TEST_F(MissingState, APartialLoadAllowsAny) {
  weights.load(path, {.partial = true, .allow_unused = {"running_mean"}});
  EXPECT_EQ(Program(reading("other", {2}, false), weights)()[0], Array({2}, {0, 0}));
}

}  // namespace
}  // namespace einloom::testing
