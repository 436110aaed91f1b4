// Reading a file of training data: plain text or JSON Lines.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "models/finetune/chat.h"

namespace einloom::models {

/// One line of JSON Lines, or all of a plain text.
struct Record {
  enum class Kind { plain_text, text, completion, chat };

  Kind kind = Kind::text;
  std::int64_t line = 1;
  std::string prompt;
  std::string text;  // or the completion
  std::vector<Message> messages;
};

/// Collects the faults of a file, so that one run shows them together.
class BadLines {
 public:
  explicit BadLines(std::string path) : path_(std::move(path)) {}

  /// Once for each line, in any order.
  void add(std::int64_t line, std::string cause);
  /// Throws an `Error` that lists the first few, if there are any.
  void check() const;

 private:
  std::string path_;
  std::map<std::int64_t, std::string> causes_;  // of the first few lines
  std::size_t count_ = 0;
};

/// The good lines. Throws if the file as a whole is at fault.
std::vector<Record> read_records(const std::string& path, BadLines& bad_lines);

}  // namespace einloom::models
