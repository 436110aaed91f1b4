// Models in safetensors: one file, shards with an index, and folders.
#include <einloom/weights.h>

#include <filesystem>

#include "storage/safetensors.h"
#include "support/errors.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

class ModelFolders : public ::testing::Test {
 protected:
  void write_shard(const std::string& file, const std::string& tensor, float value) const {
    Weights shard(weights.device());
    shard.set(tensor, Array({1}, {value}));
    shard.save(folder / file);
  }

  void write_both_shards() const {
    write_shard(first, "a", 1);
    write_shard(second, "b", 2);
  }

  std::string write_index(const std::string& home_of_b) const {
    return write_file(index, R"({"metadata": {"total_size": 8}, "weight_map": {"a": ")" + first +
                                 R"(", "b": ")" + home_of_b + "\"}}");
  }

  std::vector<double> a_and_b(const std::string& path) const {
    Weights loaded(weights.device());
    loaded.load(path);
    return {loaded.get("a").item(), loaded.get("b").item()};
  }

  ::testing::AssertionResult is_refused(const std::string& path, std::string_view cause) {
    auto result = fails_with([&] { weights.load(path); }, {folder.path(), cause});
    EXPECT_TRUE(weights.names().empty());
    return result;
  }

  TemporaryFolder folder;
  const std::string first = "model-00001-of-00002.safetensors";
  const std::string second = "model-00002-of-00002.safetensors";
  const std::string index = folder / "model.safetensors.index.json";
  const std::vector<double> both = {1, 2};
  Weights weights{Device::open("reference")};
};

TEST_F(ModelFolders, ASavedFileHasTheBytesThatTheFormatPrescribes) {
  weights.set("flag", Array::of(DType::boolean, {1}, {1}));
  weights.set("half", Array::of(DType::f16, {1, 1}, {1}));
  weights.set("step", Array::of(DType::i32, {}, {3}));
  weights.save(folder / "x.safetensors");
  const std::string file = read_file(folder / "x.safetensors");
  const std::string header = R"({"__metadata__":{"format":"pt"},)"
                             R"("flag":{"data_offsets":[6,7],"dtype":"BOOL","shape":[1]},)"
                             R"("half":{"data_offsets":[4,6],"dtype":"F16","shape":[1,1]},)"
                             R"("step":{"data_offsets":[0,4],"dtype":"I32","shape":[]}})";
  EXPECT_EQ(file.substr(8, header.size()), header);
  EXPECT_EQ(file.substr(8 + (header.size() + 7) / 8 * 8), std::string("\3\0\0\0\0\x3c\1", 7));
}

TEST_F(ModelFolders, ANameThatSafetensorsCannotHoldLeavesTheOldFile) {
  write_shard("x.safetensors", "a", 1);
  const std::string path = folder / "x.safetensors", before = read_file(path);
  for (const char* name : {"__metadata__", "\xff"}) {
    Weights odd(weights.device());
    odd.set(name, Array({}, {1}));
    EXPECT_TRUE(fails_with([&] { odd.save(path); }, {path, "not written"}));
  }
  EXPECT_EQ(read_file(path), before);
}

TEST_F(ModelFolders, GgufOpensUnderAnyName) {
  write_shard("x.gguf", "a", 4);
  for (const char* name : {"x.safetensors", "x.npy"}) {
    weights.load(write_file(folder / name, read_file(folder / "x.gguf")));
    EXPECT_EQ(weights.get("a").item(), 4);
  }
}

TEST_F(ModelFolders, ShardsLoadByTheirIndexOrTheirFolder) {
  write_both_shards();
  write_file(folder / ("._" + first), "what macOS adds to an archive");
  EXPECT_EQ(a_and_b(folder.path()), both);
  write_shard("consolidated.safetensors", "a", 9);
  EXPECT_TRUE(is_refused(folder.path(), "several models"));
  EXPECT_EQ(a_and_b(write_index(second)), both);
  EXPECT_EQ(a_and_b(folder.path()), both);
  EXPECT_EQ(a_and_b(write_file(index, "\xEF\xBB\xBF" + read_file(index) + "\r\n")), both);
}

TEST_F(ModelFolders, FilesMayBeLinksAsInHuggingFacesCache) {
  write_both_shards();
  write_index(second);
  const TemporaryFolder snapshot;
  for (const std::string& name : folder.names())
    std::filesystem::create_symlink(folder / name, snapshot / name);
  EXPECT_EQ(a_and_b(snapshot.path()), both);
}

TEST_F(ModelFolders, AnIndexCannotLeadOutOfItsFolder) {
  write_both_shards();
  const std::string name = std::filesystem::path(folder.path()).filename();
  for (const std::string& home :
       {folder / second, "../" + name + "/" + second, second + "\\u0000", std::string()})
    EXPECT_TRUE(is_refused(write_index(home), "no file in the index's folder")) << home;
}

TEST_F(ModelFolders, AnIncompleteOrDamagedModelLoadsNothing) {
  write_shard(first, "a", 1);
  EXPECT_TRUE(is_refused(folder.path(), second + ": cannot be opened"));
  EXPECT_TRUE(is_refused(write_index(second), second + ": cannot be opened"));
  write_shard(second, "c", 2);
  EXPECT_TRUE(is_refused(index, "it lists \"b\""));
  write_shard(second, "a", 2);
  EXPECT_TRUE(is_refused(index, "\"a\" is in " + first + " too"));
  EXPECT_TRUE(
      is_refused(write_file(index, "{\"weight_map\": {\n,\n}}"), "not valid JSON at line 2"));
  EXPECT_TRUE(is_refused(write_file(index, "[1e999]"), "too large"));
  for (const char* text : {"[]", "{}", R"({"weight_map": {"a": 1}})"})
    EXPECT_TRUE(is_refused(write_file(index, text), "no index of safetensors shards"));
  EXPECT_TRUE(is_refused(write_file(index, R"({"weight_map": {}})"), "holds no tensors"));
  EXPECT_TRUE(is_refused(write_file(index, std::string(max_safetensors_header_bytes + 1, ' ')),
                         "past the limit"));
  EXPECT_TRUE(is_refused(write_file(folder / "pytorch_model.bin", "PK\3\4"), "torch.save"));
}

TEST_F(ModelFolders, AMismatchInTheLastShardLeavesTheWeightsAsTheyWere) {
  write_both_shards();
  weights.set("a", Array({1}, {7}));
  weights.set("b", Array({2}, {7, 7}));
  EXPECT_TRUE(fails_with([&] { weights.load(folder.path()); }, {second, "\"b\" is f32[1]"}));
  EXPECT_EQ(weights.get("a").item(), 7);
}

}  // namespace
}  // namespace einloom::testing
