// The unit of work of the cpu target. A kernel owns no threads, and allocates nothing once built.
#pragma once

#include <algorithm>
#include <memory>

#include "base/dtype.h"
#include "base/shape.h"
#include "plan/plan.h"
#include "targets/cpu/row_consumer.h"

namespace einloom::cpu {

/// Consecutive items, from `begin` up to `end`.
struct Range {
  std::int64_t begin = 0, end = 0;

  std::int64_t size() const { return end - begin; }
  /// Up to `most` of them, from item `first` on.
  Range part(std::int64_t first, std::int64_t most) const {
    return {first, std::min(first + most, end)};
  }
};

/// One thread's part of a kernel. Results repeat, whichever thread runs it.
struct Share {
  int index = 0;
  int count = 1;
  std::byte* scratch = nullptr;     // this share's own, on a cache line, with unspecified contents
  RowConsumer* consumer = nullptr;  // only for a kernel that has `rows`

  Range of(std::int64_t items) const {
    if (count == 1) return {0, items};  // dividing would show in kernels of a microsecond
    return {items * index / count, items * (index + 1) / count};
  }
};

/// A result cut into cells, which count along its rows.
struct Grid {
  int row_parts = 1, column_parts = 1;

  /// The grid of `cells` for which `work(grid)` is least.
  template <class Work>
  static Grid cheapest(int cells, Work work) {
    Grid best{cells, 1};
    for (int parts = 2; parts <= cells; ++parts) {
      const Grid grid{cells / parts, parts};
      if (cells % parts == 0 && work(grid) < work(best)) best = grid;
    }
    return best;
  }

  int cells() const { return row_parts * column_parts; }
  Range rows_of(int cell, std::int64_t rows) const {
    return Share{cell / column_parts, row_parts}.of(rows);
  }
  /// They are dealt out in whole `unit`s.
  Range columns_of(int cell, std::int64_t columns, std::int64_t unit) const {
    const Range units = Share{cell % column_parts, column_parts}.of(divide_up(columns, unit));
    return {std::min(units.begin * unit, columns), std::min(units.end * unit, columns)};
  }
};

class Kernel {
 public:
  virtual ~Kernel() = default;

  /// Into how many shares the work divides.
  int shares() const { return shares_; }
  /// What each share needs.
  std::size_t scratch_bytes() const { return scratch_bytes_; }

  /// If not 0, the result is this many rows. Each share computes `Share::of` them, in order, and
  /// tells its consumer. Such a kernel needs no `finish`.
  virtual std::int64_t rows() const { return 0; }

  /// Whether its one share opens an OpenMP region, as oneDNN does.
  virtual bool has_own_threads() const { return false; }

  virtual void run(Share share) = 0;
  /// Runs once all shares have ended. Their scratch areas lie `scratch_bytes()` apart.
  virtual void finish(std::byte* /*scratch*/) {}
  /// How long the first share of the latest run spent on an epilogue.
  virtual double epilogue_seconds() const { return 0; }

 protected:
  /// Divides `items` among as many of `threads` as have enough to do. `cost` counts in vector
  /// operations on single elements; waking a thread costs tens of thousands of them.
  void divide(std::int64_t items, double cost, int threads) {
    constexpr double least_cost_of_a_share = 100'000;
    const double worthwhile = std::min<double>(threads, cost / least_cost_of_a_share);
    shares_ = static_cast<int>(std::clamp<std::int64_t>(static_cast<int>(worthwhile), 1, items));
  }

  void divide_into(int shares) { shares_ = shares; }

  /// Reserves room in the scratch area of each share, and gives its offset.
  std::size_t reserve(std::size_t bytes) {
    const std::size_t offset = scratch_bytes_;
    scratch_bytes_ += round_up(static_cast<std::int64_t>(bytes), 64);
    return offset;
  }

 private:
  int shares_ = 1;
  std::size_t scratch_bytes_ = 0;
};

template <class T>
T* scratch_at(Share share, std::size_t offset) {
  return reinterpret_cast<T*>(share.scratch + offset);
}

/// What kernels are built against. Every buffer has its final address already.
struct Environment {
  std::span<const plan::Buffer> buffers;
  std::span<std::byte* const> addresses;
  int threads = 1;
  bool wants_rows = false;  // for an epilogue, if dividing the work by rows costs little
  bool may_round = false;   // the operands of products, where that is faster

  DType dtype(const plan::Access& access) const { return buffers[access.buffer].dtype; }
  /// The address of the first element.
  template <class T = std::byte>
  T* address(const plan::Access& access) const {
    const auto element = static_cast<std::int64_t>(size_of(dtype(access)));
    return reinterpret_cast<T*>(addresses[access.buffer] + access.offset * element);
  }
};

using KernelPtr = std::unique_ptr<Kernel>;

KernelPtr make_matmul(const plan::Call& call, const Environment& environment);
/// For a `gather` that has a `Call::encoding`.
KernelPtr make_encoded_gather(const plan::Call& call, const Environment& environment);
KernelPtr make_convolution(const plan::Call& call, const Environment& environment);
KernelPtr make_pooling(const plan::Call& call, const Environment& environment);
KernelPtr make_attention(const plan::Call& call, const Environment& environment);
KernelPtr make_experts(const plan::Call& call, const Environment& environment);
KernelPtr make_recurrence(const plan::Call& call, const Environment& environment);
KernelPtr make_gather(const plan::Call& call, const Environment& environment);
KernelPtr make_scatter(const plan::Call& call, const Environment& environment);
KernelPtr make_argsort(const plan::Call& call, const Environment& environment);
KernelPtr make_random(const plan::Call& call, const Environment& environment);
KernelPtr make_dequantize(const plan::Call& call, const Environment& environment);

}  // namespace einloom::cpu
