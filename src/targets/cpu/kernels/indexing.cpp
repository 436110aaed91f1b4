// Gathers, scatters and sorts.
#include <cmath>
#include <cstring>
#include <numeric>

#include "targets/cpu/combine.h"
#include "targets/cpu/kernel.h"

namespace einloom::cpu {
namespace {

// In vector operations on single elements: the cost of finding a row.
constexpr double cost_of_a_pick = 100;

/// A view `[b n ...]` whose last axis, if it has three, is contiguous.
class Rows {
 public:
  Rows(const plan::View& view, const Environment& environment)
      : data_(environment.address(view)),
        element_bytes_(static_cast<std::int64_t>(size_of(environment.dtype(view)))),
        batch_stride_(view.strides[0] * element_bytes_),
        row_stride_(view.strides[1] * element_bytes_) {}

  template <class T = std::byte>
  T* at(std::int64_t batch, std::int64_t row) const {
    return reinterpret_cast<T*>(data_ + batch * batch_stride_ + row * row_stride_);
  }
  std::int64_t element_bytes() const { return element_bytes_; }

 private:
  std::byte* data_;
  std::int64_t element_bytes_, batch_stride_, row_stride_;
};

class GatherKernel final : public Kernel {
 public:
  GatherKernel(const plan::Call& call, const Environment& environment)
      : table_(call.inputs[0], environment),
        indices_(call.inputs[1], environment),
        result_(call.results[0], environment),
        table_rows_(call.inputs[0].shape[1]),
        shape_(call.results[0].shape) {
    const std::int64_t picks = shape_[0] * shape_[1];
    divide(picks, static_cast<double>(picks) * (cost_of_a_pick + static_cast<double>(shape_[2])),
           environment.threads);
  }

  void run(Share share) override {
    const std::size_t bytes = shape_[2] * table_.element_bytes();
    const Range mine = share.of(shape_[0] * shape_[1]);
    for (std::int64_t i = mine.begin; i < mine.end; ++i) {
      const std::int64_t batch = i / shape_[1];
      const std::int64_t pick = i % shape_[1];
      const std::int32_t index = *indices_.at<std::int32_t>(batch, pick);
      if (index >= 0 && index < table_rows_) {
        std::memcpy(result_.at(batch, pick), table_.at(batch, index), bytes);
      } else {
        std::memset(result_.at(batch, pick), 0, bytes);
      }
    }
  }

 private:
  Rows table_, indices_, result_;
  std::int64_t table_rows_;
  Shape shape_;
};

/// Each share owns some rows of the table, so the updates to one row keep their order.
class ScatterKernel final : public Kernel {
 public:
  ScatterKernel(const plan::Call& call, const Environment& environment)
      : indices_(call.inputs[0], environment),
        updates_(call.inputs[1], environment),
        table_(call.results[0], environment),
        shape_(call.results[0].shape),
        picks_(call.inputs[0].shape[1]),
        combine_(std::get<ir::Combine>(call.attributes)),
        dtype_(environment.dtype(call.results[0])) {
    divide(shape_[0] * shape_[1], 4 * static_cast<double>(shape_[0] * picks_ * shape_[2]),
           environment.threads);
  }

  void run(Share share) override {
    const std::int64_t rows = shape_[1];
    const Range mine = share.of(shape_[0] * rows);
    for (std::int64_t batch = mine.begin / rows; batch * rows < mine.end; ++batch) {
      const std::int64_t first = std::max<std::int64_t>(mine.begin - batch * rows, 0);
      const std::int64_t end = std::min(mine.end - batch * rows, rows);
      for (std::int64_t pick = 0; pick < picks_; ++pick) {
        const std::int32_t index = *indices_.at<std::int32_t>(batch, pick);
        if (index >= first && index < end)
          update(table_.at(batch, index), updates_.at(batch, pick));
      }
    }
  }

 private:
  void update(std::byte* row, const std::byte* fresh) const {
    if (combine_ == ir::Combine::replace) {
      std::memcpy(row, fresh, shape_[2] * table_.element_bytes());
    } else if (dtype_ == DType::f32) {
      merge(reinterpret_cast<float*>(row), reinterpret_cast<const float*>(fresh));
    } else {
      merge(reinterpret_cast<std::int32_t*>(row), reinterpret_cast<const std::int32_t*>(fresh));
    }
  }

  template <class T>
  void merge(T* row, const T* fresh) const {
    const std::int64_t width = shape_[2];
    if (combine_ == ir::Combine::sum) {  // an embedding's gradient
#pragma omp simd
      for (std::int64_t i = 0; i < width; ++i)
        row[i] = combined(ir::Combine::sum, row[i], fresh[i]);
    } else {
      for (std::int64_t i = 0; i < width; ++i) row[i] = combined(combine_, row[i], fresh[i]);
    }
  }

  Rows indices_, updates_, table_;
  Shape shape_;
  std::int64_t picks_;
  ir::Combine combine_;
  DType dtype_;
};

template <class T>
class ArgsortKernel final : public Kernel {
 public:
  ArgsortKernel(const plan::Call& call, const Environment& environment)
      : values_(environment.address<T>(call.inputs[0])),
        order_(environment.address<std::int32_t>(call.results[0])),
        length_(call.inputs[0].shape.back()),
        wanted_(call.results[0].shape.back()),
        rows_(element_count(call.inputs[0].shape) / length_),
        descending_(std::get<ir::SortOrder>(call.attributes) == ir::SortOrder::descending) {
    divide(rows_, 2 * cost_of_a_pick * static_cast<double>(rows_ * length_), environment.threads);
  }

  void run(Share share) override {
    const Range mine = share.of(rows_);
    for (std::int64_t row = mine.begin; row < mine.end; ++row) {
      const T* values = values_ + row * length_;
      const std::span order(order_ + row * length_, length_);
      std::iota(order.begin(), order.end(), 0);
      // Ties go by position, which makes it stable without the buffer of `std::stable_sort`.
      const auto precedes = [&](std::int32_t i, std::int32_t j) {
        if (is_below(values[i], values[j])) return !descending_;
        return is_below(values[j], values[i]) ? descending_ : i < j;
      };
      if (wanted_ < length_ / 8) {
        std::ranges::partial_sort(order, order.begin() + wanted_, precedes);
      } else {
        std::ranges::sort(order, precedes);
      }
    }
  }

 private:
  static bool is_below(T a, T b) { return a < b || (std::isnan(b) && !std::isnan(a)); }

  const T* values_;
  std::int32_t* order_;
  std::int64_t length_, wanted_, rows_;
  bool descending_;
};

}  // namespace

KernelPtr make_gather(const plan::Call& call, const Environment& environment) {
  return std::make_unique<GatherKernel>(call, environment);
}

KernelPtr make_scatter(const plan::Call& call, const Environment& environment) {
  return std::make_unique<ScatterKernel>(call, environment);
}

KernelPtr make_argsort(const plan::Call& call, const Environment& environment) {
  if (environment.dtype(call.inputs[0]) == DType::f32)
    return std::make_unique<ArgsortKernel<float>>(call, environment);
  return std::make_unique<ArgsortKernel<std::int32_t>>(call, environment);
}

}  // namespace einloom::cpu
