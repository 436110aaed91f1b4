// A regular file that several threads may read at once. Errors leave out its name.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace einloom::capture {

class InputFile {
 public:
  explicit InputFile(const std::string& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  std::int64_t size() const { return size_; }
  std::vector<std::byte> read(std::int64_t offset, std::int64_t bytes) const;

 private:
  int descriptor_ = -1;
  std::int64_t size_ = 0;
};

}  // namespace einloom::capture
