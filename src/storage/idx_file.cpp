#include <einloom/files.h>
#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <memory>

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"

namespace einloom {
namespace {

/// A file's contents, unpacked if it is gzipped.
class Unpacked {
 public:
  explicit Unpacked(const std::string& path)
      : path_(path), file_(gzopen(path.c_str(), "rb"), &gzclose) {
    if (!file_) fail("{}: cannot be opened: {}", path, std::strerror(errno));
  }

  /// Up to `count` bytes. Memory grows with what arrives, so a false count costs nothing.
  std::vector<std::byte> read(std::size_t count) {
    constexpr std::size_t piece = 1 << 20;
    std::vector<std::byte> bytes;
    while (bytes.size() < count) {
      const std::size_t have = bytes.size(), wanted = std::min(piece, count - have);
      bytes.resize(have + wanted);
      const int got = gzread(file_.get(), bytes.data() + have, wanted);
      check();
      bytes.resize(have + got);
      if (got < wanted) break;
    }
    return bytes;
  }

  /// The most that the contents can hold, to judge by the size of the file.
  double capacity() const {
    constexpr double best_ratio = 1032;  // of deflate
    struct stat status{};
    if (stat(path_.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return max_elements * 8.0;
    return static_cast<double>(status.st_size) * (gzdirect(file_.get()) != 0 ? 1 : best_ratio);
  }

 private:
  void check() const {
    int code = Z_OK;
    const std::string_view message = gzerror(file_.get(), &code);  // as "path: cause"
    const std::string_view cause = message.substr(std::min(message.size(), path_.size() + 2));
    if (code == Z_BUF_ERROR) fail("{}: it is truncated: the gzip stream ends early", path_);
    if (code == Z_DATA_ERROR) fail("{}: it is corrupt: gzip reports {:?}", path_, cause);
    if (code != Z_OK) fail("{}: cannot be read: {}", path_, cause);
  }

  std::string path_;
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_;
};

std::uint64_t big_endian(const std::byte* bytes, std::size_t count) {
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < count; ++i) value = value << 8 | std::to_integer<unsigned>(bytes[i]);
  return value;
}

template <class Stored, class Bits>
double decode(std::uint64_t bits) {
  return std::bit_cast<Stored>(static_cast<Bits>(bits));
}

struct IdxType {
  int code;
  std::size_t bytes;
  DType dtype;
  double (*value)(std::uint64_t bits);
};

constexpr std::array<IdxType, 6> idx_types = {{
    {0x08, 1, DType::u8, decode<std::uint8_t, std::uint8_t>},
    {0x09, 1, DType::i32, decode<std::int8_t, std::uint8_t>},
    {0x0B, 2, DType::i32, decode<std::int16_t, std::uint16_t>},
    {0x0C, 4, DType::i32, decode<std::int32_t, std::uint32_t>},
    {0x0D, 4, DType::f32, decode<float, std::uint32_t>},
    {0x0E, 8, DType::f32, decode<double, std::uint64_t>},
}};

struct IdxHeader {
  IdxType type;
  Shape shape;
};

IdxHeader read_header(Unpacked& file, const std::string& path) {
  const std::vector<std::byte> magic = file.read(4);
  if (magic.size() < 4) fail("{}: it is truncated: {} bytes are no IDX header", path, magic.size());
  const std::uint64_t start = big_endian(magic.data(), 4);
  const auto type = std::ranges::find(idx_types, start >> 8, &IdxType::code);
  if (type == idx_types.end()) {
    fail(
        "{}: it is not an IDX file: it starts with {:08x}, where two zero bytes, a type and a rank "
        "should be{}",
        path, start, start >> 16 == 0x1F8B ? ". It was gzipped twice" : "");
  }
  const std::size_t rank = start & 0xFF;
  if (rank > max_rank) fail("{}: it has {} axes, but the limit is {}", path, rank, max_rank);
  const std::vector<std::byte> sizes = file.read(4 * rank);
  if (sizes.size() < 4 * rank) fail("{}: it is truncated within its {} sizes", path, rank);
  Shape shape(rank);
  for (std::size_t i = 0; i < rank; ++i) shape[i] = big_endian(&sizes[4 * i], 4);
  return {*type, shape};
}

}  // namespace

Array load_idx(const std::string& path) {
  Unpacked file(path);
  const auto [type, shape] = read_header(file, path);
  const std::optional<std::int64_t> count = checked_product(shape);
  if (!count) fail("{}: it is corrupt: the shape {} is too large to be true", path, to_text(shape));
  const std::size_t size = *count * type.bytes;
  if (static_cast<double>(size) > file.capacity()) {
    fail("{}: it is truncated: the shape {} takes {} bytes, more than the file can hold", path,
         to_text(shape), size);
  }
  const std::vector<std::byte> bytes = file.read(size);
  if (bytes.size() < size) {
    fail("{}: it is truncated: the shape {} takes {} bytes, but {} follow the header", path,
         to_text(shape), size, bytes.size());
  }
  // Reading on also makes zlib check the CRC.
  if (!file.read(1).empty()) {
    fail("{}: it has trailing bytes after the {} that the shape {} takes", path, size,
         to_text(shape));
  }

  Array array(type.dtype, shape);
  if (type.dtype == DType::u8) {
    std::ranges::copy(bytes, array.bytes().begin());
    return array;
  }
  for (std::int64_t i = 0; i < *count; ++i) {
    const double value = type.value(big_endian(&bytes[i * type.bytes], type.bytes));
    if (overflows(value, type.dtype))
      fail("{}: element {} is {}, which does not fit f32", path, i, value);
    store_element(array.bytes().data(), i, type.dtype, value);
  }
  return array;
}

}  // namespace einloom
