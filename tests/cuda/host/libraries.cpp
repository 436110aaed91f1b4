#include "cuda/host/libraries.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"

namespace einloom::testing {
namespace {

using cuda::Convolution;
using cuda::FusedAttention;
using cuda::Matrix;
using cuda::Product;
using cuda::Strided;
using Operands = std::span<void* const>;

class HostRoutine final : public cuda::Routine {
 public:
  HostRoutine(std::size_t count, std::function<void(Operands)> work)
      : count_(count), work_(std::move(work)) {}

  std::size_t workspace_bytes() const override { return 1000; }
  void enqueue(Operands operands) override {
    ensure(operands.size() == count_ + 1, "a library got the wrong number of operands");
    ensure(reinterpret_cast<std::uintptr_t>(operands.back()) % 256 == 0, "a misaligned workspace");
    std::memset(operands.back(), 0xFF, workspace_bytes());
    work_(operands);
  }

 private:
  std::size_t count_;
  std::function<void(Operands)> work_;
};

/// The memory of an operand.
class Elements {
 public:
  Elements(void* data, DType dtype, std::size_t alignment, bool tf32 = false)
      : data_(static_cast<std::byte*>(data)), dtype_(dtype), tf32_(tf32) {
    ensure(reinterpret_cast<std::uintptr_t>(data) % alignment == 0, "a misaligned operand");
  }

  double operator[](std::int64_t i) const {
    const auto x = static_cast<float>(load_element(data_, i, dtype_));
    if (!tf32_ || std::isnan(x)) return x;
    return std::bit_cast<float>((std::bit_cast<std::uint32_t>(x) + 0x1000) & ~0x1FFFU);
  }
  void set(std::int64_t i, double value) const { store_element(data_, i, dtype_, value); }

 private:
  std::byte* data_;
  DType dtype_;
  bool tf32_;
};

void for_each_index(const Shape& shape, const std::function<void(const Shape&)>& visit) {
  Shape index(shape.size());
  for (std::int64_t left = element_count(shape); left > 0; --left) {
    visit(index);
    for (auto axis = std::ssize(shape) - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis)
      index[axis] = 0;
  }
}

std::int64_t height(const Matrix& m) { return m.transposed ? m.columns : m.rows; }
std::int64_t width(const Matrix& m) { return m.transposed ? m.rows : m.columns; }
std::int64_t place(const Matrix& m, std::int64_t batch, std::int64_t row, std::int64_t column) {
  if (m.transposed) std::swap(row, column);
  return batch * m.batch_stride + column * m.leading + row;
}

void multiply(const Product& p, Operands operands) {
  const Elements a(operands[0], p.a.dtype, p.a.alignment, p.tf32);
  const Elements b(operands[1], p.b.dtype, p.b.alignment, p.tf32);
  const Elements d(operands[2], p.d.dtype, p.d.alignment);
  const Elements addend(operands[3], p.d.dtype, p.d.alignment);
  const std::int64_t depth = width(p.a);
  std::vector<double> rows, columns;
  for_each_index({p.batch, p.d.rows, depth},
                 [&](const Shape& at) { rows.push_back(a[place(p.a, at[0], at[1], at[2])]); });
  for_each_index({p.batch, p.d.columns, depth},
                 [&](const Shape& at) { columns.push_back(b[place(p.b, at[0], at[2], at[1])]); });
  for_each_index({p.batch, p.d.rows, p.d.columns}, [&](const Shape& at) {
    const std::int64_t own = place(p.d, at[0], at[1], at[2]);
    const double* row = &rows[(at[0] * p.d.rows + at[1]) * depth];
    double sum =
        std::inner_product(row, row + depth, &columns[(at[0] * p.d.columns + at[2]) * depth], 0.0);
    if (p.addend != Product::Addend::none)
      sum += addend[p.addend == Product::Addend::column ? at[1] : own];
    d.set(own, sum);
  });
}

std::int64_t place(const Strided& tensor, const Shape& index) {
  std::int64_t place = 0;
  for (std::size_t axis = 0; axis < index.size(); ++axis)
    place += index[axis] * tensor.strides[axis];
  return place;
}

void convolve(const Convolution& c, Operands operands) {
  const Elements x(operands[0], c.dtype, 16, c.tf32);
  const Elements w(operands[1], c.dtype, 16, c.tf32);
  const Elements y(operands[2], c.dtype, 16, c.tf32);
  const int result = c.result == Convolution::Result::x   ? 0
                     : c.result == Convolution::Result::w ? 1
                                                          : 2;
  std::vector<double> sums(element_count((result == 0 ? c.x : result == 1 ? c.w : c.y).shape));
  const std::int64_t outputs_in_group = c.w.shape[0] / (c.x.shape[1] / c.w.shape[1]);
  Shape taps = c.w.shape;
  taps[0] = 1;
  for_each_index(c.y.shape, [&](const Shape& output) {
    for_each_index(taps, [&](const Shape& tap) {
      std::int64_t at_x = output[0] * c.x.strides[0] +
                          (output[1] / outputs_in_group * taps[1] + tap[1]) * c.x.strides[1];
      for (std::size_t i = 2; i < tap.size(); ++i) {
        const std::int64_t pixel =
            output[i] * c.stride[i - 2] + tap[i] * c.dilation[i - 2] - c.padding[i - 2];
        if (pixel < 0 || pixel >= c.x.shape[i]) return;
        at_x += pixel * c.x.strides[i];
      }
      const std::int64_t at_w = output[1] * c.w.strides[0] + place(c.w, tap);
      const std::int64_t at_y = place(c.y, output);
      if (result == 0) sums[at_x] += w[at_w] * y[at_y];
      if (result == 1) sums[at_w] += x[at_x] * y[at_y];
      if (result == 2) sums[at_y] += x[at_x] * w[at_w];
    });
  });
  const Elements& computed = result == 0 ? x : result == 1 ? w : y;
  for (std::int64_t i = 0; i < sums.size(); ++i) computed.set(i, sums[i]);
}

void check_channels_last(const Strided& tensor) {
  std::int64_t stride = tensor.shape[1];
  for (auto axis = std::ssize(tensor.shape) - 1; axis >= 2; stride *= tensor.shape[axis--])
    ensure(tensor.strides[axis] == stride, "a tensor is not channels-last");
  ensure(tensor.strides[0] == stride && tensor.strides[1] == 1, "a tensor is not channels-last");
}

/// One query at a time. The gradient trusts the logsumexp and the result, as cuDNN's does.
class HostAttention {
 public:
  HostAttention(const FusedAttention& a, std::vector<Elements> memory)
      : a_(a), memory_(std::move(memory)) {}

  void run() {
    sums_k_.resize(element_count(a_.k.shape));
    sums_v_.resize(element_count(a_.v.shape));
    const Shape& shape = a_.q.shape;
    for_each_index({shape[0], shape[1], shape[2]}, [&](const Shape& query) {
      const std::int64_t row = place(a_.logsumexp, query);
      a_.gradient ? differentiate(query, row) : attend(query, row);
    });
    if (!a_.gradient) return;
    for (std::int64_t i = 0; i < sums_k_.size(); ++i) memory_[d_k].set(i, sums_k_[i]);
    for (std::int64_t i = 0; i < sums_v_.size(); ++i) memory_[d_v].set(i, sums_v_[i]);
  }

 private:
  enum Operand { q, k, v, out, logsumexp, d_out, d_q, d_k, d_v };

  std::int64_t keys_of(const Shape& query) const {
    return a_.causal ? std::min(query[2] + 1, a_.k.shape[2]) : a_.k.shape[2];
  }
  std::int64_t key_place(const Strided& tensor, const Shape& query, std::int64_t key) const {
    return place(tensor, {query[0], query[1] / (a_.q.shape[1] / a_.k.shape[1]), key});
  }
  double dot(Operand x, std::int64_t at_x, Operand y, std::int64_t at_y, std::int64_t count) const {
    double sum = 0;
    for (std::int64_t i = 0; i < count; ++i) sum += memory_[x][at_x + i] * memory_[y][at_y + i];
    return sum;
  }
  double score(const Shape& query, std::int64_t key) const {
    return a_.scale * dot(q, place(a_.q, query), k, key_place(a_.k, query, key), a_.q.shape[3]);
  }

  void attend(const Shape& query, std::int64_t row) {
    double total = 0;
    std::vector<double> sums(a_.v.shape[3]);
    for (std::int64_t key = 0; key < keys_of(query); ++key) {
      const double power = std::exp(score(query, key));
      total += power;
      for (int i = 0; i < sums.size(); ++i)
        sums[i] += power * memory_[v][key_place(a_.v, query, key) + i];
    }
    for (int i = 0; i < sums.size(); ++i)
      memory_[out].set(place(a_.out, query) + i, sums[i] / total);
    memory_[logsumexp].set(row, std::log(total));
  }

  void differentiate(const Shape& query, std::int64_t row) {
    const std::int64_t at = place(a_.out, query);
    const std::int64_t width = a_.v.shape[3];
    std::vector<double> sums(a_.q.shape[3]);
    for (std::int64_t key = 0; key < keys_of(query); ++key) {
      const double probability = std::exp(score(query, key) - memory_[logsumexp][row]);
      const double slope =
          a_.scale * probability *
          (dot(d_out, at, v, key_place(a_.v, query, key), width) - dot(d_out, at, out, at, width));
      for (int i = 0; i < width; ++i)
        sums_v_.at(key_place(a_.d_v, query, key) + i) += probability * memory_[d_out][at + i];
      for (int i = 0; i < sums.size(); ++i) {
        sums[i] += slope * memory_[k][key_place(a_.k, query, key) + i];
        sums_k_.at(key_place(a_.d_k, query, key) + i) += slope * memory_[q][place(a_.q, query) + i];
      }
    }
    for (int i = 0; i < sums.size(); ++i) memory_[d_q].set(place(a_.d_q, query) + i, sums[i]);
  }

  const FusedAttention& a_;
  std::vector<Elements> memory_;
  std::vector<double> sums_k_, sums_v_;
};

int tensor_count(const FusedAttention& a) { return a.gradient ? 9 : 5; }

/// `starts` has an offset for each tensor.
std::vector<Elements> tensors_of(Operands operands, const Shape& starts) {
  std::vector<Elements> tensors;
  tensors.reserve(starts.size());
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const DType dtype = i == 4 ? DType::f32 : DType::bf16;
    ensure(reinterpret_cast<std::uintptr_t>(operands[i]) % 16 == 0, "a misaligned operand");
    tensors.emplace_back(static_cast<std::byte*>(operands[i]) + starts[i] * size_of(dtype), dtype,
                         i == 4 ? 4 : 16);
  }
  return tensors;
}

/// Each sequence as an attention of its own.
void attend_to_sequences(const FusedAttention& a, Operands operands) {
  const Operands integers = operands.subspan(tensor_count(a));
  for (void* address : integers)
    ensure(reinterpret_cast<std::uintptr_t>(address) % 16 == 0, "misaligned lengths or offsets");
  std::int64_t tokens = 0;
  for (std::int64_t sequence = 0; sequence < a.q.shape[0]; ++sequence) {
    const std::int32_t length = static_cast<const std::int32_t*>(integers[0])[sequence];
    ensure(length >= 0 && length <= a.q.shape[2] && (tokens += length) <= a.packed_tokens &&
               length == static_cast<const std::int32_t*>(integers[1])[sequence],
           "an impossible length");
    FusedAttention one = a;
    for (Strided* tensor : {&one.q, &one.k, &one.v}) {
      tensor->shape[0] = 1;
      tensor->shape[2] = length;
    }
    Shape starts;
    for (void* offsets : integers.subspan(2, tensor_count(a))) {
      const auto* pair = static_cast<const std::int64_t*>(offsets) + sequence;
      ensure(pair[0] >= 0 && pair[1] - pair[0] >= length, "an impossible offset");
      starts.push_back(pair[0]);
    }
    HostAttention(one, tensors_of(operands, starts)).run();
  }
}

}  // namespace

std::unique_ptr<cuda::Routine> host_routine(const Product& p) {
  ensure(p.batch <= 65535, "cuBLASLt takes no such batch");
  for (const Matrix& m : {p.a, p.b, p.d}) {
    ensure(m.rows > 0 && m.columns > 0 && m.leading >= m.rows && m.batch_stride >= 0,
           "an impossible matrix");
  }
  ensure(height(p.a) == p.d.rows && width(p.b) == p.d.columns && width(p.a) == height(p.b) &&
             !p.d.transposed,
         "the matrices do not fit together");
  ensure(p.a.dtype == p.b.dtype && (p.d.dtype == p.a.dtype || p.d.dtype == DType::f32) &&
             (p.a.dtype == DType::f32 || (p.a.dtype == DType::bf16 && !p.tf32)),
         "cuBLASLt has no such combination of types");
  return std::make_unique<HostRoutine>(p.addend == Product::Addend::none ? 3 : 4,
                                       std::bind_front(multiply, p));
}

std::unique_ptr<cuda::Routine> host_routine(const Convolution& c) {
  ensure(c.stride.size() == 2 || c.stride.size() == 3, "cuDNN needs two or three spatial axes");
  for (const Strided& tensor : {c.x, c.w, c.y}) check_channels_last(tensor);
  for (std::size_t i = 0; i < c.stride.size(); ++i) {
    const std::int64_t reach = (c.w.shape[i + 2] - 1) * c.dilation[i] + 1;
    ensure(c.y.shape[i + 2] == (c.x.shape[i + 2] + 2 * c.padding[i] - reach) / c.stride[i] + 1,
           "the images do not fit together");
  }
  return std::make_unique<HostRoutine>(3, std::bind_front(convolve, c));
}

std::unique_ptr<cuda::Routine> host_routine(const FusedAttention& a) {
  for (const Strided& tensor : {a.q, a.k, a.v, a.out}) {
    ensure(tensor.strides[3] == 1 && tensor.shape[3] % 8 == 0, "an impossible head");
    for (int axis = 0; axis < 3; ++axis)
      ensure(tensor.strides[axis] > 0 && tensor.strides[axis] % 8 == 0, "an impossible stride");
  }
  if (a.packed_tokens > 0) {
    return std::make_unique<HostRoutine>(2 * tensor_count(a) + 2,
                                         std::bind_front(attend_to_sequences, a));
  }
  return std::make_unique<HostRoutine>(tensor_count(a), [a](Operands operands) {
    HostAttention(a, tensors_of(operands, Shape(tensor_count(a)))).run();
  });
}

}  // namespace einloom::testing
