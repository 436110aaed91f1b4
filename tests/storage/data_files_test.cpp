#include <einloom/dataset.h>
#include <einloom/files.h>
#include <gtest/gtest.h>
#include <zlib.h>

#include "support/errors.h"
#include "support/files.h"

namespace einloom {
namespace {

using namespace std::string_literals;
using testing::fails_with;
using testing::read_file;
using testing::write_file;

std::string idx_header(char type, std::initializer_list<std::uint32_t> sizes) {
  std::string header = {0, 0, type, static_cast<char>(sizes.size())};
  for (const std::uint32_t size : sizes) {
    for (const int shift : {24, 16, 8, 0}) header += static_cast<char>(size >> shift);
  }
  return header;
}

class DataFiles : public ::testing::Test {
 protected:
  std::string plain(const std::string& contents) const {
    return write_file(folder / "data.idx", contents);
  }

  std::string gzipped(const std::string& contents) const {
    const std::string path = folder / "packed.gz";
    gzFile file = gzopen(path.c_str(), "wb");
    gzwrite(file, contents.data(), contents.size());
    gzclose(file);
    return path;
  }

  testing::TemporaryFolder folder;
  const std::string images = idx_header(0x08, {2, 3}) + "\x00\x01\x02\x7F\x80\xFF"s;
};

TEST_F(DataFiles, IdxIsTheSamePlainOrGzipped) {
  const Array expected = Array::of(DType::u8, {2, 3}, {0, 1, 2, 127, 128, 255});
  EXPECT_EQ(load_idx(plain(images)), expected);
  EXPECT_EQ(load_idx(gzipped(images)), expected);
  EXPECT_EQ(load_idx(plain(idx_header(0x08, {0, 3}))), Array(DType::u8, {0, 3}));
}

TEST_F(DataFiles, IdxOfEveryTypeIsRead) {
  EXPECT_EQ(load_idx(plain(idx_header(0x09, {2}) + "\xFF\x7F")),
            Array::of(DType::i32, {2}, {-1, 127}));
  EXPECT_EQ(load_idx(plain(idx_header(0x0B, {2}) + "\xFF\xFE\x01\x02")),
            Array::of(DType::i32, {2}, {-2, 258}));
  EXPECT_EQ(load_idx(plain(idx_header(0x0C, {1}) + "\x80\x00\x00\x01"s)),
            Array::of(DType::i32, {1}, {-2147483647}));
  EXPECT_EQ(load_idx(plain(idx_header(0x0D, {1}) + "\xBF\xC0\x00\x00"s)), Array({1}, {-1.5}));
  EXPECT_EQ(load_idx(plain(idx_header(0x0E, {1}) + "\x40\x04\0\0\0\0\0\0"s)), Array({1}, {2.5}));
}

TEST_F(DataFiles, IdxLargerThanOneReadIsWhole) {
  std::string pixels(2'500'000, 0);
  for (std::size_t i = 0; i < pixels.size(); i += 1000) pixels[i] = static_cast<char>(i / 1000);
  const Array array = load_idx(gzipped(idx_header(0x08, {2500, 1000}) + pixels));
  EXPECT_EQ(std::string_view(reinterpret_cast<const char*>(array.bytes().data()), array.size()),
            pixels);
}

TEST_F(DataFiles, IdxCutAnywhereIsTruncated) {
  for (const std::string& whole : {images, read_file(gzipped(images))}) {
    for (std::size_t size = 0; size < whole.size(); ++size) {
      EXPECT_TRUE(
          fails_with([&] { load_idx(plain(whole.substr(0, size))); }, {"data.idx", "truncated"}))
          << size << " of " << whole.size();
    }
  }
}

TEST_F(DataFiles, BadIdxNamesTheFileAndTheCause) {
  const auto refused = [](const std::string& path, std::string_view cause) {
    return fails_with([&] { load_idx(path); }, {path, cause});
  };
  EXPECT_TRUE(refused(folder / "missing", "No such file"));
  EXPECT_TRUE(refused(folder.path(), "Is a directory"));
  EXPECT_TRUE(refused(plain("<html>Not found</html>"), "not an IDX file"));
  EXPECT_TRUE(refused(gzipped(read_file(gzipped(images))), "gzipped twice"));
  EXPECT_TRUE(refused(plain(images + "x"), "trailing bytes"));
  EXPECT_TRUE(refused(gzipped(images + "x"), "trailing bytes"));
  EXPECT_TRUE(refused(plain("\0\0\x08\xFF"s), "255 axes"));
  EXPECT_TRUE(refused(plain(idx_header(0x0E, {1}) + std::string(8, 0x7E)), "does not fit f32"));
  EXPECT_TRUE(refused(plain(idx_header(0x08, {~0U, ~0U, ~0U})), "too large"));
  EXPECT_TRUE(
      refused(gzipped(idx_header(0x08, {1'000'000'000, 1000})), "more than the file can hold"));

  std::string damaged = read_file(gzipped(images));
  damaged[damaged.size() - 6] ^= 1;  // within the CRC
  EXPECT_TRUE(refused(plain(damaged), "incorrect data check"));
}

TEST_F(DataFiles, FilesOfDifferentLengthsAreNamed) {
  const std::string labels = gzipped(idx_header(0x08, {3}) + "abc");
  EXPECT_TRUE(fails_with([&] { Dataset::from_idx({plain(images), labels}); },
                         {"data.idx has 2 examples", "packed.gz has 3"}));
  EXPECT_EQ(Dataset::from_idx({labels, labels}).size(), 3);
}

TEST_F(DataFiles, BytesAreReadAsTheyAre) {
  EXPECT_EQ(load_bytes(plain("a\r\n\0\xFF"s)), Array::of(DType::u8, {5}, {97, 13, 10, 0, 255}));
  EXPECT_EQ(load_bytes(plain("")).shape(), Shape{0});
  EXPECT_EQ(load_bytes(plain(std::string(200'000, 'x'))).shape(), Shape{200'000});
  EXPECT_TRUE(fails_with([&] { load_bytes(folder / "missing"); }, {"missing", "No such file"}));
  EXPECT_TRUE(fails_with([&] { load_bytes(folder.path()); }, {folder.path(), "Is a directory"}));
}

}  // namespace
}  // namespace einloom
