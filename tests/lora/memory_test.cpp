// What bounds the memory of a step, and what tells it beforehand.
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "comparisons.h"
#include "passes/rematerialize.h"
#include "runtime/compiled.h"
#include "runtime/free_memory.h"
#include "runtime/residence.h"
#include "runtime/store.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/files.h"

namespace einloom {
namespace {

using testing::fails_with;
using testing::noise;
using Memory = testing::DeviceTest;

/// `x` is `[b t 2 4]`.
Tensor blocks(Trace& t, Tensor x) {
  for (int index = 0; index < 12; ++index) {
    const Group block = t.group("block", index);
    const Tensor normed = rms_norm(x, t.weight("scale", {4}, init::ones));
    x = x + attention(rope(normed), normed, normed, {.causal = true});
    const Group mlp = t.group("mlp");
    const Tensor up = dropout(silu(linear(x, t.weight("up", {32, 4}, init::he))), 0.25);
    x = x + linear(up, t.weight("down", {4, 32}, init::normal(0.05)));
  }
  return mean(x * x);
}

std::int64_t resident_bytes() {
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

TEST_P(Memory, RecomputingChangesNoGradientDespiteDropout) {
  const auto gradients = [](const std::vector<std::string>& recompute) {
    return testing::gradients_of(blocks, Weights(device()), {noise({2, 3, 2, 4}, 1)},
                                 {"block.0.scale", "block.5.mlp.up", "block.11.mlp.down"},
                                 {.recompute = recompute});
  };
  const std::vector<Array> kept = gradients({});
  EXPECT_TRUE(testing::all_agree(gradients({"block.*"}), kept, GetParam()));
  EXPECT_TRUE(testing::all_agree(gradients({"*.mlp", "block.3"}), kept, GetParam()));
}

TEST_P(Memory, RecomputingKeepsLittleMoreThanOneGroup) {
  const std::vector batch = {noise({64, 8, 2, 4}, 1)};
  const auto working = [&](const std::vector<std::string>& recompute) {
    return Trainer(blocks, Weights(device()), SGD{}, {.recompute = recompute})
        .memory(batch)
        .working;
  };
  EXPECT_LT(working({"block.*"}), working({}) / 4);
}

TEST_P(Memory, TheLinearLossHoldsOneChunkOfLogits) {
  constexpr std::int64_t rows = 4096, classes = 50000;
  const auto loss = [](Trace& t, Tensor x, Tensor labels) {
    return linear_cross_entropy_loss(x, t.weight("head", {classes, 8}, init::he), labels);
  };
  const MemoryNeed need = Trainer(loss, Weights(device()))
                              .memory({Array(DType::f32, {rows, 8}), Array(DType::i32, {rows})});
  EXPECT_GT(need.working, 128 * classes * sizeof(float));
  EXPECT_LT(need.working, rows * classes * sizeof(float) / 4);
}

TEST_P(Memory, IsKnownBeforeAnythingIsAllocated) {
  const auto loss = [](Trace& t, Tensor x) {
    return mean(linear(x, t.weight("w", {1 << 20, 1 << 18}, init::he)));
  };
  const Weights weights(device());
  Trainer trainer(loss, weights);
  const std::vector batch = {Array(DType::f32, {2, 1 << 18})};
  const MemoryNeed need = trainer.memory(batch);
  EXPECT_EQ(need.weights, std::size_t{1} << 40);
  EXPECT_EQ(need.optimizer, 2 * need.weights);
  EXPECT_EQ(trainer.memory(batch, 4).optimizer, 3 * need.weights);
  EXPECT_FALSE(need.fits());
  EXPECT_TRUE(fails_with([&] { trainer.step(batch); },
                         {"out of memory", "1024.00 GiB of weights", "available", "LoRA"}));
  EXPECT_TRUE(weights.names().empty());

  const MemoryNeed adapted =
      Trainer(loss, weights, AdamW{}, {.lora = LoraOptions{.rank = 1}}).memory(batch);
  EXPECT_EQ(adapted.optimizer, 2 * sizeof(float) * ((1 << 20) + (1 << 18)));
}

TEST_P(Memory, CheapResultsAreComputedAgainWithTheSameValues) {
  const auto builder = std::make_shared<Builder>(TraceOptions{.training = true});
  Trace trace = builder->trace();
  const Array input = noise({4, 8, 2, 4}, 1);
  const Tensor x = builder->argument({input.dtype(), input.shape()});
  const Tensor loss = blocks(trace, x);
  std::vector<Tensor> all = {x};
  for (const Declared& weight : builder->declared()) all.push_back(weight.tensor);
  Weights weights(device());
  Store& store = Access::store(weights);
  const ir::Graph kept = lower_for(*store.target(), builder->finish(gradients(loss, all)));
  const ir::Graph repeated = rematerialize(kept, 1);
  EXPECT_EQ(rematerialize(kept).nodes.size(), kept.nodes.size());
  EXPECT_LT(store.target()->working_memory(repeated), store.target()->working_memory(kept) * 0.8);

  const auto results = [&](const ir::Graph& graph) {
    Compiled compiled(graph, store.target(), std::bind_front(&Store::buffer_for, &store));
    compiled.upload(std::array{&input});
    compiled.set_random_key(1);
    compiled.run();
    std::vector<Array> arrays;
    arrays.reserve(compiled.output_count());
    for (std::size_t i = 0; i < compiled.output_count(); ++i)
      arrays.push_back(compiled.output(i).to_array());
    return arrays;
  };
  EXPECT_TRUE(testing::all_agree(results(repeated), results(kept), GetParam()));
}

TEST_P(Memory, ProgramsOfManyShapesTakeTurnsWithOneWorkingMemory) {
  const auto spread = [](Trace& t, Tensor x) {
    const Tensor wide = linear(x, t.full({1 << 15, 2}, 0.5));
    return linear(wide, t.full({2, 1 << 15}, 0x1p-15));
  };
  Program program(spread, device());
  const auto run = [&](std::int64_t rows) {
    const Array ones({rows, 2}, std::vector<float>(2 * rows, 1));
    EXPECT_EQ(program(ones)[0], ones);
  };
  if (GetParam() != "cpu" && GetParam() != "ggml:CPU") GTEST_SKIP() << "too large for this device";
  constexpr std::int64_t rows = 640, bytes = rows * sizeof(float) << 15;
  run(rows);
  const std::int64_t before = resident_bytes();
  for (const std::int64_t more : {1, 2, 3, 4, 0, 2}) run(rows + more);
  if (GetParam() == "cpu") {
    EXPECT_LT(resident_bytes() - before, bytes);
  }
}

ON_EVERY_DEVICE(Memory);

TEST(Recomputing, APatternMustMatchAGroup) {
  Trainer trainer(blocks, Weights(Device::open("reference")), SGD{}, {.recompute = {"layer.*"}});
  EXPECT_TRUE(fails_with([&] { trainer.step(noise({1, 1, 2, 4}, 1)); },
                         {"\"layer.*\" to recompute matches no group", "\"block.0.mlp\""}));
}

TEST(Residence, DropsIdleExecutablesOnceTheyHoldMuchAndBuildsThemAgain) {
  struct Nothing final : Executable {
    void run() override {}
    std::string describe() const override { return "nothing"; }
  };
  int builds = 0;
  const auto residence = std::make_shared<Residence>([] { return 1000; });
  const auto admit = [&](std::size_t bytes) {
    return residence->admit(bytes, [&] {
      ++builds;
      return std::make_unique<Nothing>();
    });
  };
  const auto first = admit(100);
  const auto second = admit(101);
  first->run();
  EXPECT_EQ(builds, 2);
  auto third = admit(102);
  EXPECT_EQ(residence->held(), 102);
  EXPECT_EQ(first->describe(), "nothing");
  first->run();
  EXPECT_EQ(builds, 4);
  third.reset();
  EXPECT_EQ(residence->held(), 100);
  const auto large = admit(600);
  EXPECT_EQ(residence->held(), 600);
}

/// A folder with the files that Linux would have.
class FreeMemory : public ::testing::Test {
 protected:
  void write(const std::string& path, std::string_view text) const {
    for (auto slash = path.find('/'); slash != std::string::npos; slash = path.find('/', slash + 1))
      mkdir((root / path.substr(0, slash)).c_str(), 0700);
    testing::write_file(root / path, text);
  }

  testing::TemporaryFolder root;
};

TEST_F(FreeMemory, IsTheLeastOfTheMachinesAndEveryGroupsAbove) {
  EXPECT_EQ(free_host_memory(root.path()), std::nullopt);
  write("proc/meminfo", "MemTotal:  900 kB\nMemAvailable:   100 kB\n");
  write("proc/self/cgroup", "0::/jobs/ours\n");
  write("sys/fs/cgroup/jobs/ours/memory.max", "max\n");
  EXPECT_EQ(free_host_memory(root.path()), 102400);
  write("sys/fs/cgroup/jobs/memory.max", "5000\n");
  write("sys/fs/cgroup/jobs/memory.current", "4000\n");
  write("sys/fs/cgroup/jobs/memory.stat", "anon 3700\ninactive_file 100\nactive_file 200\n");
  EXPECT_EQ(free_host_memory(root.path()), 1300);
}

TEST_F(FreeMemory, MindsAContainerOfVersionOne) {
  write("proc/meminfo", "MemAvailable:   100 kB\n");
  write("proc/self/cgroup", "5:cpu:/elsewhere\n4:memory:/docker/1f\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n");
  EXPECT_EQ(free_host_memory(root.path()), 4000);
}

}  // namespace
}  // namespace einloom
