#include "storage/safetensors.h"

#include <einloom/einloom.h>

#include "base/random.h"
#include "support/errors.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

using namespace std::string_literals;

std::string file_of(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

std::string one_tensor(const std::string& fields, std::size_t bytes) {
  return file_of(R"({"x":{)" + fields + "}}", std::string(bytes, '\1'));
}

std::vector<SafetensorsEntry> parse(const std::string& file) {
  return read_safetensors(std::as_bytes(std::span(file)), "x.safetensors");
}

// The byte at the start leaves every other tensor unaligned.
const std::string every_kind =
    file_of(R"({"__metadata__":{"format":"pt"},
      "single":{"dtype":"F32","shape":[],"data_offsets":[1,5]},
      "byte":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},
      "half":{"dtype":"F16","shape":[2,1],"data_offsets":[5,9]},
      "brain":{"dtype":"BF16","shape":[1],"data_offsets":[9,11]},
      "long":{"dtype":"I64","shape":[1],"data_offsets":[11,19]},
      "none":{"dtype":"F32","shape":[0,3],"data_offsets":[19,19]},
      "flags":{"dtype":"BOOL","shape":[2],"data_offsets":[19,21]}})",
            "\xc8\0\0\xc0\x3f\0\x3c\0\xc0\x40\x40\xfd\xff\xff\xff\xff\xff\xff\xff\0\2"s);

TEST(Safetensors, WeightsLoadEveryKindOfElementWhateverTheFileIsCalled) {
  const TemporaryFolder folder;
  for (const std::string name : {"model.safetensors", "blob"}) {
    Weights weights(Device::open("reference"));
    weights.set("brain", Array({1}, {0}));
    weights.load(write_file(folder / name, every_kind));
    EXPECT_EQ(weights.get("single"), Array({}, {1.5}));
    EXPECT_EQ(weights.get("byte"), Array::of(DType::i32, {1}, {200}));
    EXPECT_EQ(weights.get("half"), Array::of(DType::f16, {2, 1}, {1, -2}));
    EXPECT_EQ(weights.get("brain"), Array({1}, {3}));
    EXPECT_EQ(weights.get("long"), Array::of(DType::i32, {1}, {-3}));
    EXPECT_EQ(weights.get("none").shape(), Shape({0, 3}));
    EXPECT_EQ(weights.get("flags"), Array::of(DType::boolean, {2}, {0, 1}));
  }
}

TEST(Safetensors, AnIntegerThatDoesNotFitLoadsNothing) {
  const TemporaryFolder folder;
  const std::string path = write_file(
      folder / "x.safetensors", one_tensor(R"("dtype":"I64","shape":[],"data_offsets":[0,8])", 8));
  Weights weights(Device::open("reference"));
  EXPECT_TRUE(fails_with([&] { weights.load(path); }, {path, "does not fit i32"}));
  EXPECT_TRUE(weights.names().empty());
}

TEST(Safetensors, BadFilesAreRefusedWithTheCause) {
  const std::pair<std::string, const char*> cases[] = {
      {"", "empty"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"<!doctype html>", "not safetensors"},
      {"\xff\xff\xff\xff\xff\xff\xff\xff{}", "past the limit"},
      {every_kind.substr(0, 30), "truncated"},
      {every_kind.substr(0, every_kind.size() - 1), "truncated"},
      {every_kind + "\n", "belong to no tensor"},
      {file_of("{", ""), "not valid JSON"},
      {file_of(R"({"x":)" + std::string(500'000, '['), ""), "past the limit"},
      {file_of(R"({"x":3})", ""), "no dtype"},
      {one_tensor(R"("dtype":"F8_E4M3","shape":[1],"data_offsets":[0,1])", 1), "f8_e4m3"},
      {one_tensor(R"("dtype":"U8","shape":[-1],"data_offsets":[0,1])", 1), "whole numbers"},
      {one_tensor(R"("dtype":"U8","shape":[2],"data_offsets":[0,1])", 1), "has 2 bytes"},
      {one_tensor(R"("dtype":"U8","shape":[1],"data_offsets":[1,2])", 2), "does not start"},
      {one_tensor(R"("dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0])", 0),
       "\"x\""},
  };
  for (const auto& bad : cases) {
    EXPECT_TRUE(fails_with([&] { parse(bad.first); }, {"x.safetensors", bad.second}));
  }
}

TEST(Safetensors, ADamagedHeaderGivesAnErrorOrTensorsInsideTheFile) {
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string file = every_kind;
    file[random_bits(1, round) % file.size()] = "0189-[]{},\"e"[random_bits(2, round) % 12];
    try {
      for (const SafetensorsEntry& entry : parse(file)) {
        EXPECT_LE(entry.bytes.data() + entry.bytes.size(),
                  reinterpret_cast<const std::byte*>(file.data() + file.size()));
      }
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace einloom::testing
