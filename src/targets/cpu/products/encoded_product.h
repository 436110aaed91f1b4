// Products with a half-precision or quantized matrix, on one thread. Only as much of it is decoded
// at a time as stays in the cache.
#pragma once

#include "targets/cpu/kernel.h"
#include "targets/cpu/products/decoder.h"
#include "targets/cpu/products/panel.h"

namespace einloom::cpu {

/// Where matrix `index` of a view `[batch... rows columns]` starts, past the view's own offset.
std::int64_t start_of_matrix(const plan::View& view, std::int64_t index);

/// The operand of a call that `Call::encoding` describes. Without one, it is f32.
class Encoded {
 public:
  Encoded(const plan::Call& call, const plan::View& view, const Environment& environment)
      : format_(fast_format(call.encoding.empty() ? "f32" : call.encoding)),
        bytes_(environment.addresses[view.buffer]),
        offset_(view.offset) {}

  std::int64_t block() const { return format_.block_values; }

  /// Consecutive values, from the one at `first` within the view.
  void decode(std::int64_t first, std::int64_t count, float* to) const {
    format_.decode(address_of(first), to, count);
  }

  /// Asks for `runs` such runs, which start `stride` values apart.
  void request(Lookahead& lookahead, std::int64_t first, std::int64_t count, std::int64_t runs,
               std::int64_t stride) const {
    lookahead.request(address_of(first), bytes_of(count), runs, bytes_of(stride));
  }

 private:
  std::int64_t bytes_of(std::int64_t values) const {
    return values / block() * static_cast<std::int64_t>(format_.block_bytes);
  }
  const std::byte* address_of(std::int64_t value) const {
    return bytes_ + bytes_of(offset_ + value);
  }

  QuantizedFormat format_;
  const std::byte* bytes_;
  std::int64_t offset_;
};

/// Products with the second operand of a call, `[batch... columns depth]`.
class EncodedProduct {
 public:
  /// Decoding a panel costs as much as multiplying this many rows with it.
  static constexpr std::int64_t decoding = 16;

  EncodedProduct(const plan::Call& call, const Environment& environment);

  /// Ranges of columns start at multiples of this.
  std::int64_t unit() const { return unit_; }
  /// The floats that `run` works in.
  std::int64_t scratch() const;

  struct Rows {
    ConstMatrix a;
    Matrix result;
    std::int64_t count = 0;
    PickedRows picked;
    bool accumulate = false;
  };

  /// Those `columns` of the result are `a` times those of one matrix. It goes through them a panel
  /// at a time, and multiplies all the rows with each.
  void run(const Rows& rows, std::int64_t matrix, Range columns, float* scratch) const;

 private:
  void fill(Matrix panel, std::int64_t first, const Product& size) const;

  plan::View view_;
  Encoded weight_;
  std::int64_t depth_, column_stride_, depth_stride_;
  bool along_depth_;  // whether the blocks lie that way, or along the columns
  std::int64_t unit_;
  std::int64_t width_ = 0, height_ = 0;  // of a panel
};

}  // namespace einloom::cpu
