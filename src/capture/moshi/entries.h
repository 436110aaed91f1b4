// The JSON file of a moshi.cpp capture: one entry for each call of ggml's API.
#pragma once

#include <string>
#include <vector>

#include "capture/records.h"

namespace einloom::capture::moshi {

struct Entry {
  std::string call;  // as "mul_mat" or "new_tensor"
  std::vector<int> sources;
  std::vector<double> parameters;  // a boolean is 0 or 1
  std::string type;
  std::array<std::int64_t, 4> ne{1, 1, 1, 1};
  /// Of its elements in the .tensors file. No bytes means no value.
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  std::string name;
  std::vector<std::string> groups;
  Frame caller;
};

struct Entries {
  /// Those that the graph needs, in the order in which they ran. Sources are earlier indices.
  std::vector<Entry> list;
  std::int64_t data_bytes = 0;
};

/// Throws an `Error`, which names the writer's bug if that is why the text is not JSON.
Entries parse_entries(const std::string& text);

/// Throws unless `number` is a whole number from 0 to `limit`.
std::int64_t whole_number(double number, std::int64_t limit);

}  // namespace einloom::capture::moshi
