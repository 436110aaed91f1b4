#include "train/data/example_reader.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/array.h"
#include "base/error.h"
#include "storage/checksum.h"

namespace einloom {
namespace {

std::vector<Type> types_of_example(std::span<const Array> arrays) {
  std::vector<Type> types;
  types.reserve(arrays.size());
  for (const Array& array : arrays) types.push_back(type_of(array));
  return types;
}

std::string example_text(std::span<const Type> types) {
  std::vector<std::string> texts;
  texts.reserve(types.size());
  for (const Type& type : types) texts.push_back(to_text(type));
  return fmt::format("{{{}}}", fmt::join(texts, ", "));
}

}  // namespace

ExampleReader::ExampleReader(Function function, int workers)
    : function_(std::move(function)), workers_(workers) {
  const std::vector<Array> first = call(0, 0);
  if (first.empty()) fail("Dataset::on_demand: example 0 has no arrays, but needs at least one");
  types_ = types_of_example(first);
  Checksum checksum;
  for (const Array& array : first) checksum.add(array.bytes());
  first_checksum_ = checksum.value();
}

std::vector<Array> ExampleReader::read(std::int64_t index, std::uint64_t seed) const {
  std::vector<Array> arrays = call(index, seed);
  const std::vector<Type> types = types_of_example(arrays);
  if (types == types_) return arrays;
  fail(
      "Dataset: example {} is {}, but example 0 is {}. Give all the same types, and pad or crop "
      "them",
      index, example_text(types), example_text(types_));
}

std::vector<Array> ExampleReader::call(std::int64_t index, std::uint64_t seed) const {
  std::unique_lock lock(one_at_a_time_, std::defer_lock);
  if (workers_ <= 1) lock.lock();
  try {
    std::vector<Array> arrays = function_(index, seed);
    for (Array& array : arrays) {
      if (array.dtype() == DType::i64) array = array.as(DType::i32);
    }
    return arrays;
  } catch (const std::exception& error) {
    fail("Dataset: example {} cannot be read: {}", index, error.what());
  } catch (...) {
    fail("Dataset: example {} cannot be read: the reader threw what is no std::exception", index);
  }
}

}  // namespace einloom
