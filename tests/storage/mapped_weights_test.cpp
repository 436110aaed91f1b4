// Weights that lie in the pages of a file which someone overwrites.
#include <einloom/einloom.h>

#include <filesystem>
#include <fstream>

#include "support/errors.h"
#include "support/files.h"

namespace einloom {
namespace {

class OverwrittenFile : public ::testing::Test {
 protected:
  static Array filled(float value) { return Array({64, 256}, std::vector<float>(64 * 256, value)); }

  static Tensor total(Trace& t, Tensor x) {
    return sum(linear(x, t.weight("w", {64, 256}, init::he)));
  }

  std::string saved(const std::string& name, float value) const {
    Weights other(weights.device());
    other.set("w", filled(value));
    other.save(folder / name);
    return folder / name;
  }

  void overwrite(const std::string& contents) const { std::ofstream(path) << contents; }

  static ::testing::AssertionResult is_noticed(const std::function<void()>& use) {
    return testing::fails_with(use, {"base.gguf: it was overwritten"});
  }

  testing::TemporaryFolder folder;
  Weights weights{Device::open("reference")};
  const std::string twos = testing::read_file(saved("twos.gguf", 2));
  const std::string path = saved("base.gguf", 1);
  const Array x{{1, 256}, std::vector<float>(256, 1)};
};

TEST_F(OverwrittenFile, IsNoticedByEveryUseOfItsWeights) {
  for (const std::string& contents : {twos, std::string("shorter")}) {
    (weights = Weights(weights.device())).load(saved("base.gguf", 1));
    Program program(total, weights);
    Trainer adapting(total, weights, SGD{}, {.lora = LoraOptions{}});
    program(x);
    adapting.step(x);

    overwrite(contents);
    EXPECT_TRUE(is_noticed([&] { program(x); }));
    EXPECT_TRUE(is_noticed([&] { adapting.step(x); }));
    EXPECT_TRUE(is_noticed([&] { adapting.save(folder / "out.gguf"); }));
    EXPECT_TRUE(is_noticed([&] { Trainer(total, weights, SGD{}).step(x); }));
    EXPECT_TRUE(is_noticed([&] { weights.get("w"); }));
    EXPECT_TRUE(is_noticed([&] { weights.save(folder / "out.gguf"); }));
    EXPECT_EQ(folder.names(), (std::vector<std::string>{"base.gguf", "twos.gguf"}));
    std::filesystem::remove(path);
  }
}

TEST_F(OverwrittenFile, MayBeLoadedAgain) {
  weights.load(path);
  Program program(total, weights);
  const std::vector<Array> of_ones = program(x);
  overwrite(twos);
  weights.load(path);
  EXPECT_EQ(weights.get("w"), filled(2));
  EXPECT_NE(program(x), of_ones);
}

TEST_F(OverwrittenFile, IsNotOneThatWasRenamedOrRemoved) {
  weights.load(path);
  std::filesystem::permissions(path, std::filesystem::perms::owner_read);
  std::filesystem::rename(folder / "twos.gguf", path);
  std::filesystem::remove(path);
  EXPECT_EQ(weights.get("w"), filled(1));
}

}  // namespace
}  // namespace einloom
