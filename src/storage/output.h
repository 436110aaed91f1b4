// The one rule by which every verb replaces a file. docs/outputs.md states it.
#pragma once

#include <string>
#include <string_view>

#include "storage/write_lock.h"

namespace einloom {

/// A kind of file that a verb writes.
struct OutputKind {
  /// As "a capture".
  const char* name;
  /// Whether a file with these contents, which are not empty, is one. An `Error` means no.
  bool (*recognizes)(std::string_view contents);
};

/// Throws unless `path` can be written, and is absent, empty or of that kind. Changes nothing.
void require_replaceable(const std::string& path, const OutputKind& kind);

/// The right to replace a file, which one process has at a time.
class Output {
 public:
  /// Throws as `require_replaceable` does, and if another program has the right.
  Output(std::string path, const OutputKind& kind);

  const std::string& path() const { return path_; }

  /// For the end of long work, during which something else may have been put there.
  void check_again() const { require_replaceable(path_, kind_); }
  /// Replaces the file whole or not at all.
  void write(std::string_view contents) const;

 private:
  std::string path_;
  OutputKind kind_;
  WriteLock lock_;
};

}  // namespace einloom
