// The examples that a `Trainer` goes through.
#pragma once

#include <einloom/array.h>

#include <memory>
#include <string>

#pragma GCC visibility push(default)
namespace einloom {

/// Options of `Dataset::shuffled`.
struct ShuffleOptions {
  /// How many neighbouring examples stay together, in order. A shorter last shard stays last.
  std::int64_t shard = 1;
};

/// A sequence of examples, each a row of every one of its arrays. It never changes, and copies,
/// slices and shuffles share the data.
class Dataset {
 public:
  /// Arrays with a common first axis, in the order of the loss function's tensors.
  explicit Dataset(std::vector<Array> arrays);

  /// An array from each of these IDX files. If their lengths differ, the error names the files.
  static Dataset from_idx(const std::vector<std::string>& paths);
  /// Examples for predicting the next element: `length` elements of `sequence`, and as labels the
  /// same window one element later. A window starts at every multiple of `stride`.
  static Dataset windows(Array sequence, WholeNumber length, WholeNumber stride = 1);

  /// The number of examples.
  std::int64_t size() const;
  /// The examples from `start` up to, and not including, `stop`.
  Dataset slice(WholeNumber start, WholeNumber stop) const;
  /// The same examples in an order that depends only on `seed`, the size and the shard.
  Dataset shuffled(std::uint64_t seed, const ShuffleOptions& options = {}) const;

  /// A copy of `count` examples from `start`, or of as many as there are.
  std::vector<Array> batch(WholeNumber start, WholeNumber count) const;

 private:
  friend class detail::Examples;
  Dataset() = default;

  std::shared_ptr<const detail::Examples> examples_;
};

}  // namespace einloom
#pragma GCC visibility pop
