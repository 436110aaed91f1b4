#include "train/data/examples.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/random.h"

namespace einloom::detail {
namespace {

/// Where `index` goes in a random permutation of `count` places. A Feistel network permutes the
/// next power of four, and is applied until the result is in range. It needs no table, so a shuffle
/// of every window of a large text takes no memory, and a position is all that a resume needs.
std::uint64_t permuted(std::uint64_t index, std::uint64_t count, std::uint64_t key) {
  constexpr int rounds = 6;
  constexpr int fewest_bits = 3;  // narrower halves favour some orders
  const int half_bits = std::max(fewest_bits, static_cast<int>(std::bit_width(count - 1) + 1) / 2);
  const std::uint64_t mask = (std::uint64_t{1} << half_bits) - 1;
  do {
    std::uint64_t high = index >> half_bits, low = index & mask;
    for (int round = 0; round < rounds; ++round) {
      high = std::exchange(low, high ^ (scramble(key + low * rounds + round) & mask));
    }
    index = high << half_bits | low;
  } while (index >= count);
  return index;
}

}  // namespace

Examples::Examples(std::shared_ptr<const ExampleReader> reader, std::int64_t size)
    : reader_(std::move(reader)), size_(size) {
  for (const Type& type : reader_->types()) columns_.push_back({.example = type});
}

Dataset Examples::into_dataset() && {
  Dataset dataset;
  dataset.examples_ = std::make_shared<const Examples>(std::move(*this));
  return dataset;
}

Dataset Examples::viewed(const View& view, std::int64_t size) const {
  Examples result = *this;
  result.size_ = size;
  result.views_.insert(result.views_.begin(), view);
  return std::move(result).into_dataset();
}

std::int64_t Examples::row_at(std::int64_t position) const {
  for (const View& view : views_) {
    const std::int64_t shard = position / view.shard;
    if (shard < view.shuffled_shards) {
      const auto moved = static_cast<std::int64_t>(permuted(shard, view.shuffled_shards, view.key));
      position += (moved - shard) * view.shard;
    }
    position += view.start;
  }
  return position;
}

std::vector<Array> Examples::empty_batch(std::int64_t count) const {
  std::vector<Array> batch;
  batch.reserve(columns_.size());
  for (const Column& column : columns_) {
    Shape shape = column.example.shape;
    shape.insert(shape.begin(), count);
    batch.emplace_back(column.example.dtype, std::move(shape));
  }
  return batch;
}

std::vector<Array> Examples::read(std::int64_t position) const {
  const std::int64_t index = row_at(position);
  std::uint64_t seed = random_bits(0, index);
  for (const View& view : views_) {
    if (view.key != 0) seed = random_bits(seed, view.key);  // a slice leaves it as it is
  }
  return reader_->read(index, seed);
}

void Examples::gather(std::int64_t start, std::span<Array> batch) const {
  const std::int64_t count = batch.front().shape().front();
  for (std::int64_t i = 0; i < count; ++i) copy_example(start + i, batch, i);
}

void Examples::copy_example(std::int64_t position, std::span<Array> batch, std::int64_t row) const {
  const std::vector<Array> arrays = reader_ ? read(position) : std::vector<Array>();
  const std::int64_t index = row_at(position);
  for (std::size_t c = 0; c < columns_.size(); ++c) {
    const Column& column = columns_[c];
    const std::size_t bytes = batch[c].bytes().size() / batch[c].shape().front();
    const std::byte* from =
        reader_ ? arrays[c].bytes().data()
                : column.array->bytes().data() + column.offset + index * column.stride;
    std::copy_n(from, bytes, batch[c].bytes().data() + row * bytes);
  }
}

void Examples::add_sample(Checksum& checksum) const {
  const std::int64_t count = std::min<std::int64_t>(size_, 8);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t position = size_ - 1 - i * (size_ / count);
    const std::vector<Array> arrays = read(position);
    if (arrays != read(position)) {
      fail(
          "Dataset: example {} differs each time that it is read, so a run could not resume. Take "
          "random numbers from the seed that the reader may have as its second parameter",
          row_at(position));
    }
    for (const Array& array : arrays) checksum.add(array.bytes());
  }
}

std::uint64_t Examples::identity() const {
  Checksum order;
  order.add(std::as_bytes(std::span(views_)));
  return random_bits(random_bits(size_, reader_->first_checksum()), order.value());
}

std::string Examples::fingerprint() const {
  Checksum checksum;
  std::vector<std::string> types;
  for (const Column& column : columns_) {
    types.push_back(to_text(column.example));
    if (reader_) continue;
    const std::uint64_t layout[] = {column.offset, column.stride};
    checksum.add(column.array->bytes());
    checksum.add(std::as_bytes(std::span(layout)));
  }
  if (reader_) add_sample(checksum);
  static_assert(std::has_unique_object_representations_v<View>);
  checksum.add(std::as_bytes(std::span(views_)));
  return fmt::format("{} examples of {} with checksum {:08x}", size_, fmt::join(types, ", "),
                     checksum.value());
}

}  // namespace einloom::detail
