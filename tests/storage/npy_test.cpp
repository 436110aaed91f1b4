#include <einloom/files.h>
#include <einloom/weights.h>

#include "support/errors.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

using namespace std::string_literals;

class NpyFiles : public ::testing::Test {
 protected:
  /// With a header as `numpy.save` words it.
  static std::string contents(const std::string& type, const std::string& shape,
                              const std::string& data, const std::string& fortran = "False") {
    const std::string header =
        "{'descr': " + type + ", 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n";
    return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
  }

  Array read(const std::string& file) const { return load_npy(write_file(path, file)); }

  TemporaryFolder folder;
  const std::string path = folder / "fc.bias.npy";
};

TEST_F(NpyFiles, EveryByteOrderAndLayoutGivesTheSameArray) {
  EXPECT_EQ(read(contents("'<f4'", "()", "\0\0\xc0\x3f"s)), Array({}, {1.5}));
  EXPECT_EQ(read(contents("'>f8'", "(1,)", "\x3f\xf8\0\0\0\0\0\0"s)), Array({1}, {1.5}));
  EXPECT_EQ(read(contents("'>i2'", "(1L, 1L)", "\xff\xfd")), Array::of(DType::i32, {1, 1}, {-3}));
  EXPECT_EQ(read(contents("'|u1'", "(2, 3, 2)", "\0\6\2\10\4\12\1\7\3\11\5\13"s, "True")),
            Array::of(DType::u8, {2, 3, 2}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
  EXPECT_EQ(read(contents("'<f2'", "(0, 3)", "", "True")), Array(DType::f16, {0, 3}));
}

TEST_F(NpyFiles, WhatIsSavedComesBack) {
  for (const DType dtype :
       {DType::f32, DType::f16, DType::i32, DType::boolean, DType::u8, DType::i64}) {
    const Array values = Array::of(dtype, {1, 3}, {0, 1, 200});
    save_npy(path, values);
    EXPECT_EQ(load_npy(path), values);
  }
  save_npy(path, Array::of(DType::bf16, {}, {3}));
  EXPECT_EQ(load_npy(path), Array({}, {3}));
}

TEST_F(NpyFiles, WeightsTakeTheNamesOfTheFiles) {
  save_npy(path, Array({2}, {1, 2}));
  save_npy(folder / "ids.npy", Array::of(DType::i64, {1}, {5}));
  Weights one(Device::open("reference")), all(one.device());
  one.load(path);
  EXPECT_EQ(one.names(), std::vector{"fc.bias"s});
  all.load(folder.path());
  EXPECT_EQ(all.get("fc.bias"), Array({2}, {1, 2}));
  EXPECT_EQ(all.get("ids"), Array::of(DType::i32, {1}, {5}));
}

TEST_F(NpyFiles, BadOnesAreRefusedWithTheCause) {
  const std::string good = contents("'|i1'", "(2,)", "ab");
  const std::pair<std::string, const char*> cases[] = {
      {"1,2,3\n", "not an npy file"},
      {"PK\3\4", "npz"},
      {good + good, "more than one array"},
      {contents("'|O'", "()", ""), "pickled"},
      {contents("'<c8'", "()", "12345678"), "\"<c8\" is not supported"},
      {contents("[('x', '<f4')]", "()", "1234"), "records"},
      {contents("'<f4'", "(-1,)", ""), "whole numbers"},
      {contents("'<f4'", "(1000000000,)", ""), "truncated"},
      {contents("'<u4'", "()", "\xff\xff\xff\xff"), "does not fit i32"},
  };
  for (const auto& each : cases)
    EXPECT_TRUE(fails_with([&] { read(each.first); }, {path, each.second}));
  for (std::size_t size = 0; size < good.size(); ++size)
    EXPECT_TRUE(fails_with([&] { read(good.substr(0, size)); }, {path})) << size;
}

}  // namespace
}  // namespace einloom::testing
