// The examples that a `Trainer` goes through.
#pragma once

#include <einloom/array.h>

#include <functional>
#include <memory>
#include <string>

#pragma GCC visibility push(default)
namespace einloom {

/// Options of `Dataset::shuffled`.
struct ShuffleOptions {
  /// How many neighbouring examples stay together, in order. A shorter last shard stays last.
  std::int64_t shard = 1;
};

/// Options of `Dataset::on_demand`.
struct OnDemandOptions {
  /// The threads that read the next batch while a `Trainer` runs this one. With more than 1, the
  /// reader is called from several at once. With 0, it is called only from the trainer's thread.
  int workers = 1;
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

  /// Examples that are read when they are needed, for data larger than memory. `read(index)` gives
  /// an array for each tensor of the loss function, without the batch's axis, and always the same
  /// ones. Example 0 is read at once, and all others must have its types and shapes. What `read`
  /// throws becomes an `Error` that names the example.
  static Dataset on_demand(WholeNumber size, std::function<std::vector<Array>(std::int64_t)> read,
                           const OnDemandOptions& options = {});
  /// The same with `read(index, seed)`, for random augmentation that resumes exactly. The seed
  /// differs between examples and between shuffles, and so between the epochs of `fit`.
  static Dataset on_demand(WholeNumber size,
                           std::function<std::vector<Array>(std::int64_t, std::uint64_t)> read,
                           const OnDemandOptions& options = {});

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
