#include <einloom/dataset.h>
#include <einloom/files.h>

#include <algorithm>

#include "base/array.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/random.h"
#include "train/data/examples.h"

namespace einloom {
namespace {

/// `name` is what an error calls the array.
Examples::Column rows_of(Array array, const std::string& name) {
  if (array.shape().empty()) {
    fail("Dataset: {} is a scalar, but needs a first axis that counts the examples", name);
  }
  try {
    if (array.dtype() == DType::i64) array = array.as(DType::i32);
  } catch (const Error& error) {
    fail("Dataset: {}: {}", name, error.what());
  }
  const Type example{array.dtype(), Shape(array.shape().begin() + 1, array.shape().end())};
  return {std::make_shared<const Array>(std::move(array)), example, 0, example.bytes()};
}

Dataset side_by_side(std::vector<Array> arrays, const std::vector<std::string>& names) {
  if (arrays.empty()) fail("Dataset: it needs at least one array");
  std::vector<Examples::Column> columns;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    columns.push_back(rows_of(std::move(arrays[i]), names[i]));
    const Array &first = *columns.front().array, &last = *columns.back().array;
    if (first.shape()[0] == last.shape()[0]) continue;
    fail("Dataset: {} has {} examples ({}), but {} has {} ({}). The first axes must be equal",
         names[0], first.shape()[0], to_text(type_of(first)), names[i], last.shape()[0],
         to_text(type_of(last)));
  }
  const std::int64_t size = columns.front().array->shape()[0];
  return Examples(std::move(columns), size).into_dataset();
}

}  // namespace

Dataset::Dataset(std::vector<Array> arrays) {
  std::vector<std::string> names(arrays.size());
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = fmt::format("array {}", i);
  *this = side_by_side(std::move(arrays), names);
}

Dataset Dataset::from_idx(const std::vector<std::string>& paths) {
  std::vector<Array> arrays;
  arrays.reserve(paths.size());
  for (const std::string& path : paths) arrays.push_back(load_idx(path));
  return side_by_side(std::move(arrays), paths);
}

Dataset Dataset::windows(Array sequence, WholeNumber length, WholeNumber stride) {
  if (length < 1 || stride < 1) {
    fail("Dataset::windows: the length is {} and the stride {}, but both must be at least 1",
         length, stride);
  }
  Examples::Column inputs = rows_of(std::move(sequence), "the sequence");
  const std::int64_t elements = inputs.array->shape()[0];
  if (elements <= length) {
    fail("Dataset::windows: the sequence has {} elements, too few for a window of {} and a label",
         elements, length);
  }
  const std::size_t element_bytes = inputs.stride;
  inputs.example.shape.insert(inputs.example.shape.begin(), length);
  inputs.stride = element_bytes * std::min<std::int64_t>(stride, elements);
  Examples::Column labels = inputs;
  labels.offset = element_bytes;
  return Examples({inputs, labels}, (elements - length - 1) / stride + 1).into_dataset();
}

Dataset Dataset::on_demand(WholeNumber size, std::function<std::vector<Array>(std::int64_t)> read,
                           const OnDemandOptions& options) {
  if (!read) return on_demand(size, ExampleReader::Function(), options);
  return on_demand(
      size, [read = std::move(read)](std::int64_t index, std::uint64_t) { return read(index); },
      options);
}

Dataset Dataset::on_demand(WholeNumber size, ExampleReader::Function read,
                           const OnDemandOptions& options) {
  constexpr int most_workers = 256;
  if (!read) fail("Dataset::on_demand: the reader is an empty function");
  if (size < 1 || size > max_elements)
    fail("Dataset::on_demand: the size is {}, but must be from 1 to {}", size, max_elements);
  if (options.workers < 0 || options.workers > most_workers) {
    fail("Dataset::on_demand: workers is {}, but must be from 0 to {}", options.workers,
         most_workers);
  }
  return Examples(std::make_shared<const ExampleReader>(std::move(read), options.workers), size)
      .into_dataset();
}

std::int64_t Dataset::size() const { return examples_->size(); }

Dataset Dataset::slice(WholeNumber start, WholeNumber stop) const {
  if (start < 0 || start > stop || stop > size()) {
    fail("Dataset::slice: {} to {} is not a range within the {} examples", start, stop, size());
  }
  return examples_->viewed({.start = start}, stop - start);
}

Dataset Dataset::shuffled(std::uint64_t seed, const ShuffleOptions& options) const {
  if (options.shard < 1)
    fail("Dataset::shuffled: shard is {}, but must be at least 1", options.shard);
  return examples_->viewed({.shard = options.shard,
                            .shuffled_shards = size() / options.shard,
                            .key = named_key(seed, "shuffle")},
                           size());
}

std::vector<Array> Dataset::batch(WholeNumber start, WholeNumber count) const {
  if (start < 0 || start >= size() || count < 1) {
    fail("Dataset::batch: there is no batch of {} from {} among {} examples", count, start, size());
  }
  std::vector<Array> batch = examples_->empty_batch(std::min<std::int64_t>(count, size() - start));
  examples_->gather(start, batch);
  return batch;
}

}  // namespace einloom
