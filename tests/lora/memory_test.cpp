// What bounds the memory of a step, and what tells it beforehand.
#include <sys/stat.h>

#include "comparisons.h"
#include "runtime/free_memory.h"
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

ON_EVERY_DEVICE(Memory);

TEST(Recomputing, APatternMustMatchAGroup) {
  Trainer trainer(blocks, Weights(Device::open("reference")), SGD{}, {.recompute = {"layer.*"}});
  EXPECT_TRUE(fails_with([&] { trainer.step(noise({1, 1, 2, 4}, 1)); },
                         {"\"layer.*\" to recompute matches no group", "\"block.0.mlp\""}));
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
