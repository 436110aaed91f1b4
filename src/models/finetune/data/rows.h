// The containers of training data: JSON Lines, JSON arrays, CSV, Parquet and plain text, any of
// them but Parquet gzipped.
#pragma once

#include <functional>

#include "models/finetune/data/place.h"

namespace einloom::models {

/// A row as JSON text, or the reason why a line of a table gives none.
struct RawRow {
  std::int64_t number = 0;
  std::string_view json;
  std::string fault;
};

class Container {
 public:
  /// Throws if the file as a whole is at fault.
  explicit Container(const std::string& path);

  const std::shared_ptr<const DataFile>& file() const { return file_; }
  /// The whole file if it has no rows, and else null.
  const std::string* plain_text() const { return format_ == Format::text ? &text_ : nullptr; }
  void for_each_row(const std::function<void(const RawRow&)>& take) const;

 private:
  enum class Format { text, json_lines, json_values, csv, parquet };

  Format format_of_text(const std::string& extension) const;
  void read_lines(const std::function<void(const RawRow&)>& take) const;
  void read_values(const std::function<void(const RawRow&)>& take) const;
  void read_table(const std::function<void(const RawRow&)>& take) const;

  std::shared_ptr<const DataFile> file_;
  Format format_ = Format::text;
  std::string text_;
};

/// In lower case and without a last ".gz", as ".jsonl".
std::string data_extension(const std::string& path);

}  // namespace einloom::models
