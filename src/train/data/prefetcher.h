// Reading a batch of an on-demand dataset in the background.
#pragma once

#include <atomic>
#include <future>

#include "train/cluster/shards.h"
#include "train/data/examples.h"

namespace einloom {

/// It holds one batch, so its memory does not depend on the size of the data.
class Prefetcher {
 public:
  /// The `count` examples from `start`, of which only `rows` are read.
  struct Request {
    Dataset data;
    std::int64_t start = 0, count = 0;
    RowRange rows;
  };

  Prefetcher() = default;
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher() { cancel(); }

  /// Starts on a batch, in place of any other. Its errors wait for `take`.
  void begin(const Request& request);
  /// Swaps that batch into `arrays`, which have its types. It is read now unless it was begun.
  /// Throws the error of the first example that has one.
  void take(const Request& request, std::vector<Array>& arrays);
  /// Returns once no thread is in the reader.
  void wait();

 private:
  void cancel();
  void read_rows();

  std::optional<Request> request_;
  std::vector<Array> arrays_;
  std::vector<std::exception_ptr> errors_;  // by row
  std::atomic<std::int64_t> next_ = 0;
  std::vector<std::future<void>> threads_;
};

}  // namespace einloom
