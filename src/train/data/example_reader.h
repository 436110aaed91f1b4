// A user's function that reads one example, with the checks of what it gives.
#pragma once

#include <einloom/dataset.h>

#include <mutex>

#include "base/shape.h"

namespace einloom {

class ExampleReader {
 public:
  using Function = std::function<std::vector<Array>(std::int64_t, std::uint64_t)>;

  /// Reads example 0, whose types all others must have.
  ExampleReader(Function function, int workers);

  int workers() const { return workers_; }
  const std::vector<Type>& types() const { return types_; }
  /// Of example 0.
  std::uint32_t first_checksum() const { return first_checksum_; }

  /// Arrays of `types`. Any thread may call it. All that goes wrong is an `Error`.
  std::vector<Array> read(std::int64_t index, std::uint64_t seed) const;

 private:
  std::vector<Array> call(std::int64_t index, std::uint64_t seed) const;

  Function function_;
  int workers_;
  mutable std::mutex one_at_a_time_;
  std::vector<Type> types_;
  std::uint32_t first_checksum_ = 0;
};

}  // namespace einloom
