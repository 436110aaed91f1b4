#include "capture/collector/model_index.h"

#include <gguf.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "capture/model_files.h"

namespace einloom::capture {
namespace {

/// Passes over a GGUF header to see where the tensors start. `read_gguf_header` would need ggml,
/// which `record` does not load, and refuses the types that only the program's ggml has.
class TensorStarts {
 public:
  explicit TensorStarts(const MappedFile& file) : file_(file), rest_(file.bytes()) {}

  /// Ascending, and then the file's size.
  std::vector<std::uint64_t> read() {
    if (take(4) != GGUF_MAGIC || number<std::uint32_t>() < 2) refuse();
    const auto tensors = number<std::uint64_t>();
    std::uint64_t alignment = GGUF_DEFAULT_ALIGNMENT;
    for (auto keys = number<std::uint64_t>(); keys > 0; --keys) {
      const std::string_view key = text();
      const auto type = number<std::uint32_t>();
      if (key == GGUF_KEY_GENERAL_ALIGNMENT && type == GGUF_TYPE_UINT32) {
        alignment = std::max(number<std::uint32_t>(), 1U);
      } else if (type == GGUF_TYPE_ARRAY) {
        const auto element_type = number<std::uint32_t>();
        for (auto count = number<std::uint64_t>(); count > 0; --count) skip_value(element_type);
      } else {
        skip_value(type);
      }
    }
    std::vector<std::uint64_t> starts;
    while (starts.size() < tensors) {
      text();
      take(sizeof(std::int64_t) * number<std::uint32_t>() + sizeof(std::int32_t));  // shape, type
      starts.push_back(number<std::uint64_t>());
    }
    const std::uint64_t size = file_.bytes().size();
    const std::uint64_t data = (size - rest_.size() + alignment - 1) / alignment * alignment;
    for (std::uint64_t& start : starts) start = std::min(data + std::min(start, size), size);
    starts.push_back(size);
    std::ranges::sort(starts);
    return starts;
  }

 private:
  [[noreturn]] void refuse() const {
    fail("--model {}: it is not a whole GGUF file", file_.path());
  }

  std::string_view take(std::uint64_t size) {
    if (size > rest_.size()) refuse();
    const std::string_view taken(reinterpret_cast<const char*>(rest_.data()), size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  template <class Unsigned>
  Unsigned number() {
    Unsigned value = 0;
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::string_view text() { return take(number<std::uint64_t>()); }

  void skip_value(std::uint32_t type) {
    constexpr std::uint8_t sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};  // by `gguf_type`
    if (type >= std::size(sizes) || type == GGUF_TYPE_ARRAY) refuse();
    take(type == GGUF_TYPE_STRING ? number<std::uint64_t>() : sizes[type]);
  }

  const MappedFile& file_;
  std::span<const std::byte> rest_;
};

}  // namespace

ModelIndex::ModelIndex(const std::vector<std::string>& models) {
  std::int64_t first_place = 0;
  for (const std::string& model : models) {
    for (const std::string& part : model_parts(model)) {
      const MappedFile& file = mapped_.emplace_back(part);
      const std::vector<std::uint64_t> starts = TensorStarts(file).read();
      files_.push_back(identify(file));
      for (std::size_t tensor = 0; tensor + 1 < starts.size(); ++tensor) {
        for (auto at = starts[tensor]; at + key_bytes <= starts[tensor + 1]; at += chunk_bytes) {
          starts_.emplace(digest_of(file.bytes().subspan(at, key_bytes)),
                          Start{&file, at, first_place + static_cast<std::int64_t>(at)});
        }
      }
      first_place += files_.back().size;
    }
  }
}

std::optional<std::int64_t> ModelIndex::find(std::span<const std::byte> chunk) const {
  if (starts_.empty() || chunk.size() < key_bytes) return std::nullopt;
  for (auto [at, end] = starts_.equal_range(digest_of(chunk.first(key_bytes))); at != end; ++at) {
    const auto& [file, offset, place] = at->second;
    const std::span<const std::byte> there = file->bytes().subspan(offset);
    // A file that has changed no longer has the checksum that the capture gives.
    if (there.size() >= chunk.size() && !file->has_changed() &&
        std::memcmp(there.data(), chunk.data(), chunk.size()) == 0)
      return place;
  }
  return std::nullopt;
}

}  // namespace einloom::capture
