// A file's bytes, mapped into memory for reading.
#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace einloom {

class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return {static_cast<std::byte*>(start_), size_}; }

 private:
  void* start_ = nullptr;
  std::size_t size_ = 0;
};

/// False only if there is surely no such file, so that any other trouble is reported by a reader.
bool may_exist(const std::string& path);

}  // namespace einloom
