#include "storage/gguf_header.h"

#include <gguf.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>

#include "base/error.h"

namespace einloom {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t least_text_bytes = sizeof(std::uint64_t);  // its length

class HeaderReader {
 public:
  HeaderReader(std::span<const std::byte> file, const std::string& path)
      : file_(file), path_(path) {}

  GgufHeader read() {
    check_magic_and_version();
    const std::size_t tensor_count = count(least_text_bytes), key_count = count(least_text_bytes);
    for (std::size_t i = 0; i < key_count; ++i) read_pair();
    std::vector<std::uint64_t> offsets;
    for (std::size_t i = 0; i < tensor_count; ++i) {
      header_.tensors.push_back(read_tensor());
      offsets.push_back(number<std::uint64_t>());
    }
    const std::size_t alignment = read_alignment();
    const std::size_t data = header_.padded_size = round_up(position_, alignment);
    for (std::size_t i = 0; i < tensor_count; ++i) {
      locate(header_.tensors[i], data, offsets[i], alignment);
    }
    return std::move(header_);
  }

 private:
  [[noreturn]] void corrupt(std::string_view cause) const {
    fail("{}: it is corrupt: {}", path_, cause);
  }

  void need(std::uint64_t bytes) const {
    if (bytes > file_.size() - position_) {
      fail("{}: it is truncated or corrupt: its header goes on past its {} bytes", path_,
           file_.size());
    }
    if (position_ + bytes > max_gguf_header_bytes)
      fail("{}: its header is past the limit of {} MiB", path_, max_gguf_header_bytes >> 20);
  }

  template <class T>
  T number() {
    need(sizeof(T));
    T value;
    std::memcpy(&value, &file_[position_], sizeof(T));
    position_ += sizeof(T);
    return value;
  }

  /// Of things that follow, and take at least `bytes` each.
  std::size_t count(std::size_t bytes = 1) {
    const auto value = number<std::uint64_t>();
    need(value);  // so that the product cannot overflow
    need(value * bytes);
    return value;
  }

  std::string text() {
    const std::size_t size = count();
    position_ += size;
    return {reinterpret_cast<const char*>(file_.data()) + position_ - size, size};
  }

  void check_magic_and_version() {
    const std::string_view magic = GGUF_MAGIC;
    const std::string_view start(reinterpret_cast<const char*>(file_.data()),
                                 std::min(file_.size(), magic.size()));
    if (!magic.starts_with(start)) {
      fail("{}: it is not a GGUF file: it starts with {:?}, not {:?}", path_, start, magic);
    }
    need(magic.size());
    position_ = magic.size();
    const auto version = number<std::uint32_t>();
    if (version == 2 || version == 3) return;
    if (version != 0 && version % 0x10000 == 0)
      fail("{}: it is big-endian, which einloom cannot read", path_);
    fail("{}: it has GGUF version {}, but einloom reads versions 2 and 3", path_, version);
  }

  std::int64_t integer(std::int32_t type) {
    switch (type) {
      case GGUF_TYPE_BOOL:
      case GGUF_TYPE_UINT8: return number<std::uint8_t>();
      case GGUF_TYPE_INT8: return number<std::int8_t>();
      case GGUF_TYPE_UINT16: return number<std::uint16_t>();
      case GGUF_TYPE_INT16: return number<std::int16_t>();
      case GGUF_TYPE_UINT32: return number<std::uint32_t>();
      case GGUF_TYPE_INT32: return number<std::int32_t>();
      case GGUF_TYPE_UINT64:
      case GGUF_TYPE_INT64: return number<std::int64_t>();
      default: corrupt(fmt::format("a value has the unknown type {}", type));
    }
  }

  template <class Read>
  MetadataValue one_or_many(bool is_array, Read read, std::size_t least_bytes = 1) {
    if (!is_array) return read();
    std::vector<decltype(read())> values;
    for (std::size_t left = count(least_bytes); left > 0; --left) values.push_back(read());
    return values;
  }

  MetadataValue value(std::int32_t type) {
    const bool is_array = type == GGUF_TYPE_ARRAY;
    if (is_array) type = number<std::int32_t>();
    if (type == GGUF_TYPE_STRING)
      return one_or_many(is_array, [&] { return text(); }, least_text_bytes);
    if (type != GGUF_TYPE_FLOAT32 && type != GGUF_TYPE_FLOAT64) {
      return one_or_many(is_array, [&] { return integer(type); });
    }
    return one_or_many(
        is_array, [&] { return type == GGUF_TYPE_FLOAT32 ? number<float>() : number<double>(); });
  }

  void read_pair() {
    const std::size_t start = position_;
    const std::string key = text();
    const auto type = number<std::int32_t>();
    if (key.empty()) corrupt("a key is empty");
    if (!header_.value_offsets.emplace(key, position_).second) {
      corrupt(fmt::format("the key {:.80?} occurs twice", key));
    }
    header_.metadata.emplace(key, value(type));
    header_.pairs.emplace_back(key, file_.subspan(start, position_ - start));
  }

  std::size_t read_alignment() const {
    const auto found = header_.metadata.find(GGUF_KEY_GENERAL_ALIGNMENT);
    if (found == header_.metadata.end()) return GGUF_DEFAULT_ALIGNMENT;
    const auto* alignment = std::get_if<std::int64_t>(&found->second);
    if (alignment == nullptr || *alignment < 1 || *alignment > UINT32_MAX ||
        !std::has_single_bit(static_cast<std::uint64_t>(*alignment))) {
      corrupt("its alignment is not a power of two");
    }
    return *alignment;
  }

  GgufTensor read_tensor() {
    GgufTensor tensor{.name = text()};
    const auto bad = [&](std::string_view what) {
      corrupt(fmt::format("the tensor {:.80?} {}", tensor.name, what));
    };
    if (tensor.name.empty()) bad("has no name");
    if (!names_.insert(tensor.name).second) bad("occurs twice");
    const auto rank = number<std::uint32_t>();
    if (rank > GGML_MAX_DIMS) bad(fmt::format("has {} dimensions", rank));
    tensor.shape.resize(rank);
    for (std::size_t axis = rank; axis-- > 0;) tensor.shape[axis] = number<std::int64_t>();
    if (!checked_product(tensor.shape)) bad(fmt::format("has the shape {}", to_text(tensor.shape)));

    const auto type = number<std::uint32_t>();
    if (type >= GGML_TYPE_COUNT || ggml_blck_size(static_cast<ggml_type>(type)) == 0) {
      fail("{}: the tensor {:.80?} has the type {}, which ggml {} does not know", path_,
           tensor.name, type, ggml_version());
    }
    tensor.type = static_cast<ggml_type>(type);
    if ((rank == 0 ? 1 : tensor.shape.back()) % ggml_blck_size(tensor.type) != 0) {
      bad(fmt::format("has rows that are not whole blocks of {}", ggml_type_name(tensor.type)));
    }
    return tensor;
  }

  void locate(GgufTensor& tensor, std::size_t data, std::uint64_t offset, std::size_t alignment) {
    if (offset % alignment != 0)
      corrupt(fmt::format("the tensor {:.80?} is not aligned", tensor.name));
    const std::size_t size = ggml_row_size(tensor.type, element_count(tensor.shape));
    if (offset > file_.size() || data + offset + size > file_.size()) {
      fail("{}: it is truncated: the tensor {:.80?} goes on past its {} bytes", path_, tensor.name,
           file_.size());
    }
    // Or else a small file could ask for any amount of memory.
    tensor_bytes_ += size;
    if (tensor_bytes_ > file_.size()) corrupt("its tensors overlap");
    tensor.bytes = file_.subspan(data + offset, size);
    header_.padded_size =
        std::max<std::size_t>(header_.padded_size, round_up(data + offset + size, alignment));
  }

  std::span<const std::byte> file_;
  const std::string& path_;
  std::size_t position_ = 0;
  std::size_t tensor_bytes_ = 0;
  std::set<std::string> names_;
  GgufHeader header_;
};

}  // namespace

GgufHeader read_gguf_header(std::span<const std::byte> file, const std::string& path) {
  return HeaderReader(file, path).read();
}

}  // namespace einloom
