// Fetching memory in the shadow of arithmetic. A product touches one address at each turn of its
// innermost loop, so what comes after it finds its operands in the cache.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "base/shape.h"

namespace einloom::cpu {

/// What will be needed soon. The latest request is served first.
class Lookahead {
 public:
  /// An address for each of `count` turns.
  struct Addresses {
    const std::byte* first;
    std::int64_t step, count;
  };

  /// Asks for `runs` runs of `bytes` each, which start `stride` bytes apart.
  void request(const void* start, std::int64_t bytes, std::int64_t runs = 1,
               std::int64_t stride = 0) {
    if (bytes <= 0 || runs <= 0 || size_ == requests_.size()) return;
    if (stride == bytes) bytes *= std::exchange(runs, 1);
    requests_[size_++] = {static_cast<const std::byte*>(start), bytes, runs, stride, 0};
  }

  /// Spreads what has been asked for over this many turns. Lines in flight take the buffers that
  /// the product's own loads need, so they should be few.
  void spread_over(std::int64_t turns) {
    std::int64_t bytes = 0;
    for (std::size_t i = 0; i < size_; ++i) bytes += requests_[i].bytes * requests_[i].runs;
    for (shift_ = 2; shift_ < 6 && (turns << shift_) < bytes;) ++shift_;
  }

  void clear() { size_ = 0; }
  bool empty() const { return size_ == 0; }

  /// For at least one turn, and at most `turns`.
  Addresses take(std::int64_t turns) {
    Request& top = requests_[size_ - 1];
    const Addresses addresses{top.start + top.taken, 1 << shift_,
                              std::min(turns, ((top.bytes - top.taken - 1) >> shift_) + 1)};
    top.taken += addresses.count << shift_;
    if (top.taken >= top.bytes) {
      top.taken = 0;
      top.start += top.stride;
      size_ -= --top.runs == 0;
    }
    return addresses;
  }

 private:
  struct Request {
    const std::byte* start;
    std::int64_t bytes, runs, stride, taken;
  };

  std::array<Request, 16> requests_;
  std::size_t size_ = 0;
  int shift_ = 6;  // a turn goes 2^shift bytes further, and at most a cache line
};

}  // namespace einloom::cpu
