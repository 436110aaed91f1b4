// Where in the user's files something is.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace einloom::models {

struct DataFile {
  std::string path;
  /// What its numbers count: "line", or "row" in a file that has no lines.
  std::string unit = "line";
};

struct Place {
  std::shared_ptr<const DataFile> file;
  std::int64_t number = 0;
};

/// As "a.jsonl, 3 lines (4, 8, 15) and b.csv, line 2". It names only the first few.
std::string describe(std::span<const Place> places);

/// As "1 row" and "2 rows".
std::string counted(std::int64_t count, std::string_view noun);

/// Collects the faults of a file, so that one run shows them together.
class BadLines {
 public:
  explicit BadLines(std::shared_ptr<const DataFile> file) : file_(std::move(file)) {}

  void add(std::int64_t number, std::string cause);
  std::int64_t count() const { return count_; }
  /// As "2 bad lines:", and then a line of text for each of the first few causes.
  std::string list() const;

 private:
  struct Cause {
    std::string text;
    std::vector<std::int64_t> numbers;
  };

  std::shared_ptr<const DataFile> file_;
  std::vector<Cause> causes_;
  std::int64_t count_ = 0;
};

}  // namespace einloom::models
