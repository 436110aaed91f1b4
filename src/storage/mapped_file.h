// A file's bytes, mapped into memory for reading.
#pragma once

#include <cstddef>
#include <ctime>
#include <span>
#include <string>

namespace einloom {

class MappedFile {
 public:
  /// The process may write to a private mapping, which never changes the file.
  enum class Mode { read_only, private_copy };

  explicit MappedFile(const std::string& path, Mode mode = Mode::read_only);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::string& path() const { return path_; }
  std::span<const std::byte> bytes() const { return {static_cast<std::byte*>(start_), size_}; }

  /// Whether the file was written to since it was mapped, which changes `bytes`. Replacing or
  /// removing it does not. A signal handler may call this.
  bool has_changed() const;
  void require_unchanged() const;

  /// Lets the pages of `part`, which starts one, stop counting as resident until they are read
  /// again. Nothing may have been written to them.
  void release(std::span<const std::byte> part) const;

  /// Gives `part` of a private mapping pages of its own, at the same address. Pages that were only
  /// written to would be lost if the file were truncated.
  void detach(std::span<const std::byte> part) const;

 private:
  std::string path_;
  int descriptor_ = -1;
  void* start_ = nullptr;
  std::size_t size_ = 0;
  std::timespec modified_{};
};

/// False only if there is surely no such file, so that any other trouble is reported by a reader.
bool may_exist(const std::string& path);

}  // namespace einloom
