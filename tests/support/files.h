// Files that tests make.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace einloom::testing {

/// A new, empty folder, which is removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  /// The names of what it holds, sorted.
  std::vector<std::string> names() const;

 private:
  std::string path_;
};

std::string read_file(const std::string& path);
/// Returns `path`.
std::string write_file(const std::string& path, std::string_view contents);

}  // namespace einloom::testing
