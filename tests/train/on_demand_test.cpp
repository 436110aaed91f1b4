#include <atomic>
#include <future>
#include <set>
#include <thread>

#include "models.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

using OnDemandOnDevice = DeviceTest;

std::vector<Array> example_of(const Dataset& data, std::int64_t index) {
  const std::vector<Array> batch = data.batch(index, 1);
  return {batch[0].reshaped({4}), batch[1].reshaped({})};
}

Dataset read_from(const Dataset& data, int workers = 1) {
  return Dataset::on_demand(data.size(),
                            [data](std::int64_t index) { return example_of(data, index); },
                            {.workers = workers});
}

TEST_P(OnDemandOnDevice, TrainsExactlyAsDataInMemoryDo) {
  const auto run = [&](const Dataset& data) {
    const Weights weights(device());
    Trainer trainer(classifier, weights);
    const auto reports =
        trainer.fit(data, {.batch = 8, .physical_batch = 3, .epochs = 2, .validation_split = 0.2});
    std::vector<Array> seen = snapshot(weights);
    seen.push_back(Array::of(DType::f32, {}, {reports.back().validation.loss()}));
    seen.push_back(trainer.evaluate(data, {.batch = 7}).predictions());
    return seen;
  };
  const std::vector<Array> expected = run(points(27));
  for (const int workers : {0, 1, 3}) EXPECT_EQ(run(read_from(points(27), workers)), expected);
}

ON_EVERY_DEVICE(OnDemandOnDevice);

class OnDemand : public ::testing::Test {
 protected:
  static Weights new_weights() { return Weights(Device::open("reference")); }

  const Dataset source = points(20);
  TemporaryFolder folder;
};

TEST_F(OnDemand, ReadsOneBatchAheadOnAnotherThreadHoweverLargeTheData) {
  std::atomic<int> reads = 0;
  std::promise<std::thread::id> second_batch;
  const Dataset data = Dataset::on_demand(std::int64_t{1} << 40, [&](std::int64_t index) {
    if (++reads == 1 + 2 * 4) second_batch.set_value(std::this_thread::get_id());
    return example_of(source, index % 20);
  });
  FitOptions options{.batch = 4, .steps = 1};
  options.on_step = [&](const StepReport&) {
    auto reader = second_batch.get_future();
    ASSERT_EQ(reader.wait_for(std::chrono::seconds(20)), std::future_status::ready);
    EXPECT_NE(reader.get(), std::this_thread::get_id());
  };
  Trainer(classifier, new_weights()).fit(data, options);
  EXPECT_EQ(reads, 1 + 2 * 4);
}

TEST_F(OnDemand, AugmentationChangesWithTheEpochAndResumesExactly) {
  std::set<std::uint64_t> seeds;
  const Dataset data = Dataset::on_demand(20, [&](std::int64_t index, std::uint64_t seed) {
    seeds.insert(seed);
    std::vector<Array> example = example_of(source, index);
    example[0].data<float>()[0] += static_cast<float>(seed % 100) / 100;
    return example;
  });
  const Weights whole = new_weights(), resumed = new_weights();
  seeds.clear();
  Trainer(classifier, whole).fit(data, {.batch = 8, .epochs = 2});
  EXPECT_EQ(seeds.size(), 40);

  FitOptions options{.batch = 8, .epochs = 2, .steps = 4, .checkpoint = folder / "run.gguf"};
  Trainer(classifier, new_weights()).fit(data, options);
  options.steps = 6;
  EXPECT_TRUE(
      fails_with([&] { Trainer(classifier, new_weights()).fit(read_from(source), options); },
                 {"another run", "dataset"}));
  Trainer(classifier, resumed).fit(data, options);
  EXPECT_EQ(snapshot(resumed), snapshot(whole));
}

TEST_F(OnDemand, AReaderThatCouldNotResumeIsRefusedBeforeTraining) {
  float calls = 0;
  const Dataset data =
      Dataset::on_demand(5, [&](std::int64_t) { return std::vector{Array({}, {++calls})}; });
  Trainer trainer(tilted, new_weights());
  EXPECT_TRUE(fails_with([&] { trainer.fit(data, {.checkpoint = folder / "run.gguf"}); },
                         {"differs each time", "seed"}));
  EXPECT_EQ(trainer.steps(), 0);
}

TEST_F(OnDemand, AnErrorArrivesWithItsBatchAndNamesTheExample) {
  using Flaw = std::function<std::vector<Array>()>;
  const std::pair<Flaw, const char*> flaws[] = {
      {[]() -> std::vector<Array> { throw std::runtime_error("no such image"); }, "no such image"},
      {[]() -> std::vector<Array> { throw 1; }, "no std::exception"},
      {[] { return std::vector{Array({3}, {1, 2, 3})}; },
       "{f32[3]}, but example 0 is {f32[4], u8[]}"},
  };
  for (const auto& flaw : flaws) {
    for (const int workers : {0, 2}) {
      std::atomic<bool> broken = true;
      const auto read = [&](std::int64_t index) {
        return broken && index >= 14 ? flaw.first() : example_of(source, index);
      };
      const Dataset data = Dataset::on_demand(20, read, {.workers = workers});
      Trainer trainer(classifier, new_weights());
      EXPECT_TRUE(fails_with([&] { trainer.epoch(data, {.batch = 4, .physical_batch = 2}); },
                             {"example 14", flaw.second}));
      EXPECT_EQ(trainer.steps(), 3);
      broken = false;
      EXPECT_EQ(trainer.epoch(data, {.batch = 4}).count(), 20);
    }
  }
}

TEST_F(OnDemand, BadArgumentsAreRefused) {
  const auto nothing = [](std::int64_t) { return std::vector<Array>(); };
  EXPECT_TRUE(fails_with([&] { Dataset::on_demand(1, nothing); }, {"no arrays"}));
  EXPECT_TRUE(fails_with([&] { Dataset::on_demand(0, nothing); }, {"the size is 0"}));
  EXPECT_TRUE(fails_with([&] { read_from(source, -1); }, {"workers is -1"}));
}

}  // namespace
}  // namespace einloom::testing
