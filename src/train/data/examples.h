// What a `Dataset` is a handle to: shared arrays or a reader, and the way from a position to a row.
#pragma once

#include <einloom/dataset.h>

#include "base/shape.h"
#include "storage/checksum.h"
#include "train/data/example_reader.h"

namespace einloom {
namespace detail {

class Examples {
 public:
  /// Row i is the bytes of an `example` from `offset + i * stride`. Rows may overlap. With a
  /// reader, there is no array.
  struct Column {
    std::shared_ptr<const Array> array;
    Type example;
    std::size_t offset = 0;
    std::size_t stride = 0;
  };

  /// A slice or a shuffle: maps a position to one in the dataset that it was made from.
  struct View {
    std::int64_t start = 0;
    std::int64_t shard = 1;
    std::int64_t shuffled_shards = 0;
    std::uint64_t key = 0;
  };

  Examples(std::vector<Column> columns, std::int64_t size)
      : columns_(std::move(columns)), size_(size) {}
  Examples(std::shared_ptr<const ExampleReader> reader, std::int64_t size);

  static const Examples& of(const Dataset& dataset) { return *dataset.examples_; }
  Dataset into_dataset() &&;
  Dataset viewed(const View& view, std::int64_t size) const;

  std::int64_t size() const { return size_; }
  /// Null unless the examples are read on demand.
  const ExampleReader* reader() const { return reader_.get(); }
  /// Arrays that hold `count` examples.
  std::vector<Array> empty_batch(std::int64_t count) const;
  /// Fills such arrays with the examples from `start`. Without a reader, it allocates nothing.
  void gather(std::int64_t start, std::span<Array> batch) const;
  /// Fills one row of them. Threads may fill different rows at once.
  void copy_example(std::int64_t position, std::span<Array> batch, std::int64_t row) const;

  /// The size, the types and a checksum of the data and their order, to recognize them by. Of a
  /// reader's data it takes a sample, and throws if that is not the same when it is read again.
  std::string fingerprint() const;
  /// With a reader: tells datasets and their orders apart, and reads nothing.
  std::uint64_t identity() const;

 private:
  std::int64_t row_at(std::int64_t position) const;
  std::vector<Array> read(std::int64_t position) const;
  void add_sample(Checksum& checksum) const;

  std::shared_ptr<const ExampleReader> reader_;
  std::vector<Column> columns_;
  std::int64_t size_;
  std::vector<View> views_;  // the latest first
};

}  // namespace detail

using detail::Examples;

}  // namespace einloom
