// The model that a run starts from, which must stay the same until the run ends.
#pragma once

#include <csignal>
#include <string>

#include "models/gguf_model.h"

namespace einloom::models {

/// Reading a mapped file that has shrunk raises SIGBUS. While this lives, that ends the process
/// with a message and the status of bad input. A process has one at a time.
class BaseFile {
 public:
  /// `remedy` ends that message.
  explicit BaseFile(
      const std::string& path,
      const std::string& remedy =
          "Put the old model back, and the same command resumes from the last checkpoint");
  BaseFile(const BaseFile&) = delete;
  BaseFile& operator=(const BaseFile&) = delete;
  ~BaseFile();

  const GgufModel& file() const { return file_; }
  /// As "a file with checksum 1c291ca3". That of a model in parts covers them all.
  std::string fingerprint() const;

  /// Throws if a part was written to.
  void require_unchanged() const;
  /// Also throws if another model has taken its name. That reads the whole file.
  void require_same(const std::string& fingerprint) const;

 private:
  static void on_bus_error(int signal);
  bool has_changed() const;

  GgufModel file_;
  std::string complaint_;
  struct sigaction old_action_{};
};

}  // namespace einloom::models
