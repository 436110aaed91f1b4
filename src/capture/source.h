// What each file format gives the reader. Errors leave out the file's name, which the reader adds.
#pragma once

#include <memory>

#include "capture/records.h"

namespace einloom::capture {

class Source {
 public:
  virtual ~Source() = default;
  virtual GraphRecord graph(std::int64_t number) const = 0;
  virtual std::vector<std::byte> value(ValueId id, std::int64_t bytes) const = 0;

  RunRecord run;
  std::vector<std::int64_t> graph_numbers;
};

std::unique_ptr<Source> open_moshi_capture(const std::string& json_path,
                                           const std::string& data_path);

}  // namespace einloom::capture
